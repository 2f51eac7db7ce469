// Convolution on oneDNN.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// Serves conv_forward, conv_forward_bias and conv_input_grad, with filters in either order.
Offer make_onednn_conv(const Problem& problem);

}  // namespace kernels::cpu
