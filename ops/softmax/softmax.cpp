// softmax, its gradient, and the pass of each.
#include <algorithm>

#include "ops/axes.hpp"

namespace kernels::ops {
namespace {

Results infer_softmax(Call& call) {
  if (call.op->pass && call.input(0).rank() == 0) refuse(call.describe_input(0), " must have an axis");
  read_axis(call, "axis");
  return same_shapes(call);
}

// In the order of its strides, a dense tensor is row-major, which every kernel takes as it is.
void lower_to_pass(const char* pass, const Call& call, Lowering& lowering) {
  const std::vector<size_t> order = call.input(0).axes_by_stride();
  const auto arranged = [&](const std::vector<MaybeValue>& tensors) {
    std::vector<MaybeValue> views;
    views.reserve(tensors.size());
    for (const MaybeValue& tensor : tensors)
      views.push_back(order.empty() ? tensor->reshaped({1}) : tensor->permuted(order));
    return views;
  };
  const auto axis = std::ranges::find(order, static_cast<size_t>(call.attr("axis").integer)) - order.begin();
  lowering.emit(pass, arranged(call.inputs), arranged(call.outputs), {{"axis", axis}});
}

void softmax_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  for (size_t axis = 0; axis < rules.size(); ++axis)
    axis == static_cast<size_t>(call.attr("axis").integer) ? follow(rules[axis], 0, axis)
                                                           : align(rules[axis], axis);
}

// Adds an op, and the pass that has the same tensors.
void add_with_pass(OpTable& table, const char* pass_name, plugin::Direction direction, Op op) {
  op.attrs = {attr_spec("axis", KERNELS_ATTR_INT, "-1", "The axis along which the results sum to 1.")};
  op.infer = infer_softmax;
  op.rules = {alias_rule(op.outputs[0].name, op.inputs.back().name)};
  op.accuracy = KERNELS_ACCURACY_FUNCTION;
  op.axes = softmax_axis_rules;
  Op pass = op;
  pass.name = pass_name;
  pass.gradient.clear();
  pass.pass = true;
  pass.direction = direction;
  op.lower = [=](const Call& call, Lowering& lowering) { lower_to_pass(pass_name, call, lowering); };
  op.needs = {{pass_name}};
  add_op(table, std::move(op));
  add_op(table, std::move(pass));
}

}  // namespace

void add_softmax_ops(OpTable& table) {
  add_with_pass(table, "softmax_forward", plugin::Direction::forward,
                {.name = "softmax",
                 .doc = "exp(x), divided by its sum along an axis.",
                 .inputs = {tensor_spec("x", "Of rank 0 to 16.")},
                 .outputs = {tensor_spec("out", "Shaped like x.")},
                 .gradient = "softmax_grad"});
  add_with_pass(table, "softmax_backward", plugin::Direction::backward,
                {.name = "softmax_grad",
                 .doc = "The gradient of softmax.",
                 .inputs = {tensor_spec("out", "That of the forward call."),
                            tensor_spec("out_grad", "The gradient of out.")},
                 .outputs = {tensor_spec("x_grad", "The gradient of x.")}});
}

}  // namespace kernels::ops
