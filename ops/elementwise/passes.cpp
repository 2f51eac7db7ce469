// The pass `elementwise`, and the three older passes, each of which is one fixed program on images.
#include <kernels/passes.hpp>

#include "ops/elementwise/elementwise.hpp"
#include "ops/network.hpp"
#include "ops/window.hpp"

namespace kernels::ops {
namespace {

Results infer_elementwise(Call& call) {
  Program& program = call.programs.main = parse_program(call, call.attr("program").text, {"program"});
  if (program.empty()) refuse("program: it assigns neither out nor a sum");
  const uint32_t only_by_channel =
      program.inputs(KERNELS_INSTRUCTION_CHANNEL) & ~program.inputs(KERNELS_INSTRUCTION_INPUT);
  const Shape shape = broadcast_shape(call, ~only_by_channel);
  fit_program(call, program, shape);
  Result out = broadcast_result(call, shape);
  if (program.result < 0) out.lacks = "a statement for it in the program";
  return concat({out}, sum_results(call, shape));
}

// Completes a pass whose inputs are images of one shape, or have an entry for each channel.
void add_fixed_pass(OpTable& table, std::string (*text_of)(const Call&), Op op) {
  op.infer = [=](Call& call) {
    const Shape& shape = image_input(call, 0).shape;
    const auto shape_of = [&](const KernelsTensorSpec& spec) {
      return (spec.flags & kImage) != 0 ? shape : Shape{shape[1]};
    };
    std::vector<Shape> shapes;
    for (const KernelsTensorSpec& input : call.op->inputs) shapes.push_back(shape_of(input));
    expect_shapes(call, shapes);
    call.programs.main = parse_program(call, text_of(call), {"its program"});
    fit_program(call, call.programs.main, shape);
    return Results{{shape_of(call.op->outputs[0])}};
  };
  op.lower = lower_to_program;
  op.needs = {{"elementwise"}};
  op.pass = true;
  op.axes = elementwise_axis_rules;
  if ((op.outputs[0].flags & kImage) != 0) op.rules = {alias_rule("out", op.inputs[0].name)};
  add_op(table, std::move(op));
}

}  // namespace

AttrSpecs activation_attr_specs() {
  // Never destroyed, like the schemas that point to it.
  static const auto* const choices =
      new std::string(join({plugin::kActivationNames.begin(), plugin::kActivationNames.end()}, "|"));
  return {attr_spec("activation", KERNELS_ATTR_STRING, "relu", "The activation function.", choices->c_str()),
          attr_spec("fuse_alpha", KERNELS_ATTR_FLOAT, "0", "The slope of leaky_relu below zero.")};
}

std::string activated(const Call& call, const std::string& expression) {
  const std::string& name = call.attr("activation").text;
  return name == "identity" ? expression
                            : cat(name, "(", expression, name == "leaky_relu" ? ", fuse_alpha)" : ")");
}

void add_elementwise_passes(OpTable& table) {
  Op general{.name = "elementwise",
             .doc = "Runs a program on each element of tensors that are broadcast together.",
             .outputs = {tensor_spec("out", "The program's result; absent unless it has one.", kImage)},
             .attrs = {attr_spec("program", KERNELS_ATTR_STRING, nullptr,
                                 "Such as: out = relu(x0 + x1); sum0 = out")},
             .infer = infer_elementwise,
             .pass = true,
             .accuracy = KERNELS_ACCURACY_FUNCTION,
             .axes = elementwise_axis_rules,
             .graph = {.is_program = true}};
  add_operands(general, "x", kMostProgramOperands, "An operand, of rank 0 to 16.");
  add_sums(general);
  for (const KernelsTensorSpec& operand : general.inputs)
    general.rules.push_back(alias_rule("out", operand.name));
  add_op(table, std::move(general));

  const auto image = [](const char* name) { return tensor_spec(name, "[N, C, spatial...]", kImage); };
  add_fixed_pass(table, [](const Call&) -> std::string { return "x + channel(bias)"; },
                 {.name = "bias_add",
                  .doc = "Adds one value to each channel.",
                  .inputs = {image("x"), tensor_spec("bias", "One value per channel of the output.")},
                  .outputs = {image("out")}});
  add_fixed_pass(table, [](const Call&) -> std::string { return "sum0 = out_grad"; },
                 {.name = "bias_grad",
                  .doc = "Sums each channel over batch and space.",
                  .inputs = {image("out_grad")},
                  .outputs = {tensor_spec("bias_grad", "One sum per channel.")},
                  .meanings = {{"bias_grad", KERNELS_ROLE_SUM}}});
  add_fixed_pass(table, [](const Call& call) { return activated(call, "x"); },
                 {.name = "activation",
                  .doc = "Applies an activation function to each element.",
                  .inputs = {image("x")},
                  .outputs = {image("out")},
                  .attrs = activation_attr_specs()});
}

}  // namespace kernels::ops
