// What all the norms share: their epsilon, and the dtypes of their parameters and statistics.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

inline constexpr auto kEpsilon = attr_spec("epsilon", KERNELS_ATTR_FLOAT, "1e-5", "Added to the variance.");

// Whether a call of batch_norm, or of its gradient, normalises by the running statistics.
bool uses_running_statistics(const Call& call);

void check_epsilon(const Call& call);

DType statistics_dtype(const Call& call);
// Refuses an input of statistics or parameters that has another dtype than they may have.
void check_statistics_dtype(const Call& call, size_t input);
// The dtype of an output that is the gradient of the scale or the bias.
DType parameter_gradient_dtype(const Call& call, size_t output);

}  // namespace kernels::ops
