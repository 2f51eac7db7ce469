// Convolution with one input channel per group.
//
// job.hpp restates a pass. There are two ways to run it, each with a tiling that cuts the job into steps, a
// worker that runs them, and the staging that copies between tensors and tiles:
//
//   channel_*  the lanes of a vector are neighbouring channels. It serves every job, in either layout.
//   row_*      the lanes are neighbouring pixels of a row. It is faster on wide planes of NCHW images.
//
// They share the inner loops of stencil.hpp and masked_stencil.hpp, and the threading of driver.hpp.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// Serves every conv_* pass.
KernelPtr make_depthwise(const Problem& problem);

}  // namespace kernels::cpu
