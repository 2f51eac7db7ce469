#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

KernelPtr make_strided_copy(const Problem& problem);
KernelPtr make_strided_scatter(const Problem& problem);
KernelPtr make_pad_copy(const Problem& problem);

}  // namespace kernels::cpu
