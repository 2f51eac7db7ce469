// The factory of the softmax kernel.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// softmax_forward and softmax_backward.
KernelPtr make_softmax(const Problem& problem);

}  // namespace kernels::cpu
