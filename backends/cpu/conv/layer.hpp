// A convolution pass, as the dense kernels and oneDNN's read it.
#pragma once

#include <kernels/passes.hpp>

#include "platform/kernel.hpp"
#include "tile/image.hpp"

namespace kernels::cpu {

using plugin::Direction;

struct Layer : plugin::Convolution {
  explicit Layer(const Problem& problem);

  ImageView in_image() const { return image(&plugin::Axis::in, in_channels); }
  ImageView out_image() const { return image(&plugin::Axis::out, out_channels); }
  // What the forward pass or the input gradient reads and writes, and the channels that a group has in each.
  ImageView source() const { return direction == Direction::input_grad ? out_image() : in_image(); }
  ImageView target() const { return direction == Direction::input_grad ? in_image() : out_image(); }
  int64_t source_channels() const { return direction == Direction::input_grad ? group_out() : group_in(); }
  int64_t target_channels() const { return direction == Direction::input_grad ? group_in() : group_out(); }

  // The filter as an image of taps, with one sample for each output channel.
  ImageView filter() const {
    return ImageView::dense(filter_layout, group_in(),
                            {out_channels, axes[0].kernel, axes[1].kernel, axes[2].kernel});
  }
  // Its strides, where the taps count as one axis.
  int64_t tap_stride() const { return filter().strides[kWidth]; }
  int64_t in_stride() const { return filter().channel_stride; }
  int64_t out_stride() const { return group_in() * taps(); }

  bool pairs_channels() const { return paired && direction != Direction::filter_grad; }

  Direction direction;
  bool has_bias;
  plugin::PostOps post_ops;
  Layout filter_layout;
  const void* constant_filter = nullptr;
  int threads;
  // Set by a kernel that multiplies bfloat16 in pairs: of source channels, or in a filter gradient, of
  // positions.
  bool paired = false;

 private:
  ImageView image(int64_t plugin::Axis::* extent, int64_t channels) const {
    return ImageView::dense(layout, channels, {batch, axes[0].*extent, axes[1].*extent, axes[2].*extent});
  }
};

}  // namespace kernels::cpu
