// Convolution with one input and one output channel per group.
//
// The lanes of a vector hold neighbouring channels in either layout, so widths, strides and dilations only
// change addresses. From the top down: job.hpp restates a pass, tiling.hpp cuts it into steps, worker.hpp
// runs a step, staging.hpp moves data between tensors and tiles, and stencil.hpp has the inner loops.
#pragma once

#include "common/kernel.hpp"

namespace kernels::cpu {

// Serves every conv_* pass.
KernelPtr make_depthwise(const Problem& problem);

}  // namespace kernels::cpu
