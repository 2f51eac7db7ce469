// Keeps a NaN, an infinity or an overflow from spoiling the results of a fast filter gradient. The kernel
// runs on copies of the inputs in which such values are zeros, and the terms that this leaves out are added
// afterwards. A result that has no such term gets the bits of a clean call.
#pragma once

#include "conv/dense/filter_sum.hpp"

namespace kernels::cpu::dense {

// Who finds out that a result may be spoiled: the kernel's `try_run`, or a scan after it.
enum class Detection { by_kernel, by_scanning };

using MakeFilterSum = std::function<std::unique_ptr<FilterSum>(const Layer&)>;

KernelPtr repairing(const Layer& layer, const MakeFilterSum& make, Detection detection);

}  // namespace kernels::cpu::dense
