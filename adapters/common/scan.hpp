// Looks through a dense host tensor for the values on which we and a host differ.
#pragma once

#include "adapters/common/view.hpp"

namespace kernels::adapters {

// NaN is above every limit. The limit is rounded down to the tensor's dtype.
bool has_magnitude_above(const View& floats, double limit, const KernelsThreadPool& pool);
bool has_zero(const View& floats, const KernelsThreadPool& pool);
bool has_negative(const View& integers, const KernelsThreadPool& pool);

}  // namespace kernels::adapters
