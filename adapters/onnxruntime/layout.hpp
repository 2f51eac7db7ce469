// Which nodes we ask ONNX Runtime to move to channels last.
#pragma once

#include "adapters/onnxruntime/node.hpp"

namespace kernels::onnx {

// Those of `heads`, the nodes of one graph that we take, that gain by it.
std::vector<Node> choose_channels_last(const OrtGraph* graph, std::vector<Node> heads);

}  // namespace kernels::onnx
