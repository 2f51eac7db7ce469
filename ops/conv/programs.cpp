// The convolution passes that run elementwise programs: a prologue on each image that they read, and an
// epilogue on the one that they write.
#include <bit>
#include <cctype>

#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

// The set of the inputs whose names are this letter and a number.
uint32_t operands_named(const Op& op, char prefix) {
  uint32_t found = 0;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const char* name = op.inputs[i].name;
    if (name[0] == prefix && std::isdigit(name[1]) != 0) found |= 1U << i;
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
  const Program& prologue = call.programs.prologues[std::min<size_t>(input, 1)];
  if (prologue.empty()) return call.input(input);
  Value prepared = lowering.temporary(call.input(input), call.dtype);
  emit_program(prologue, call, call.input(input), {prepared}, lowering);
  return prepared;
}

// The programs are a pass's last attributes, and its parts lack them.
Attrs without_programs(const Call& call) {
  return {call.attrs.begin(), std::ranges::find(call.attrs, "prologue", &Attr::name)};
}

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

uint32_t operands_of(const Program& program) {
  return program.inputs(KERNELS_INSTRUCTION_INPUT) | program.inputs(KERNELS_INSTRUCTION_CHANNEL);
}

// A call of another pass with programs, which has its own names for the operands.
struct PartialCall {
  const Call& whole;
  std::vector<MaybeValue> inputs;
  Attrs attrs = without_programs(whole);

  // Appends a program, and room for this many operands.
  void add(const char* attr, const Program& program, const char* prefix, size_t room) {
    const size_t first = inputs.size();
    Names names(whole.inputs.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if ((operands_of(program) >> i & 1U) == 0) continue;
      names[i] = cat(prefix, inputs.size() - first);
      inputs.push_back(whole.inputs[i]);
    }
    inputs.resize(first + room);
    attrs.emplace_back(attr, program_text(program, names, "value"));
  }
};

void lower_both_gradients(const Call& call, Lowering& lowering) {
  const auto& [input_grad, filter_grad, bias_grad] =
      std::tie(call.outputs[0], call.outputs[1], call.outputs[2]);
  // A prologue on out_grad runs once, however many parts read its result.
  const bool is_shared = bias_grad || (input_grad && filter_grad);
  const Value out_grad = is_shared ? prepared_input(call, 2, lowering) : call.input(2);
  const Program &prologue = call.programs.prologues[0],
                grad_prologue = is_shared ? Program() : call.programs.prologues[1];
  Program epilogue = call.programs.main;
  epilogue.keep_what_writes(call.outputs);

  PartialCall filters{call, {call.inputs[0], out_grad}};
  if (!prologue.empty() || !grad_prologue.empty()) {
    filters.add("prologue", prologue, "p", kPrologueOperands);
    filters.add("grad_prologue", grad_prologue, "g", kPrologueOperands);
  }
  lowering.emit(filters.inputs.size() > 2 ? "conv_filter_grad_program" : "conv_filter_grad", filters.inputs,
                {filter_grad}, filters.attrs);
  lowering.emit("bias_grad", {out_grad}, {bias_grad}, {});

  // This part comes last, so that the next call finds its result in the cache.
  PartialCall images{call, {out_grad, call.inputs[1]}};
  if (epilogue.empty() && grad_prologue.empty())
    return lowering.emit("conv_input_grad", images.inputs, {input_grad}, images.attrs);
  images.inputs.emplace_back();
  images.add("epilogue", epilogue, "x", kEpilogueOperands);
  images.add("prologue", grad_prologue, "p", kPrologueOperands);
  std::vector<MaybeValue> outputs{input_grad};
  for (const KernelsSum& sum : epilogue.sums) outputs.push_back(call.outputs[sum.output]);
  lowering.emit("conv_input_grad_program", images.inputs, outputs, images.attrs);
}

void add_backward_pass(OpTable& table) {
  Op op{.name = "conv_backward_program",
        .doc = "conv_backward with a prologue on each image, and an epilogue on input_grad.",
        .inputs = {kPassInput, kPassFilter, kPassOutGrad},
        .outputs = {kPassInputGrad, kPassFilterGrad, tensor_spec("bias_grad", "One sum per channel.")},
        .infer = [](Call& call) { return pass_shapes(call).match(call, "xwy", "xwb"); },
        .lower = lower_both_gradients,
        .lower_empty =
            [](const Call& call, Lowering& lowering) {
              if (call.outputs[0]) return lower_both_gradients(call, lowering);
              for (const MaybeValue& output : call.outputs) lowering.fill_zero(output);
            },
        .needs = {{"conv_input_grad", "conv_filter_grad", "elementwise"}},
        .may_use = {"conv_input_grad_program", "conv_filter_grad_program", "bias_grad"},
        .main_parts = {"conv_input_grad", "conv_filter_grad"}};
  add_backward_programs(op);
  add_convolution_pass(table, plugin::Direction::backward, std::move(op));
}

}  // namespace

void add_backward_programs(Op& op) {
  add_operands(op, "x", KERNELS_MAX_TENSORS - kLayerInputs, "An operand of any of the programs.");
  add_sums(op);
  op.attrs = concat(op.attrs, {attr_spec("prologue", KERNELS_ATTR_STRING, "",
                                         "For input: a program of value and at most 6 operands."),
                               attr_spec("grad_prologue", KERNELS_ATTR_STRING, "", "For out_grad: likewise."),
                               attr_spec("epilogue", KERNELS_ATTR_STRING, "",
                                         "For input_grad: a program of value and at most 7 operands.")});
  op.infer = [infer = op.infer](Call& call) {
    const Results results = infer(call);
    const auto read = [&](const char* attr, size_t image, size_t most) {
      Program program = read_program(call, attr, 'x', call.input(image).shape, most == kEpilogueOperands);
      if (std::cmp_greater(std::popcount(operands_of(program)), most))
        refuse(attr, ": it may read at most ", most, " operands");
      return program;
    };
    call.programs = {read("epilogue", 0, kEpilogueOperands),
                     {read("prologue", 0, kPrologueOperands), read("grad_prologue", 2, kPrologueOperands)}};
    if ((call.wanted & 1U) == 0 && call.wanted >> results.size() != 0)
      refuse("the sums come only with input_grad");
    return concat(results, sum_results(call, results[0].shape));
  };
}

void add_program_passes(OpTable& table) {
  add_applying_pass(table, plugin::Direction::forward, kForwardPasses);
  add_applying_pass(table, plugin::Direction::input_grad, kAdjointPasses);
  add_filter_grad_pass(table);
  add_backward_pass(table);
}

}  // namespace kernels::ops
