// The factories of the normalisation kernels.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// normalize and normalize_grad.
KernelPtr make_norm(const Problem& problem);
// The same passes where each set is a row of a matrix.
Offer make_layer_norm(const Problem& problem);

}  // namespace kernels::cpu
