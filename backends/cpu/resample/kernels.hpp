// The factory of the kernel that resamples.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// resample, resample_grad and pad_fold, each of which is a sparse linear map along every spatial axis.
KernelPtr make_axis_maps(const Problem& problem);

}  // namespace kernels::cpu
