// Our own kernels for dense and grouped convolution. Each factory serves conv_forward, conv_input_grad,
// conv_filter_grad and their fused variants, with filters in either order.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// Layers of so few channels, or with so wide a window, that vectors are better filled with pixels.
Offer make_rowwise_conv(const Problem& problem);
// Winograd's F(2x2, 3x3), and its kin for other windows and strides.
Offer make_winograd_conv(const Problem& problem);
// A filter that is not constant and meets few positions, and input gradients that others would leave lanes
// idle in.
Offer make_unfolded_conv(const Problem& problem);
// Layers whose taps often meet padding, or whose input gradient has few channels; but for their filter
// gradient.
Offer make_tapwise_conv(const Problem& problem);
// Narrow groups, one to a vector lane.
Offer make_grouped_conv(const Problem& problem);
// Results of few channels, such as the gradient of an RGB image.
Offer make_thin_conv(const Problem& problem);
// 1x1 convolution with channels first, but for its filter gradient.
Offer make_pointwise_conv(const Problem& problem);
// An implicit matrix product over boxes of positions. It takes every layer.
Offer make_direct_conv(const Problem& problem);

}  // namespace kernels::cpu
