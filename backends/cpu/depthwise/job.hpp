// The seven convolution passes as one job. It walks over a source image once, and gives any of
//
//   result       the source convolved with the filter, plus the bias
//   filter_grad  for each tap, the sum of the source times a `partner` that is shaped like the result
//   bias_grad    the sum of the source
#pragma once

#include "depthwise/mapping.hpp"

namespace kernels::cpu::depthwise {

inline constexpr size_t kAbsent = KERNELS_MAX_TENSORS;

// The position of each tensor among the pass's inputs or outputs.
struct Roles {
  bool adjoint = false;
  size_t source = kAbsent;
  size_t filter = kAbsent;
  size_t bias = kAbsent;
  size_t partner = kAbsent;
  size_t result = kAbsent;
  size_t filter_grad = kAbsent;
  size_t bias_grad = kAbsent;
};

struct Job {
  // Declines what is not depthwise.
  explicit Job(const plugin::Problem& problem);

  int64_t source_plane() const { return depth.sources() * height.sources() * width.sources(); }
  int64_t target_plane() const { return depth.targets() * height.targets() * width.targets(); }
  int64_t taps() const { return depth.taps() * height.taps() * width.taps(); }

  Roles roles;
  bool convolves;
  bool sums_taps;
  bool sums_source;
  DType dtype;
  Layout layout;
  int64_t batch;
  int64_t channels;
  Mapping depth, height, width;
};

}  // namespace kernels::cpu::depthwise
