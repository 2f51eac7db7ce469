// The ops that a graph turns a convolution's gradient into when it gives it programs. They have the tensors
// of the pass conv_backward_program, and no attribute that depends on the size.
#include <algorithm>
#include <bit>
#include <ranges>

#include "ops/axes.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

constexpr const char* kPass = "conv_backward_program";

// Only a depthwise layer takes both gradients in one walk. Elsewhere the prologue's result would be stored.
bool reads_out_grad_once(const Node& layer) {
  return std::popcount(layer.wanted() & 0b111U) == 1 || layer.example->input(1).shape[1] == 1;
}

ValueId attach(const Node& layer, const Attachment& attachment, Rewriter& rewriter) {
  const bool is_prologue = attachment.input != kAbsent;
  const Op& attached = *layer.op->graph.attached;
  if (layer.example->channels_last || !rewriter.backend_has(layer, kPass) ||
      attachment.operands.size() > (is_prologue ? kPrologueOperands : kEpilogueOperands) ||
      (attachment.index > 0 && !reads_out_grad_once(layer)))
    return kAbsent;

  // The programs share their operands.
  std::vector<ValueId> inputs = layer.inputs;
  inputs.erase(std::find(inputs.begin() + kLayerInputs, inputs.end(), kAbsent), inputs.end());
  if (is_prologue) inputs[attachment.index] = attachment.input;
  Names names;
  for (const ValueId operand : attachment.operands) {
    const size_t index = std::find(inputs.begin() + kLayerInputs, inputs.end(), operand) - inputs.begin();
    if (index == inputs.size()) inputs.push_back(operand);
    names.push_back(cat("x", index - kLayerInputs));
  }
  if (inputs.size() > attached.inputs.size()) return kAbsent;
  const char* name = !is_prologue ? "epilogue" : attachment.index == 0 ? "prologue" : "grad_prologue";
  return rewriter.call(attached, inputs,
                       with_attr(layer.attrs, {name, program_text(attachment.program, names, "value")}),
                       layer.share, layer.wanted() | outputs_of_sums(attachment.program, attached));
}

}  // namespace

void offer_gradient_attachments(Op& plain) {
  plain.graph.attach = attach;
  plain.graph.attaches_sums = true;
  Op op = plain;
  add_backward_programs(op);
  op.needs = {{kPass}};
  op.lower = [](const Call& call, Lowering& lowering) {
    std::vector<MaybeValue> outputs = call.outputs;
    // The pass takes sums only over an input_grad that it writes.
    for (MaybeValue& sum : std::span(outputs).last(call.input(0).empty() ? KERNELS_MAX_SUMS : 0))
      lowering.fill_zero(std::exchange(sum, {}));
    lowering.emit(
        kPass, call.inputs, outputs,
        concat(call.pass_attrs, {call.attr("prologue"), call.attr("grad_prologue"), call.attr("epilogue")}));
  };
  op.axes = [axes = plain.axes, own = plain.outputs.size()](const Call& given, const Call& call,
                                                            size_t output, AxisRules& rules) {
    if (output >= own) return follow(rules[0], 0, 1);
    axes(given, call, output, rules);
    // The operands belong to either image, so only the samples can be cut apart.
    for (KernelsAxisRule& rule : rules | std::views::drop(1)) rule.aligned_inputs = rule.windowed_inputs = 0;
    if (rules[0].aligned_inputs != 0) rules[0].aligned_inputs |= ~uint32_t{0} << kLayerInputs;
  };
  add_attached_op(plain, std::move(op));
}

}  // namespace kernels::ops
