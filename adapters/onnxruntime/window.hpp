// The attributes that convolution and pooling share, with a height of 1 added to a 1-D window.
#pragma once

#include "adapters/onnxruntime/node.hpp"

namespace kernels::onnx {

enum class AutoPad { none, same_upper, same_lower };

struct Window {
  Window(const Node& node, size_t axes, const Ints& kernel_shape);

  // An attribute with an entry for each axis.
  static Ints per_axis(const Node& node, const char* name, size_t axes, int64_t fallback);

  size_t axes() const { return kernel.size(); }
  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool is_dilated() const;
  // Whether, under SAME, the given number of elements or more can lie between two windows.
  bool leaves_gaps(int64_t elements) const;

  // Shares out padding between an axis's ends. SAME_UPPER puts an odd element after it.
  void split_padding(size_t axis, int64_t total);
  // This window with the padding that SAME gives an image.
  Window over(const View& image) const;

  Ints kernel, strides, dilations;
  Ints paddings;  // before and after each axis in turn
  AutoPad auto_pad;
};

}  // namespace kernels::onnx
