// The orders that a filter lies in, and the copy from one into another.
#pragma once

#include "copy/copy.hpp"

namespace kernels::gpu {

// A filter or its gradient, which is dense in one of two orders. With one input channel or one tap, they are
// the same.
struct FilterOrder {
  FilterOrder(const plugin::Convolution& convolution, bool is_channels_last)
      : channels_last(convolution.group_in() > 1 && convolution.taps() > 1 && is_channels_last),
        per_output(convolution.group_in() * convolution.taps()),
        input_step(channels_last ? 1 : convolution.taps()),
        tap_step(channels_last ? convolution.group_in() : 1) {}
  FilterOrder(const plugin::Convolution& convolution, const DLTensor& filter)
      : FilterOrder(convolution, filter.strides[1] == 1) {}

  bool channels_last;
  int64_t per_output;
  int64_t input_step;
  int64_t tap_step;
};

// A pass's filter in the order that a kernel wants. A constant one is packed once, for all plans. Any other
// is packed into the workspace in each run.
class PackedFilter {
 public:
  static size_t bytes(const Problem& problem) {
    return plugin::element_count(problem.input(1)) * size_of(problem.dtype());
  }
  static bool is_constant(const Problem& problem) { return problem.input(1).data != nullptr; }

  // `form` names the order among those of this plugin.
  PackedFilter(const Problem& problem, const char* form, StridedCopy pack) : pack_(std::move(pack)) {
    if (!is_constant(problem)) {
      workspace_bytes_ = bytes(problem);
      return;
    }
    kept_ = plugin::share_filter(problem, form, bytes(problem), [&](void* packed) {
      const DLTensor& filter = problem.input(1);
      pack_({problem.raw().device.device_id, nullptr}, kernels_address({filter.data, filter.byte_offset}),
            packed);
    });
  }

  bool is_kept() const { return kept_ != nullptr; }
  size_t workspace_bytes() const { return workspace_bytes_; }

  const void* operator()(const Queue& queue, const void* filter, void* workspace) const {
    if (is_kept()) return kept_;
    pack_(queue, filter, workspace);
    return workspace;
  }

 private:
  StridedCopy pack_;
  const void* kept_ = nullptr;
  size_t workspace_bytes_ = 0;
};

}  // namespace kernels::gpu
