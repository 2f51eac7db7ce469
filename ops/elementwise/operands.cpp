// The tensors of a program: their schemas, their checks, and the pass that runs a program alone.
#include <algorithm>
#include <bit>

#include "ops/axes.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

bool has_input(uint32_t inputs, size_t input) { return (inputs >> input & 1U) != 0; }

// Whether a tensor may have this dtype beside those of a call: its own, or float32 beside 16-bit floats.
bool suits(const Call& call, DType dtype) {
  return dtype == call.dtype || (dtype == DType::float32 && size_of(call.dtype) == 2);
}

int64_t channels_of(const Shape& shape, const char* user) {
  if (shape.size() < 2) refuse(user, " needs a result with a channel axis, but that has the shape ", shape);
  return shape[1];
}

// The inputs and the text that a pass with the operands x0, x1 and so on needs for one of a call's programs.
std::pair<std::vector<MaybeValue>, std::string> as_pass(const Program& program, const Call& call,
                                                        const Value& first) {
  const uint32_t read =
      program.inputs(KERNELS_INSTRUCTION_INPUT) | program.inputs(KERNELS_INSTRUCTION_CHANNEL);
  std::vector<MaybeValue> inputs{first};
  Names names(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!has_input(read, i)) continue;
    if (&call.input(i) != &first) inputs.push_back(call.inputs[i]);
    names[i] = cat("x", &call.input(i) == &first ? 0 : inputs.size() - 1);
  }
  return {inputs, program_text(program, names, "x0")};
}

}  // namespace

void fit_program(const Call& call, Program& program, const Shape& shape) {
  program.shape = shape;
  const uint32_t broadcast = program.inputs(KERNELS_INSTRUCTION_INPUT);
  const uint32_t by_channel = program.inputs(KERNELS_INSTRUCTION_CHANNEL);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!has_input(broadcast | by_channel, i)) continue;
    const Value& operand = call.input(i);
    if (!suits(call, operand.dtype))
      refuse("mixed dtypes: the call is ", call.dtype, ", but ", call.op->inputs[i].name, " is ",
             operand.dtype);
    if (has_input(by_channel, i) && operand.shape != Shape{channels_of(shape, "channel()")})
      refuse_shape(call, i, {shape[1]}, cat(call.describe_input(i), " must have shape ", Shape{shape[1]}));
    const auto fits = [](int64_t own, int64_t extent) { return own == 1 || own == extent; };
    if (has_input(broadcast, i) &&
        (operand.rank() > shape.size() ||
         !std::equal(operand.shape.rbegin(), operand.shape.rend(), shape.rbegin(), fits)))
      refuse(call.describe_input(i), " cannot be broadcast to ", shape);
  }
}

Shape broadcast_shape(const Call& call, uint32_t inputs) {
  Shape shape;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i] || !has_input(inputs, i)) continue;
    const std::optional<Shape> joint = broadcast(shape, call.input(i).shape);
    if (!joint) refuse(call.describe_input(i), " cannot be broadcast with ", shape);
    shape = *joint;
  }
  return shape;
}

Result broadcast_result(const Call& call, const Shape& shape) {
  const auto size = [](const MaybeValue& input) {
    return std::pair(input ? input->count() : -1, input ? input->rank() : 0);
  };
  return {.shape = shape, .like = std::ranges::max_element(call.inputs, {}, size) - call.inputs.begin()};
}

void add_operands(Op& op, const char* prefix, size_t count, const char* doc) {
  for (size_t i = 0; i < count; ++i) {
    const char* name = numbered_name(prefix, i);
    // The first input of an op gives the call its dtype.
    if (!op.inputs.empty()) op.rules.push_back(dtypes_rule(name, {DType::any, DType::float32}));
    op.inputs.push_back(tensor_spec(name, doc, op.inputs.empty() ? kImage : kImage | kOptional));
  }
}

void add_sums(Op& op) {
  for (const char* name : {"sum0", "sum1"}) {
    op.outputs.push_back(
        tensor_spec(name, "[C]: a sum over all other axes; absent unless the program has it."));
    op.rules.push_back(dtypes_rule(name, {DType::any, DType::float32}));
  }
}

Results sum_results(const Call& call, const Shape& shape) {
  Results results(KERNELS_MAX_SUMS, {.lacks = "a statement for it in the program"});
  const size_t first = call.outputs.size() - results.size();
  for (const KernelsSum& sum : call.programs.main.sums) {
    const MaybeValue& given = call.outputs[sum.output];
    const DType usual = size_of(call.dtype) == 2 ? DType::float32 : call.dtype;
    results[sum.output - first] = {{channels_of(shape, "a sum")},
                                   given && suits(call, given->dtype) ? given->dtype : usual};
  }
  return results;
}

void emit_program(const Program& program, const Call& call, const Value& first,
                  const std::vector<MaybeValue>& outputs, Lowering& lowering) {
  Program wanted = program;
  wanted.keep_what_writes(outputs);
  const auto [inputs, text] = as_pass(wanted, call, first);
  std::vector<MaybeValue> written{wanted.result < 0 ? std::nullopt : outputs[0]};
  for (const KernelsSum& sum : wanted.sums) written.push_back(outputs[sum.output]);
  lowering.emit("elementwise", inputs, written, {{"program", text}});
}

void emit_summed_program(const Program& program, const Call& call, const Value& first, const Value& out,
                         Lowering& lowering) {
  Shape kept = out.shape, axes;
  kept.insert(kept.begin(), program.shape.size() - kept.size(), 1);
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    if (kept[axis] != program.shape[axis]) axes.push_back(static_cast<int64_t>(axis));
  }
  const MaybeValue target = out.reshaped(kept);
  const auto [inputs, text] = as_pass(program, call, first);
  if (axes.empty()) return lowering.emit("elementwise", inputs, {target}, {{"program", text}});
  if (program.instructions.size() == 1) return lowering.emit("reduce", inputs, {target}, {{"axes", axes}});
  lowering.emit("reduce_program", inputs, {target}, {{"axes", axes}, {"program", text}});
}

void emit_fill(double value, const Value& out, Lowering& lowering) {
  lowering.emit("elementwise", {out}, {out}, {{"program", exact_text(value)}});
}

void lower_to_program(const Call& call, Lowering& lowering) {
  emit_program(call.programs.main, call, call.input(0), call.outputs, lowering);
}

void elementwise_axis_rules(const Call& /*given*/, const Call& call, size_t output, AxisRules& rules) {
  if (call.op->output_meanings[output].role == KERNELS_ROLE_SUM) return;
  const Shape& shape = call.output(output).shape;
  const Program& program = call.programs.main;
  const uint32_t only_by_channel =
      program.inputs(KERNELS_INSTRUCTION_CHANNEL) & ~program.inputs(KERNELS_INSTRUCTION_INPUT);
  for (size_t i = call.inputs.size(); i-- > 0;) {
    if (!call.inputs[i] || has_input(only_by_channel, i)) continue;
    const Shape& own = call.input(i).shape;
    for (size_t axis = 0, first = shape.size() - own.size(); axis < own.size(); ++axis) {
      if (own[axis] == shape[first + axis]) follow(rules[first + axis], i, axis);
      if (!has_input(program.inputs(KERNELS_INSTRUCTION_CHANNEL), i))
        rules[first + axis].aligned_inputs |= 1U << i;
    }
  }
}

}  // namespace kernels::ops
