// The layers that oneDNN is trusted with.
#pragma once

#include "conv/layer.hpp"

namespace kernels::cpu::onednn {

// Why oneDNN may not have a layer, or null if it may. Reasons of shape come first, and hold on every CPU.
const char* objection(const Layer& layer);

// Whether oneDNN multiplies this dtype with AMX here.
bool has_matrix_unit(DType dtype);

}  // namespace kernels::cpu::onednn
