// The factory of the kernel that multiplies matrices.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

KernelPtr make_matrix_product(const Problem& problem);

}  // namespace kernels::cpu
