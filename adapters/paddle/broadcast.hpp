// Any `add` and its gradient. These serve the dtypes that we add to Paddle, which have no kernel to go back
// to.
#pragma once

#include "adapters/paddle/request.hpp"

namespace kernels::paddle {

void add_broadcasting(Request& request);
void add_broadcasting_grad(Request& request);

}  // namespace kernels::paddle
