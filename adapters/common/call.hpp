// One call of an op on a host's tensors, through the plan cache. What the runtime refuses is declined.
#pragma once

#include <kernels/kernels.h>

#include <memory>

#include "adapters/common/view.hpp"

namespace kernels::adapters {

// These point to their arguments.
inline KernelsAttr attr(const char* name, const Ints& values) {
  return {.name = name, .kind = KERNELS_ATTR_INTS, .ints = values.begin(), .count = values.size()};
}
inline KernelsAttr attr(const char* name, std::span<const double> values) {
  return {.name = name,
          .kind = KERNELS_ATTR_FLOATS,
          .ints = reinterpret_cast<const int64_t*>(values.data()),
          .count = values.size()};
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
inline const View kAbsent;

// The inputs or outputs of a call, in schema order. It points to them.
class Views {
 public:
  Views(std::initializer_list<std::reference_wrapper<const View>> views) { add_all(views); }
  explicit Views(std::span<const View> views) { add_all(views); }

  // Without the absent ones at the end.
  size_t size() const { return size_; }
  const View& operator[](size_t i) const { return i < size_ ? *views_[i] : kAbsent; }

 private:
  template <class Range>
  void add_all(const Range& views) {
    size_t count = 0;
    for (const View& view : views) {
      views_[count++] = &view;
      if (view) size_ = count;
    }
  }

  std::array<const View*, KERNELS_MAX_TENSORS> views_;
  size_t size_ = 0;
};

// The tensors, attributes and options must outlive it.
class Call {
 public:
  Call(KernelsRuntime* runtime, const KernelsOptions& options, const char* op, const Views& inputs,
       AttrList attrs);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Lets `output` tell the shapes and dtypes of the outputs that have a bit in `wanted`.
  void plan(uint32_t wanted);
  View output(size_t index) const;
  // Sets the outputs, and returns the bytes of workspace that a run needs.
  size_t bind(const Views& outputs);
  void run(KernelsRunOptions options = {sizeof(KernelsRunOptions)}) const;

 private:
  struct Tensors {
    std::array<DLTensor, KERNELS_MAX_TENSORS> descriptors;
    std::array<const DLTensor*, KERNELS_MAX_TENSORS> pointers;
    size_t assign(const Views& views);
  };

  void require_dtype(DType dtype) const;
  bool plan_has(const Views& outputs) const;
  void sample_winograd_saving(double seconds) const;

  KernelsRuntime* runtime_;
  Tensors inputs_, outputs_;
  KernelsCall call_;
  std::shared_ptr<KernelsPlan> plan_;
};

}  // namespace kernels::adapters
