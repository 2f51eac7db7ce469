// One call of an op on a host's tensors, through the plan cache. What the runtime refuses becomes Declined.
#pragma once

#include <kernels/kernels.h>

#include <memory>

#include "adapters/common/view.hpp"

namespace kernels::adapters {

// These point to their arguments.
inline KernelsAttr attr(const char* name, const Ints& values) {
  return {.name = name, .kind = KERNELS_ATTR_INTS, .ints = values.begin(), .count = values.size()};
}
inline KernelsAttr attr(const char* name, const char* text) {
  return {.name = name, .kind = KERNELS_ATTR_STRING, .text = text};
}
inline KernelsAttr attr(const char* name, int64_t value) {
  return {.name = name, .kind = KERNELS_ATTR_INT, .integer = value};
}
inline KernelsAttr attr(const char* name, bool value) {
  return {.name = name, .kind = KERNELS_ATTR_BOOL, .integer = value};
}
inline KernelsAttr attr(const char* name, double value) {
  return {.name = name, .kind = KERNELS_ATTR_FLOAT, .real = value};
}

using AttrList = std::span<const KernelsAttr>;
using Views = std::initializer_list<std::reference_wrapper<const View>>;
inline const View kAbsent;

// The views, attributes and options must outlive it.
class Call {
 public:
  Call(KernelsRuntime* runtime, const KernelsOptions& options, const char* op, Views inputs, AttrList attrs);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The shape of the first output. `wanted` has a bit for each output that will be given.
  Ints output_shape(uint32_t wanted = 1);
  // Sets the outputs, in schema order, and returns the bytes of workspace that a run needs.
  size_t bind(Views outputs);
  void run(KernelsRunOptions options = {sizeof(KernelsRunOptions)}) const;

 private:
  struct Tensors {
    std::array<DLTensor, KERNELS_MAX_TENSORS> descriptors;
    std::array<const DLTensor*, KERNELS_MAX_TENSORS> pointers;
    size_t assign(Views views);
  };

  void prepare();
  bool plan_has(Views outputs) const;

  KernelsRuntime* runtime_;
  Tensors inputs_, outputs_;
  KernelsCall call_;
  std::unique_ptr<KernelsPlan, decltype(&kernels_plan_destroy)> plan_{nullptr, kernels_plan_destroy};
};

}  // namespace kernels::adapters
