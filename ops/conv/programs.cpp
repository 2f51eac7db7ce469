// The convolution passes that run elementwise programs: a prologue on each image that they read, and an
// epilogue on the one that they write.
#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

// The set of the inputs whose names are this letter and a digit.
uint32_t operands_named(const Op& op, char prefix) {
  uint32_t found = 0;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const std::string_view name = op.inputs[i].name;
    if (name.size() == 2 && name[0] == prefix) found |= 1U << i;
  }
  return found;
}

// The program in an attribute, for an image of this shape. One that assigns no result leaves the value as it
// is.
Program read_program(const Call& call, const char* attr, char prefix, const Shape& shape, bool has_sums) {
  Program program =
      parse_program(call, call.attr(attr).text, {attr, operands_named(*call.op, prefix), true, has_sums});
  if (!program.empty() && program.result < 0)
    program.result = program.add({.kind = KERNELS_INSTRUCTION_VALUE});
  fit_program(call, program, shape);
  return program;
}

// An input after its prologue.
Value prepared_input(const Call& call, size_t input, Lowering& lowering) {
  const Program& prologue = call.programs.prologues[input];
  if (prologue.empty()) return call.input(input);
  Value prepared = lowering.temporary(call.input(input), call.dtype);
  emit_program(prologue, call, call.input(input), {prepared}, lowering);
  return prepared;
}

// Both kinds of pass end in two attributes that their parts lack.
Attrs without_programs(const Call& call) { return {call.attrs.begin(), call.attrs.end() - 2}; }

void lower_applied(const ApplyPasses& passes, const Call& call, Lowering& lowering) {
  const Program& epilogue = call.programs.main;
  const Value& out = call.output(0);
  // The output may be an operand's memory, and then the convolution waits in the workspace.
  const Value sums =
      epilogue.inputs(KERNELS_INSTRUCTION_INPUT) != 0 ? lowering.temporary(out, call.dtype) : out;
  Call plain = call;
  plain.inputs[0] = prepared_input(call, 0, lowering);
  emit_convolution(passes, plain, sums, without_programs(call), lowering);
  if (!epilogue.empty()) emit_program(epilogue, call, sums, call.outputs, lowering);
}

void add_applying_pass(OpTable& table, plugin::Direction direction, const ApplyPasses& passes) {
  const bool forward = direction == plugin::Direction::forward;
  Op op{.name = passes.with_programs,
        .doc = cat(passes.plain, " with a bias, a prologue on its first input and an epilogue."),
        .inputs = {forward ? kPassInput : kPassOutGrad, kPassFilter,
                   tensor_spec("bias", kPassBias.doc, kOptional)},
        .outputs = {forward ? kPassOut : kPassInputGrad},
        .attrs = {attr_spec("prologue", KERNELS_ATTR_STRING, "", "A program of value and p0 to p5."),
                  attr_spec("epilogue", KERNELS_ATTR_STRING, "", "A program of value and x0 to x6.")},
        .infer =
            [=](Call& call) {
              Results results = pass_shapes(call).match(call, forward ? "xwb" : "ywa", forward ? "y" : "x");
              call.programs.prologues[0] = read_program(call, "prologue", 'p', call.input(0).shape, false);
              call.programs.main = read_program(call, "epilogue", 'x', results[0].shape, true);
              if (call.wanted != 0 && (call.wanted & 1U) == 0)
                refuse("the sums come only with ", call.op->outputs[0].name);
              return concat(results, sum_results(call, results[0].shape));
            },
        .lower = std::bind_front(lower_applied, passes),
        // Without a result there is nothing to sum.
        .lower_empty =
            [=](const Call& call, Lowering& lowering) {
              if (call.outputs[0]) return lower_applied(passes, call, lowering);
              for (const MaybeValue& sum : call.outputs) lowering.fill_zero(sum);
            },
        .needs = {{passes.plain, "elementwise"}, {passes.with_bias, "elementwise"}},
        .main_parts = {passes.plain, passes.with_bias}};
  add_operands(op, "x", kEpilogueOperands, "An operand of the epilogue.");
  for (const KernelsTensorSpec& operand : std::span(op.inputs).last(kEpilogueOperands))
    op.rules.push_back(alias_rule(op.outputs[0].name, operand.name));
  add_operands(op, "p", kPrologueOperands, "An operand of the prologue.");
  add_sums(op);
  add_convolution_pass(table, direction, std::move(op));
}

void add_filter_grad_pass(OpTable& table) {
  Op op{
      .name = "conv_filter_grad_program",
      .doc = "conv_filter_grad with a prologue on each input.",
      .inputs = {kPassInput, kPassOutGrad},
      .outputs = {kPassFilterGrad},
      .attrs = {attr_spec("prologue", KERNELS_ATTR_STRING, "", "For input: a program of value and p0 to p5."),
                attr_spec("grad_prologue", KERNELS_ATTR_STRING, "",
                          "For out_grad: a program of value and g0 to g5.")},
      .infer =
          [](Call& call) {
            Results results = pass_shapes(call).match(call, "xy", "w");
            call.programs.prologues = {read_program(call, "prologue", 'p', call.input(0).shape, false),
                                       read_program(call, "grad_prologue", 'g', call.input(1).shape, false)};
            return results;
          },
      .lower =
          [](const Call& call, Lowering& lowering) {
            lowering.emit("conv_filter_grad",
                          {prepared_input(call, 0, lowering), prepared_input(call, 1, lowering)},
                          call.outputs, without_programs(call));
          },
      .needs = {{"conv_filter_grad", "elementwise"}},
      .main_parts = {"conv_filter_grad"}};
  add_operands(op, "p", kPrologueOperands, "An operand of prologue.");
  add_operands(op, "g", kPrologueOperands, "An operand of grad_prologue.");
  add_convolution_pass(table, plugin::Direction::filter_grad, std::move(op));
}

}  // namespace

void add_program_passes(OpTable& table) {
  add_applying_pass(table, plugin::Direction::forward, kForwardPasses);
  add_applying_pass(table, plugin::Direction::input_grad, kAdjointPasses);
  add_filter_grad_pass(table);
}

}  // namespace kernels::ops
