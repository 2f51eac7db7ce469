// The benchmark's whole networks, with seeded weights, as a graph or as a list of prepared plans.
#pragma once

#include <kernels/graph.hpp>

namespace kernels::bench {

// A network as a list of calls. Value 0 is the image, and value i + 1 is the result of call i.
struct Network {
  struct Call {
    std::string op;
    std::vector<int> values;
    std::vector<Tensor> constants;  // they follow the values among the inputs
    Attrs attrs;
  };

  std::vector<Call> calls;
  size_t weight_bytes = 0;
};

// With `is_fused`, a layer is one call with its norm folded in, and its activation and residual where an op
// takes those. Otherwise each is a node of its own, as an exporter writes them. The names are mobilenet_v2,
// mobilenet_v3, efficientnet_b0, lraspp, resnet18 and resnet50.
Network make_network(const Runtime& runtime, const std::string& name, bool is_fused);

// The extents of the image may be kUnknown.
Graph::Value add_to_graph(const Graph& graph, const Network& network, const Shape& image);

// A network as prepared plans with constant filters, whose results reuse a few buffers.
class Plans {
 public:
  Plans(const Runtime& runtime, const Network& network, const Tensor& image, int threads);
  void run() const;

 private:
  struct Step {
    Plan plan;
    std::vector<Tensor> inputs;
    Tensor output;
  };

  std::vector<Step> steps_;
  Tensor workspace_;
};

}  // namespace kernels::bench
