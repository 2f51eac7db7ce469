// The ops that a graph turns a convolution into when it gives it a prologue or an epilogue. Unlike the passes
// that they are lowered to, they have no attribute that depends on the size. No registry lists them.
#include <algorithm>
#include <kernels/program.hpp>

#include "ops/axes.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/meanings.hpp"

namespace kernels::ops {
namespace {

// The inputs are those of the passes with programs: the convolution's three, and then the operands.
constexpr size_t kFirstEpilogueOperand = kLayerInputs;
constexpr size_t kFirstPrologueOperand = kFirstEpilogueOperand + kEpilogueOperands;

// An operand with the axes of the image that it is broadcast to, in N, C, spatial order.
Value as_image(const Call& call, size_t input) {
  const Value& operand = call.input(input);
  const size_t rank = call.input(0).rank();
  if (operand.rank() > rank) refuse(call.describe_input(input), " has too many axes");
  if (!call.channels_last) return operand;
  return operand.expanded(concat(Shape(rank - operand.rank(), 1), operand.shape)).channels_to_front();
}

void check_operands(const Call& call, const Shape& result) {
  for (size_t i = kFirstEpilogueOperand; i < call.inputs.size(); ++i) {
    const Shape& image = i < kFirstPrologueOperand ? result : call.input(0).shape;
    if (call.inputs[i] && broadcast(image, as_image(call, i).shape) != image)
      refuse(call.describe_input(i), " cannot be broadcast to ", image);
  }
}

// The older fused pass is preferred, because more plugins have kernels for it and for its parts.
void lower_attached(const ApplyPasses& passes, const Call& call, Lowering& lowering) {
  std::vector<MaybeValue> inputs = call.inputs;
  for (size_t i = kFirstEpilogueOperand; i < inputs.size(); ++i) {
    if (inputs[i]) inputs[i] = as_image(call, i);
  }
  const MaybeValue& residual = inputs[kFirstEpilogueOperand];
  if (call.flag("adds_and_activates") && (!residual || residual->shape == call.output(0).shape)) {
    inputs.resize(kFirstEpilogueOperand + 1);
    return lowering.emit(passes.fused, std::move(inputs), call.outputs,
                         concat(call.pass_attrs, {call.attr("activation"), call.attr("fuse_alpha")}));
  }
  lowering.emit(passes.with_programs, std::move(inputs), call.outputs,
                concat(call.pass_attrs, {call.attr("prologue"), call.attr("epilogue")}));
}

// The attributes of the older fused pass, if an epilogue is activation(value + x0) or a part of that.
[[gnu::cold]] std::optional<Attrs> as_add_and_activation(const Attachment& epilogue, const Node& layer,
                                                         const Rewriter& rewriter) {
  const auto& instructions = epilogue.program.instructions;
  const KernelsInstruction* step = &instructions[epilogue.program.result];
  const auto is_kind = [&](size_t argument, KernelsInstructionKind kind) {
    return instructions[step->arguments[argument]].kind == kind;
  };
  Attrs attrs{{"adds_and_activates", true}, {"activation", "identity"}};
  if (step->kind == KERNELS_INSTRUCTION_FUNCTION &&
      std::ranges::count(plugin::kActivationNames, std::string_view(step->function)) > 0) {
    attrs.back().text = step->function;
    if (step->num_arguments > 1 && !is_kind(1, KERNELS_INSTRUCTION_CONSTANT)) return {};
    if (step->num_arguments > 1) attrs.emplace_back("fuse_alpha", instructions[step->arguments[1]].constant);
    step = &instructions[step->arguments[0]];
  }
  if (step->kind == KERNELS_INSTRUCTION_VALUE && epilogue.operands.empty()) return attrs;
  const bool adds = step->kind == KERNELS_INSTRUCTION_FUNCTION && step->function == std::string_view("add") &&
                    (is_kind(0, KERNELS_INSTRUCTION_VALUE)
                         ? is_kind(1, KERNELS_INSTRUCTION_INPUT)
                         : is_kind(0, KERNELS_INSTRUCTION_INPUT) && is_kind(1, KERNELS_INSTRUCTION_VALUE));
  if (!adds || epilogue.operands.size() != 1) return {};
  const Edge &residual = rewriter.edge(epilogue.operands[0]), &result = rewriter.edge(layer.outputs[0]);
  return residual.dtype == result.dtype && residual.example == result.example ? std::optional(attrs)
                                                                              : std::nullopt;
}

[[gnu::cold]] ValueId attach(const Node& layer, const Attachment& attachment, Rewriter& rewriter) {
  const bool is_prologue = attachment.input != kAbsent;
  const Op& attached = *layer.op->graph.attached;
  if ((layer.op == &attached && (!is_prologue || !layer.example->attr("prologue").text.empty())) ||
      attachment.operands.size() > (is_prologue ? kPrologueOperands : kEpilogueOperands))
    return kAbsent;
  const ApplyPasses& passes = attached.graph.is_transposed ? kAdjointPasses : kForwardPasses;
  const std::optional<Attrs> simple =
      is_prologue ? std::nullopt : as_add_and_activation(attachment, layer, rewriter);
  if (!simple && !rewriter.backend_has(layer, passes.with_programs)) return kAbsent;

  std::vector<ValueId> inputs = layer.inputs;
  inputs.resize(attached.inputs.size(), kAbsent);
  if (is_prologue) inputs[0] = attachment.input;
  std::ranges::copy(attachment.operands,
                    inputs.begin() + (is_prologue ? kFirstPrologueOperand : kFirstEpilogueOperand));
  const Names names = numbered_names(is_prologue ? "p" : "x", attachment.operands.size());
  Attrs attrs = with_attr(
      layer.attrs, {is_prologue ? "prologue" : "epilogue", program_text(attachment.program, names, "value")});
  for (const Attr& attr : simple.value_or(Attrs{{"adds_and_activates", false}}))
    attrs = with_attr(std::move(attrs), attr);
  return rewriter.call(attached, inputs, attrs, layer.share);
}

}  // namespace

bool is_plain_convolution(const Node& node) {
  return node.op->graph.attach == attach && node.op->graph.attached != node.op && !node.late;
}

void add_attached_op(Op& plain, Op attached) {
  // Never destroyed, like the other ops.
  static auto* const tables = new std::deque<OpTable>;
  OpTable& own = tables->emplace_back();
  attached.name += " with programs";
  attached.gradient.clear();
  add_op(own, std::move(attached));
  own[0].schema.family = "convolution";
  describe_ops(own);
  own[0].graph.attached = plain.graph.attached = &own[0];
}

void offer_attachments(Op& plain) {
  const ApplyPasses& passes = plain.graph.is_transposed ? kAdjointPasses : kForwardPasses;
  Op op = plain;
  op.may_use = {passes.fused, passes.with_programs};
  op.attrs = concat(concat(op.attrs, activation_attr_specs()),
                    {attr_spec("adds_and_activates", KERNELS_ATTR_BOOL, "false",
                               "The epilogue is that, and there is no prologue."),
                     attr_spec("prologue", KERNELS_ATTR_STRING, "", ""),
                     attr_spec("epilogue", KERNELS_ATTR_STRING, "", "")});
  for (size_t i = kFirstEpilogueOperand; i < kFirstPrologueOperand + kPrologueOperands; ++i) {
    const bool is_late = i < kFirstPrologueOperand;
    const char* name =
        numbered_name(is_late ? "x" : "p", i - (is_late ? kFirstEpilogueOperand : kFirstPrologueOperand));
    op.inputs.push_back(tensor_spec(name, "An operand.", kOptional));
    op.rules.push_back(dtypes_rule(name, {DType::any, DType::float32}));
    if (is_late) op.rules.push_back(alias_rule("out", name));
  }
  op.infer = [infer = plain.infer](Call& call) {
    Results results = infer(call);
    check_operands(call, results[0].shape);
    return results;
  };
  op.lower = std::bind_front(lower_attached, passes);
  op.axes = [axes = plain.axes](const Call& given, const Call& call, size_t output, AxisRules& rules) {
    constexpr uint32_t kBefore = ~uint32_t{0} << kFirstPrologueOperand,
                       kAfter = ~kBefore & ~uint32_t{0} << kFirstEpilogueOperand;
    axes(given, call, output, rules);
    for (KernelsAxisRule& rule : rules) {
      rule.aligned_inputs |= kAfter | ((rule.aligned_inputs & 1U) != 0 ? kBefore : 0);
      rule.windowed_inputs |= rule.windowed_inputs != 0 ? kBefore : 0;
    }
  };
  op.graph.attach = plain.graph.attach = attach;
  add_attached_op(plain, std::move(op));
}

}  // namespace kernels::ops
