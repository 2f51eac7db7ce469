// Reads one of ONNX Runtime's graphs.
#pragma once

#include "adapters/onnxruntime/ort.hpp"

namespace kernels::onnx {

// The constants' data lasts as long as the graph that was read.
struct ReadGraph : HostGraph {
  explicit ReadGraph(const OrtGraph* graph);

  std::vector<const OrtNode*> originals;  // by node
  std::unordered_map<std::string, ValueId> value_named;

 private:
  ValueId value(Ort::ConstValueInfo info);

  bool believes_extents_ = true;  // those that the graph states for its inner values
};

}  // namespace kernels::onnx
