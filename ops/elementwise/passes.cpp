// The pass `elementwise`, and the four older passes, each of which is one fixed program on images.
#include <kernels/passes.hpp>

#include "ops/elementwise/elementwise.hpp"
#include "ops/window.hpp"

namespace kernels::ops {
namespace {

constexpr size_t kMostOperands = 12;

// The shape that all inputs are broadcast to, but for those that the program reads by channel alone.
Shape broadcast_shape(const Call& call, const Program& program) {
  const uint32_t skipped =
      program.inputs(KERNELS_INSTRUCTION_CHANNEL) & ~program.inputs(KERNELS_INSTRUCTION_INPUT);
  Shape shape;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i] || (skipped >> i & 1U) != 0) continue;
    const Shape& own = call.input(i).shape;
    const Shape before = shape;
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    for (size_t axis = 0; axis < own.size(); ++axis) {
      int64_t& extent = shape[shape.size() - own.size() + axis];
      if (extent == 1) extent = own[axis];
      if (own[axis] != 1 && own[axis] != extent)
        refuse(call.describe_input(i), " cannot be broadcast with ", before);
    }
  }
  checked_product(shape);
  return shape;
}

Results infer_elementwise(Call& call) {
  Program& program = call.programs.main = parse_program(call, call.attr("program").text, {"program"});
  if (program.empty()) refuse("program: it assigns neither out nor a sum");
  const Shape shape = broadcast_shape(call, program);
  fit_program(call, program, shape);
  return concat({{shape, DType::any, program.result < 0 ? "a statement for it in the program" : nullptr}},
                sum_results(call, shape));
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
             .axes = elementwise_axis_rules};
  add_operands(general, 'x', kMostOperands, "An operand, of rank 0 to 16.");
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
  add_fixed_pass(table, [](const Call&) -> std::string { return "a + b"; },
                 {.name = "add",
                  .doc = "Adds two images.",
                  .inputs = {image("a"), image("b")},
                  .outputs = {image("out")},
                  .meanings = {{"a", KERNELS_ROLE_DATA}, {"b", KERNELS_ROLE_DATA}}});
  add_fixed_pass(table, [](const Call& call) { return activated(call, "x"); },
                 {.name = "activation",
                  .doc = "Applies an activation function to each element.",
                  .inputs = {image("x")},
                  .outputs = {image("out")},
                  .attrs = activation_attr_specs()});
}

}  // namespace kernels::ops
