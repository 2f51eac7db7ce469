// Elementwise programs that run alone, their reductions, and conversions.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// The passes elementwise, reduce and reduce_program, on tensors with any strides.
KernelPtr make_elementwise(const Problem& problem);

KernelPtr make_convert(const Problem& problem);

}  // namespace kernels::cpu
