// Pooling of planes whose rows fill vectors badly. A few planes at a time are transposed into one
// channels-last image, which is pooled across its channels, and the results are transposed back.
#pragma once

#include "platform/kernel.hpp"
#include "pool/stage.hpp"

namespace kernels::cpu {

// Null where the planes are better pooled as they lie, by these stages.
KernelPtr make_transposed_pool(const Problem& problem, const StageSpec& pass,
                               const std::vector<StageSpec>& stages);

}  // namespace kernels::cpu
