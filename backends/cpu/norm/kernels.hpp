// The factory of the normalisation kernels.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// normalize and normalize_grad.
KernelPtr make_norm(const Problem& problem);

}  // namespace kernels::cpu
