// A convolution pass, as the dense kernels and oneDNN's read it.
#pragma once

#include <kernels/passes.hpp>

#include "common/kernel.hpp"

namespace kernels::cpu::dense {

using plugin::Direction;

// One number for each of batch, depth, height and width.
using Box = std::array<int64_t, 4>;
constexpr size_t kAxes = 4;
constexpr size_t kDepth = 1;
constexpr size_t kHeight = 2;
constexpr size_t kWidth = 3;

constexpr int64_t volume(const Box& box) { return box[0] * box[1] * box[2] * box[3]; }
constexpr int64_t dot(const Box& a, const Box& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

// The shape of a dense image. Strides count elements.
struct Image {
  Box extents;
  Box strides;
  int64_t channel_stride;
  int64_t group_channels;
};

struct Layer : plugin::Convolution {
  explicit Layer(const Problem& problem);

  Image in_image() const { return image(&plugin::Axis::in, in_channels); }
  Image out_image() const { return image(&plugin::Axis::out, out_channels); }
  // What the forward pass or the input gradient reads, and what it writes.
  Image source() const { return direction == Direction::input_grad ? out_image() : in_image(); }
  Image target() const { return direction == Direction::input_grad ? in_image() : out_image(); }

  bool pairs_channels() const { return paired && direction != Direction::filter_grad; }

  // The strides of the filter, whose taps count as one axis.
  int64_t tap_stride() const { return filter_channels_last ? group_in() : 1; }
  int64_t in_stride() const { return filter_channels_last ? 1 : taps(); }
  int64_t out_stride() const { return group_in() * taps(); }

  Direction direction;
  bool has_bias;
  bool threads_are_lent;
  bool filter_channels_last;
  // Products take bfloat16 in pairs: of source channels, or in a filter gradient, of positions.
  bool paired;
  const void* constant_filter = nullptr;
  int threads;

 private:
  Image image(int64_t plugin::Axis::* extent, int64_t channels) const;
};

}  // namespace kernels::cpu::dense
