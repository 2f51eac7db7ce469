#include "onednn/post_ops.hpp"

#include <kernels/program.hpp>

namespace kernels::cpu::onednn {

// oneDNN's other activations clamp with instructions that drop a NaN, as its leaky_relu does with a slope of
// 0. Its gelu turns an infinity into NaN.
std::optional<Translation> translate_epilogue(const Layer& layer) {
  Translation made;
  if (layer.epilogue == nullptr) return made;
  const std::optional<plugin::Chain> chain = plugin::Chain::of(*layer.epilogue);
  if (!chain || chain->start->kind != KERNELS_INSTRUCTION_VALUE) return std::nullopt;
  for (const auto& [function, operand] : chain->links) {
    const bool has_constant = operand != nullptr && operand->kind == KERNELS_INSTRUCTION_CONSTANT;
    if (function == "add" && made.post_ops.len() == 0 && operand->kind == KERNELS_INSTRUCTION_INPUT &&
        layer.problem.input(operand->input).ndim == layer.problem.output(0).ndim &&
        ImageView::of(layer.problem.input(operand->input)) == layer.target()) {
      made.residual = operand->input;
      made.post_ops.append_sum();
    } else if (function == "leaky_relu" && has_constant && static_cast<float>(operand->constant) != 0) {
      made.post_ops.append_eltwise(dnnl::algorithm::eltwise_relu, static_cast<float>(operand->constant), 0);
    } else if (function == "swish") {
      made.post_ops.append_eltwise(dnnl::algorithm::eltwise_swish, 1, 0);
    } else if (function == "hardswish") {
      made.post_ops.append_eltwise(dnnl::algorithm::eltwise_hardswish, 1.0F / 6, 0.5F);
    } else {
      return std::nullopt;
    }
  }
  return made;
}

}  // namespace kernels::cpu::onednn
