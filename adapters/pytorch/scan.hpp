// Looks through a dense host tensor for the values on which we and PyTorch differ.
#pragma once

#include "adapters/pytorch/tensor.hpp"

namespace kernels::pytorch {

bool has_nan(const View& floats, bool or_infinity = false);
bool has_negative(const View& int64s);

}  // namespace kernels::pytorch
