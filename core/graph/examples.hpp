// Checks a node whose inputs have unknown extents. An op's inference, a plugin's too, works only on numbers,
// so a node is right if some numbers for those extents make a call that the op accepts.
#pragma once

#include "core/graph/network.hpp"

namespace kernels::graph {

struct Example {
  std::shared_ptr<const ops::Call> call;
  std::vector<std::optional<Edge>> outputs;
};

// The example of one of a graph's inputs.
Shape example_extents(Shape extents);

// An absent input is null. If no numbers are found, it throws what the op says of the inputs' own examples.
Example find_example(const ops::Op& op, const std::vector<const Edge*>& inputs, const Attrs& attrs,
                     uint32_t wanted);

}  // namespace kernels::graph
