// The meaning of each tensor, as schemas show it. This is the one place where a name is read for its meaning:
// "x_grad" and "grad_x" are the gradient of "x", and a few names have a role. An op states its exceptions.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

// Completes the schemas of a table that has all its ops: whose gradient each is, and what its tensors mean.
void describe_ops(OpTable& table);

// The call's first input that has this role, and is a gradient or not. Null if none is present.
const Value* input_with(const Call& call, KernelsRole role, bool is_gradient = false);

}  // namespace kernels::ops
