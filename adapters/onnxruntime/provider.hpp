// The provider of one session. It claims partitions of ONNX Runtime's graphs, and runs each as one of our
// models.
#pragma once

#include "adapters/onnxruntime/ort.hpp"

namespace kernels::onnx {

struct Settings : GraphSettings {
  bool saves_context = false;  // the session writes a model of its compiled graph
};

OrtEp* create_provider(const Settings& settings);
void destroy_provider(OrtEp* provider);

// The counts of all sessions.
Tally& tally();

}  // namespace kernels::onnx
