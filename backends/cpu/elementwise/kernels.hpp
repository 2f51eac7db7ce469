// Elementwise programs that run alone.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// The pass `elementwise`, on tensors with any strides.
KernelPtr make_elementwise(const Problem& problem);

}  // namespace kernels::cpu
