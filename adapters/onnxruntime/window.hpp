// The attributes that convolution and pooling share.
#pragma once

#include "adapters/onnxruntime/ops.hpp"

namespace kernels::onnx {

enum class AutoPad { none, same_upper, same_lower };

struct Window {
  struct Axis {
    int64_t kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

    int64_t span() const { return (kernel - 1) * dilation + 1; }
  };

  // It has an axis for each spatial one of x, which may be lifted.
  Window(const HostNode& node, const Tensor& x, const Extents& kernel_shape);

  // An attribute with an entry for each of the host's spatial axes, which is at least its default.
  static Extents per_axis(const HostNode& node, const char* name, const Tensor& x, int64_t fallback);

  bool is_dilated() const;
  // Whether, under SAME, the given number of elements or more can lie between two windows.
  bool leaves_gaps(int64_t elements) const;
  // Shares out padding between an axis's ends. SAME_UPPER puts an odd element after it.
  void split_padding(size_t axis, int64_t total);
  // Whether the padding of SAME depends on the image.
  bool pads_by_size() const;
  // This window with the padding that SAME gives an image of these spatial extents.
  Window over(const Extents& extents) const;

  Extents column(int64_t Axis::* field) const;
  // Ours: strides, dilations and paddings.
  Attrs attrs() const;

  std::vector<Axis> axes;
  AutoPad auto_pad;
};

}  // namespace kernels::onnx
