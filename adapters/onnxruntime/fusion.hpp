// Finds the residual and the activation that follow a convolution.
#pragma once

#include <set>

#include "adapters/onnxruntime/node.hpp"

namespace kernels::onnx {

// Nodes that run as one. Only the last one's output is read by any other node.
struct Chain {
  std::vector<Node> nodes;
  Value residual{nullptr};
  const char* activation = "identity";
  double alpha = 0;

  const Node& head() const { return nodes.front(); }
};

// The longest chain from a node, without those whose ids are `taken` and those of other providers.
Chain chain_from(const Node& head, const std::set<size_t>& taken = {});

}  // namespace kernels::onnx
