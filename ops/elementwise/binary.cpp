// The elementwise ops of two inputs, which are broadcast together. The gradient of a broadcast input is
// summed.
#include <algorithm>

#include "ops/axes.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

// The second input of a call, or its gradient, as it is broadcast with the first.
using SecondView = Value (*)(const Call&, const Value&);

Value as_given(const Call& /*call*/, const Value& second) { return second; }

struct BinaryOp {
  const char* name;
  const char* doc;
  const char* program;
  std::array<const char*, 2> gradients;
  const char* saved;  // what the gradient reads beside out_grad
  const char* second = "y";
  const char* second_grad = "y_grad";
  AttrSpecs attrs = {};
  SecondView view = as_given;
};

Value prelu_slopes(const Call& call, const Value& alpha) {
  const std::string& mode = call.attr("mode").text;
  const Shape x = call.as_written(call.op->inputs[0], call.input(0).shape);
  const auto expect = [&](bool fits, const std::string& what) {
    if (!fits)
      refuse("alpha ", alpha.shape, " must have ", what, " for ", call.describe_input(0), " with mode ",
             quote(mode));
  };
  if (mode == "all") {
    expect(alpha.count() == 1, "one element");
    return *alpha.reshaped({});
  }
  if (x.size() < 2)
    refuse("mode ", quote(mode), " needs a rank of 2 or more, but got ", call.describe_input(0));
  Shape shape(x.size(), 1);
  if (mode == "channel") {
    shape[1] = call.input(0).shape[1];
    expect(alpha.shape == Shape{shape[1]}, cat("shape ", Shape{shape[1]}));
    return *alpha.reshaped(shape);
  }
  std::copy(x.begin() + 1, x.end(), shape.begin() + 1);
  expect(alpha.shape == shape || alpha.shape == Shape(x.begin() + 1, x.end()), cat("shape ", shape));
  return call.channels_last ? alpha.reshaped(shape)->channels_to_front() : *alpha.reshaped(shape);
}

std::vector<BinaryOp> binary_ops() {
  // Where the inputs are equal, each gets half of the gradient.
  constexpr const char* kIfXIsLarger = "select(x - y, out_grad, select(y - x, 0, out_grad * 0.5))";
  constexpr const char* kIfYIsLarger = "select(y - x, out_grad, select(x - y, 0, out_grad * 0.5))";
  return {
      {"add", "x + y.", "x + y", {"out_grad", "out_grad"}, ""},
      {"subtract", "x - y.", "x - y", {"out_grad", "-out_grad"}, ""},
      {"multiply", "x * y.", "x * y", {"out_grad * y", "out_grad * x"}, "x y"},
      {"divide", "x / y.", "x / y", {"out_grad / y", "-out_grad * out / y"}, "y out"},
      {"maximum", "The larger of x and y.", "maximum(x, y)", {kIfXIsLarger, kIfYIsLarger}, "x y"},
      {"minimum", "The smaller of x and y.", "minimum(x, y)", {kIfYIsLarger, kIfXIsLarger}, "x y"},
      {"prelu",
       "x, times a learned alpha below zero.",
       "leaky_relu(x, alpha)",
       {"select(x, out_grad, out_grad * alpha)", "select(x, 0, out_grad * x)"},
       "x alpha",
       "alpha",
       "alpha_grad",
       {kAnyRankFormat, attr_spec("mode", KERNELS_ATTR_STRING, "channel", "Which elements share a slope.",
                                  "all|channel|element")},
       prelu_slopes},
  };
}

// The call as its programs see it.
Call with_view(const Call& call, SecondView view) {
  Call seen = call;
  seen.inputs[1] = view(call, call.input(1));
  return seen;
}

// Before it was an op, `add` was a pass for two images of one shape, and plugins have kernels for that.
const char* broadcasting_add(const Call& call) {
  const Value& x = call.input(0);
  const bool has_images = x.shape == call.input(1).shape && (x.rank() == 4 || x.rank() == 5);
  return has_images ? nullptr : "sums of anything but two images of one shape";
}

void add_forward(OpTable& table, const BinaryOp& row) {
  const bool is_add = row.name == std::string_view("add");
  const uint32_t second_flags = row.view == as_given ? kImage : 0;
  Op op{.name = row.name,
        .doc = row.doc,
        .inputs = {tensor_spec("x", "Of rank 0 to 16.", kImage),
                   tensor_spec(row.second, "Is broadcast with x.", second_flags)},
        .outputs = {tensor_spec("out", "Has the shape that both are broadcast to.", kImage)},
        .attrs = row.attrs,
        .needs = {{"elementwise"}},
        .gradient = cat(row.name, "_grad"),
        .rules = {alias_rule("out", "x")},
        .accuracy = KERNELS_ACCURACY_FUNCTION,
        .meanings = {{row.second, KERNELS_ROLE_DATA}},
        .feature = is_add ? broadcasting_add : nullptr,
        .graph = {.is_program = row.view == as_given}};
  op.infer = [text = row.program, view = row.view](Call& call) {
    const Call seen = with_view(call, view);
    const Shape shape = broadcast_shape(seen, 3);
    call.programs.main = parse_program(seen, text, {"its program"});
    fit_program(seen, call.programs.main, shape);
    return Results{broadcast_result(seen, shape)};
  };
  op.lower = [view = row.view](const Call& call, Lowering& lowering) {
    lower_to_program(with_view(call, view), lowering);
  };
  op.axes = [view = row.view](const Call& given, const Call& call, size_t output, AxisRules& rules) {
    (view == as_given ? elementwise_axis_rules : align_all_axes)(given, call, output, rules);
  };
  if (!is_add && row.view == as_given) op.rules.push_back(alias_rule("out", "y"));
  add_op(table, std::move(op));
}

void add_gradient(OpTable& table, const BinaryOp& row) {
  const Names saved = split(row.saved, " ");
  const auto input = [&](const char* name, uint32_t flags) {
    const bool is_read = std::ranges::count(saved, name) > 0;
    return tensor_spec(name, "That of the forward call.", flags | (is_read ? 0 : kShapeOnly));
  };
  const uint32_t second_flags = row.view == as_given ? kImage : 0;
  Op op{.name = cat(row.name, "_grad"),
        .doc = cat("The gradients of ", row.name, "."),
        .inputs = {input("x", kImage), input(row.second, second_flags)},
        .outputs = {tensor_spec("x_grad", "The gradient of x.", kImage),
                    tensor_spec(row.second_grad, "The gradient of the second input.", second_flags, 1)},
        .attrs = row.attrs,
        .needs = {{"elementwise", "reduce_program"}},
        .accuracy = KERNELS_ACCURACY_FUNCTION,
        .meanings = {{row.second, KERNELS_ROLE_DATA}, {row.second_grad, KERNELS_ROLE_DATA}}};
  if (std::ranges::count(saved, "out") > 0) op.inputs.push_back(input("out", kImage));
  op.inputs.push_back(tensor_spec("out_grad", "The gradient of out.", kImage));
  op.infer = [view = row.view](Call& call) {
    std::vector<Shape> shapes{call.input(0).shape, call.input(1).shape};
    shapes.resize(call.inputs.size(), broadcast_shape(with_view(call, view), 3));
    expect_shapes(call, shapes);
    return Results{{shapes[0]}, {shapes[1]}};
  };
  op.lower = [texts = row.gradients, view = row.view](const Call& call, Lowering& lowering) {
    const Call seen = with_view(call, view);
    const Value& out_grad = *seen.inputs.back();
    for (const size_t i : {0, 1}) {
      if (!call.outputs[i]) continue;
      Program program = parse_program(seen, texts[i], {"its program"});
      fit_program(seen, program, out_grad.shape);
      emit_summed_program(program, seen, out_grad, i == 0 ? call.output(0) : view(call, call.output(1)),
                          lowering);
    }
  };
  add_op(table, std::move(op));
}

}  // namespace

void add_binary_ops(OpTable& table) {
  for (const BinaryOp& row : binary_ops()) {
    add_forward(table, row);
    add_gradient(table, row);
  }
}

}  // namespace kernels::ops
