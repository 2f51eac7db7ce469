// A convolution pass, as the dense kernels and oneDNN's read it.
#pragma once

#include "gemm/weight_panels.hpp"
#include "platform/kernel.hpp"
#include "tile/image.hpp"
#include "tile/window.hpp"

namespace kernels::cpu {

using plugin::Direction;

struct Layer : plugin::Convolution {
  explicit Layer(const Problem& given);

  // What the forward pass or the input gradient reads and writes, and the channels that a group has in each.
  const ImageView& source() const { return is_transposed() ? out_image : in_image; }
  const ImageView& target() const { return is_transposed() ? in_image : out_image; }
  ImageView& target() { return is_transposed() ? in_image : out_image; }
  int64_t source_channels() const { return is_transposed() ? group_out() : group_in(); }
  int64_t target_channels() const { return is_transposed() ? group_in() : group_out(); }
  // The image that is input 0, or in a filter gradient input 1.
  const ImageView& input_image(size_t input) const { return input == 0 ? source() : out_image; }
  // `axis` is kDepth, kHeight or kWidth.
  WindowAxis window(size_t axis) const { return WindowAxis(axes[axis - kDepth], is_transposed()); }
  bool is_transposed() const { return direction == Direction::input_grad; }

  // The filter's strides, where its taps count as one axis.
  int64_t tap_stride() const { return filter_layout == Layout::NHWC ? group_in() : 1; }
  int64_t in_stride() const { return filter_layout == Layout::NHWC ? 1 : taps(); }
  int64_t out_stride() const { return group_in() * taps(); }
  int64_t filter_elements() const { return out_channels * out_stride(); }
  // The filter as the B operand of products. Its rows are the input channels, unless it is `transposed`.
  Weights weights(bool transposed) const;
  // KernelsPrepared.keeps_filter of a kernel that packs the weights with such columns.
  int32_t keeps_filter(Columns columns) const;
  Weights weights() const { return weights(is_transposed()); }

  // Whether its images are too large to be found in cache.
  bool exceeds_cache() const;
  bool has_prologue() const { return prologues[0] != nullptr || prologues[1] != nullptr; }
  // Whether its images are dense, and are read as they are.
  bool has_plain_images() const {
    return !has_prologue() && in_image.is_dense(layout) && out_image.is_dense(layout);
  }

  Problem problem;
  Direction direction;
  ImageView in_image, out_image;
  DType target_dtype;
  bool has_bias;
  std::array<const KernelsProgram*, 2> prologues;
  const KernelsProgram* epilogue;
  Layout filter_layout;
  const void* constant_filter = nullptr;
  int threads;
  // Set by a kernel that multiplies bfloat16 in pairs: of source channels, or in a filter gradient, of
  // positions.
  bool paired = false;
};

}  // namespace kernels::cpu
