// Completes a filter gradient that was summed as if every NaN and infinity in its inputs were zero.
#pragma once

#include "conv/layer.hpp"

namespace kernels::cpu {

// A result that has such a value in a term becomes what those terms add up to, which is NaN or an infinity.
void add_non_finite_terms(const Layer& layer, const Run& run);

}  // namespace kernels::cpu
