#include "conv/depthwise/job.hpp"

#include <algorithm>

namespace kernels::cpu::depthwise {
namespace {

using plugin::Direction;

// Bounds the weights and the tables that a worker holds.
constexpr int64_t kMostFilterTaps = 4096;
// Keeps every offset far from overflow.
constexpr int64_t kMostSpacing = 1 << 16;
// With a multiplier, fewer groups leave lanes empty, and more outputs make it a matrix product.
constexpr int64_t kLeastGroups = 4;
constexpr int64_t kMostMultiplier = 16;
// Less data than this tends to be in cache already.
constexpr double kCacheBytes = 8 << 20;

Roles roles_of(Direction direction) {
  if (direction == Direction::filter_grad) return {.source = 0, .partner = 1, .filter_grad = 0};
  if (direction == Direction::backward) {
    return {.adjoint = true,
            .source = 2,
            .filter = 1,
            .partner = 0,
            .result = 0,
            .filter_grad = 1,
            .bias_grad = 2};
  }
  if (direction == Direction::transpose_backward) {
    return {.source = 0, .filter = 1, .partner = 2, .result = 0, .filter_grad = 1, .bias_grad = 2};
  }
  return {.adjoint = direction == Direction::input_grad, .source = 0, .filter = 1, .bias = 2, .result = 0};
}

}  // namespace

Job::Job(const plugin::Problem& problem)
    : roles(roles_of(problem.direction())),
      convolves(problem.has_output(roles.result)),
      sums_taps(problem.has_output(roles.filter_grad)),
      sums_source(problem.has_output(roles.bias_grad)),
      dtype(problem.dtype()),
      layout(problem.layout()) {
  const plugin::Convolution convolution(problem);
  plugin::require(convolution.group_in() == 1, "needs one input channel per group");
  plugin::require(convolution.taps() <= kMostFilterTaps, "needs a window of at most 4096 taps");
  for (const plugin::Axis& axis : convolution.axes) {
    plugin::require(std::max({axis.stride, axis.dilation, axis.pad_before, axis.pad_after}) <= kMostSpacing,
                    "needs strides, dilations and paddings of at most 65536");
  }
  batch = convolution.batch;
  channels = convolution.groups;
  depth = {convolution.axes[0], roles.adjoint};
  height = {convolution.axes[1], roles.adjoint};
  width = {convolution.axes[2], roles.adjoint};
  // A single column lies in memory as a single row does, and the inner loops run along rows.
  if (width.is_point()) std::swap(height, width);
  multiplier = convolution.group_out();
  if (multiplier > 1) use_depth_for_multiplier();
  exceeds_caches =
      static_cast<double>(source_plane() + target_plane()) * batch * channels * size_of(dtype) > kCacheBytes;
}

void Job::use_depth_for_multiplier() {
  plugin::require(depth.is_point(), "needs one output channel per group in three dimensions");
  plugin::require(channels >= kLeastGroups && multiplier <= std::min(channels, kMostMultiplier) &&
                      taps() * multiplier <= kMostFilterTaps,
                  "needs many groups of few output channels");
  depth = {
      {.out = multiplier, .kernel = multiplier, .pad_before = multiplier - 1, .pad_after = multiplier - 1},
      roles.adjoint};
}

double Job::cost() const {
  const double terms =
      static_cast<double>(roles.adjoint ? source_plane() : target_plane()) * taps() / multiplier;
  const double per_plane = (source_plane() + target_plane()) * sizeof(float) + terms * stencil_passes() / 2;
  return per_plane * batch * channels;
}

}  // namespace kernels::cpu::depthwise
