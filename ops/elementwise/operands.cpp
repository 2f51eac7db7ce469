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
      refuse(call.describe_input(i), " must have shape ", Shape{shape[1]});
    const auto fits = [](int64_t own, int64_t extent) { return own == 1 || own == extent; };
    if (has_input(broadcast, i) &&
        (operand.rank() > shape.size() ||
         !std::equal(operand.shape.rbegin(), operand.shape.rend(), shape.rbegin(), fits)))
      refuse(call.describe_input(i), " cannot be broadcast to ", shape);
  }
}

void add_operands(Op& op, char prefix, size_t count, const char* doc) {
  // Never destroyed, like the schemas that point to them.
  static auto* const names = new std::deque<std::string>();
  for (size_t i = 0; i < count; ++i) {
    const char* name = names->emplace_back(prefix + std::to_string(i)).c_str();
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
  const uint32_t read = wanted.inputs(KERNELS_INSTRUCTION_INPUT) | wanted.inputs(KERNELS_INSTRUCTION_CHANNEL);
  std::vector<MaybeValue> inputs{first};
  Names names(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!has_input(read, i)) continue;
    if (&call.input(i) != &first) inputs.push_back(call.inputs[i]);
    names[i] = cat("x", &call.input(i) == &first ? 0 : inputs.size() - 1);
  }
  std::vector<MaybeValue> written{wanted.result < 0 ? std::nullopt : outputs[0]};
  for (const KernelsSum& sum : wanted.sums) written.push_back(outputs[sum.output]);
  lowering.emit("elementwise", inputs, written, {{"program", program_text(wanted, names, "x0")}});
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
