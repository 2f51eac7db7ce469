// A pass's epilogue as oneDNN's post-ops.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "conv/layer.hpp"

namespace kernels::cpu::onednn {

struct Translation {
  dnnl::post_ops post_ops;
  // The input that is added first. oneDNN sums it from the output's own memory.
  std::optional<size_t> residual;
};

// Nothing if oneDNN cannot run the layer's epilogue, or would be wrong for a NaN or an infinity.
std::optional<Translation> translate_epilogue(const Layer& layer);

}  // namespace kernels::cpu::onednn
