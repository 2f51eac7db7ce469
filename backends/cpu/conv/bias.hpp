// The passes that complete a convolution: bias_add, bias_grad, add and activation.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

KernelPtr make_activation(const Problem& problem);
KernelPtr make_add(const Problem& problem);
KernelPtr make_bias_add(const Problem& problem);
KernelPtr make_bias_grad(const Problem& problem);

}  // namespace kernels::cpu
