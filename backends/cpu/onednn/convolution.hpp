// Convolution on oneDNN.
#pragma once

#include "common/kernel.hpp"

namespace kernels::cpu {

// Serves conv_forward, conv_forward_bias, conv_input_grad and conv_filter_grad, with filters in either order.
KernelPtr make_onednn_conv(const Problem& problem);

// Whether this is a 16-bit dtype that oneDNN multiplies with instructions of its own on this CPU.
bool has_native_arithmetic(DType dtype);

}  // namespace kernels::cpu
