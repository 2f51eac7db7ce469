// The calls into a plugin that defines an op: shape inference, and lowering.
#pragma once

#include "ops/op.hpp"

namespace kernels::core {

ops::Results infer_in_plugin(const KernelsOp& op, const ops::Call& call);
void lower_in_plugin(const KernelsOp& op, const ops::Call& call, ops::Lowering& lowering);

}  // namespace kernels::core
