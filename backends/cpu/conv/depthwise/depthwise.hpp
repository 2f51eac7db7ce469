// Convolution with one input channel per group, or with narrow groups of which several fill a vector.
//
// job.hpp restates a pass. There are two ways to run it, each with a plan that cuts the job into tiles, and a
// worker that packs them and calls the microkernels:
//
//   channel_*  the lanes of a vector are neighbouring channels. It serves every job, in either layout.
//   row_*      the lanes are neighbouring pixels of a row. It is faster on wide planes of NCHW images.
#pragma once

#include <optional>

#include "platform/kernel.hpp"

namespace kernels::cpu {

// Serves every conv_* pass.
Offer make_depthwise(const Problem& problem);
// Roughly how long that kernel would take, if it takes the problem.
std::optional<double> depthwise_cycles(const Problem& problem);

}  // namespace kernels::cpu
