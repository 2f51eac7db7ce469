// The provider of one session. It claims nodes, and turns each chain of them into a layer.
#pragma once

#include "adapters/common/counter.hpp"
#include "adapters/onnxruntime/context.hpp"

namespace kernels::onnx {

OrtEp* create_provider(const Settings& settings);
void destroy_provider(OrtEp* provider);

// For each op that we take or fuse.
void for_each_counter(const std::function<void(const char* op, const Counter&)>& visit);

}  // namespace kernels::onnx
