// A random network as plain data, and its values when the reference computes it op by op.
#pragma once

#include "conformance/networks.hpp"
#include "conformance/numbers.hpp"
#include "conformance/random.hpp"

namespace kernels::conformance {

// Values are numbered in the order of `items`. A node has one item for each output.
struct DrawnNetwork {
  struct Item {
    std::string op;                // empty for an input or a constant
    std::vector<int> inputs = {};  // -1 where one is absent
    Attrs attrs = {};
    size_t output = 0;
    Array constant = {};
  };

  // The first two are the inputs: an image, and a tensor that may be broadcast to it along any axes.
  std::vector<Item> items;
  std::vector<int> outputs;
  bool channels_last = false;  // how its shapes are written
  int64_t channels = 0;
  Shape size;                   // the batch, height and width that it was drawn at
  uint64_t broadcast_seed = 0;  // with the size, it decides the second input's shape
};

DrawnNetwork draw_network(const Runtime& runtime, const NetworkSpec& spec);
std::vector<Array> draw_inputs(const DrawnNetwork& network, const NetworkSpec& spec, const Shape& size,
                               Random& random);
// All values that the outputs need; the others are absent. Throws what the reference refuses.
std::vector<Array> evaluate(const Runtime& runtime, const DrawnNetwork& network,
                            const std::vector<Array>& inputs);

}  // namespace kernels::conformance
