#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

KernelPtr make_image_to_columns(const Problem& problem);
KernelPtr make_columns_to_image(const Problem& problem);

}  // namespace kernels::cpu
