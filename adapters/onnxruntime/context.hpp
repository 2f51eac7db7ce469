// One run of a layer: its inputs, its output and the session's threads.
#pragma once

#include "adapters/common/call.hpp"
#include "adapters/onnxruntime/ort.hpp"

namespace kernels::onnx {

// What the layers of a session share.
struct Settings {
  KernelsRuntime* runtime;
  int32_t threads;
  bool allow_winograd;
  bool saves_context = false;  // the session writes a model of its compiled graph
};

// Layers see images as our ops do: [N, C, spatial...] whatever the order in memory, with a height of 1 added
// to a 1-D one. The filter of a 1-D layer has that axis too.
class Context {
 public:
  // Without `kernel`, this is a trial, in which calls are only planned.
  Context(const Settings& settings, OrtKernelContext* kernel, bool channels_last, size_t rank);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // From ONNX Runtime's tensor, which is dense. Only for tensors with spatial axes.
  View image(View tensor) const;
  View filter(View tensor) const;

  bool is_trial() const { return kernel_ == nullptr; }
  const KernelsThreadPool& pool() const { return pool_; }

  // Allocates the output, as an image.
  View output(DType dtype, Ints shape) const;
  // Runs an op into the output.
  void compute(const char* op, const Views& inputs, AttrList attrs, ConstantPlans* plans = nullptr) const;
  // Runs an op into place(its result without data).
  void compute(const char* op, const Views& inputs, AttrList attrs, ConstantPlans* plans,
               const std::function<View(const View&)>& place) const;

 private:
  KernelsRuntime* runtime_;
  OrtKernelContext* kernel_;
  bool channels_last_;
  size_t rank_;
  KernelsThreadPool pool_;
  KernelsOptions options_;
};

}  // namespace kernels::onnx
