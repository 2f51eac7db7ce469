// The functions that programs may call, and the elementwise ops. docs/adding-an-op.md shows how to add to
// both.
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

constexpr Function kFunctions[] = {
    {"add", 2},        {"subtract", 2}, {"multiply", 2},  {"divide", 2}, {"negate", 1},  {"maximum", 2},
    {"minimum", 2},    {"select", 3},   {"relu", 1},      {"relu6", 1},  {"sigmoid", 1}, {"tanh", 1},
    {"leaky_relu", 2}, {"swish", 1},    {"hardswish", 1}, {"gelu", 1},   {"abs", 1},
};

// An op of the input x, and its gradient op.
struct UnaryOp {
  const char* name;
  const char* doc;
  const char* program;
  const char* saved;  // what the gradient reads beside out_grad: "x" or "out"
  const char* gradient;
  AttrSpecs attrs = {};  // floats, which both programs may read
};

std::vector<UnaryOp> unary_ops() {
  return {
      {"abs", "|x|.", "abs(x)", "x", "out_grad * select(x, 1, select(-x, -1, 0))"},
      {"sigmoid", "1 / (1 + exp(-x)).", "sigmoid(x)", "out", "out_grad * out * (1 - out)"},
  };
}

// Completes an op whose tensors all have one shape. Its output may be the memory of any input.
void add_program_op(OpTable& table, const char* text, Op op) {
  op.infer = [=](Call& call) {
    const Shape& shape = call.input(0).shape;
    expect_shapes(call, std::vector(call.inputs.size(), shape));
    call.programs.main = parse_program(call, text, {"its program"});
    fit_program(call, call.programs.main, shape);
    return Results{{shape}};
  };
  op.lower = lower_to_program;
  op.needs = {{"elementwise"}};
  op.accuracy = KERNELS_ACCURACY_FUNCTION;
  op.axes = elementwise_axis_rules;
  for (const KernelsTensorSpec& input : op.inputs)
    op.rules.push_back(alias_rule(op.outputs[0].name, input.name));
  add_op(table, std::move(op));
}

}  // namespace

std::span<const Function> elementwise_functions() { return kFunctions; }

void add_elementwise_ops(OpTable& table) {
  for (const UnaryOp& row : unary_ops()) {
    const std::string gradient = cat(row.name, "_grad");
    add_program_op(table, row.program,
                   {.name = row.name,
                    .doc = row.doc,
                    .inputs = {tensor_spec("x", "Of rank 0 to 16.", kImage)},
                    .outputs = {tensor_spec("out", "Shaped like x.", kImage)},
                    .attrs = row.attrs,
                    .gradient = gradient});
    add_program_op(table, row.gradient,
                   {.name = gradient,
                    .doc = cat("The gradient of ", row.name, "."),
                    .inputs = {tensor_spec(row.saved, "That of the forward call.", kImage),
                               tensor_spec("out_grad", "The gradient of out.", kImage)},
                    .outputs = {tensor_spec("x_grad", "The gradient of x.", kImage)},
                    .attrs = row.attrs});
  }
}

}  // namespace kernels::ops
