// layer_norm. To the passes of the norms, x is a matrix whose rows are samples of one group of channels.
#include "ops/axes.hpp"
#include "ops/norm/normalization.hpp"
#include "ops/reshaper.hpp"

namespace kernels::ops {
namespace {

// The two halves of x's shape.
struct Rows {
  Shape leading;
  Shape normalized;

  explicit Rows(const Call& call) {
    const Shape& shape = call.input(0).shape;
    const auto middle = shape.begin() + call.attr("begin_norm_axis").integer;
    leading.assign(shape.begin(), middle);
    normalized.assign(middle, shape.end());
  }
  Shape matrix() const { return {checked_product(leading), checked_product(normalized)}; }
  Shape parameters() const { return {checked_product(normalized)}; }
  Shape statistics() const { return {checked_product(leading), 1}; }
};

// Checks what the op and its gradient share: x, scale, bias and the attributes.
Rows read_rows(Call& call) {
  if (call.input(0).rank() == 0) refuse(call.describe_input(0), " has no axis to normalise");
  check_epsilon(call);
  read_axis(call, "begin_norm_axis");
  Rows rows(call);
  for (const size_t i : {1, 2}) {
    if (!call.inputs[i]) continue;
    if (call.input(i).shape != rows.normalized && call.input(i).shape != rows.parameters()) {
      refuse_shape(call, i, call.input(i).rank() == 1 ? rows.parameters() : rows.normalized,
                   cat(call.describe_input(i), " must have shape ", rows.normalized, " for ",
                       call.describe_input(0), " with begin_norm_axis=", rows.leading.size()));
    }
    check_statistics_dtype(call, i);
  }
  return rows;
}

Results infer_layer_norm(Call& call) {
  const Result statistics{
      .shape = read_rows(call).leading, .dtype = statistics_dtype(call), .is_row_major = true};
  return {Result::row_major(call.input(0).shape), statistics, statistics};
}

Results infer_layer_norm_grad(Call& call) {
  const Rows rows = read_rows(call);
  const Shape& x = call.input(0).shape;
  const auto parameter = [&](size_t i) { return call.inputs[i] ? call.input(i).shape : rows.parameters(); };
  expect_shapes(call, {x, parameter(1), parameter(2), rows.leading, rows.leading, x});
  for (const size_t i : {3, 4}) check_statistics_dtype(call, i);
  const auto gradient = [&](size_t i) {
    return Result{.shape = parameter(i), .dtype = parameter_gradient_dtype(call, i), .is_row_major = true};
  };
  return {Result::row_major(x), gradient(1), gradient(2)};
}

// Emits a pass on the call's tensors, under these shapes.
void emit_reshaped(const char* pass, const Call& call, const std::vector<Shape>& input_shapes,
                   const std::vector<Shape>& output_shapes, Lowering& lowering) {
  Reshaper reshaper(lowering);
  std::vector<MaybeValue> inputs, outputs;
  for (size_t i = 0; i < input_shapes.size(); ++i) {
    MaybeValue input = call.inputs[i];
    if (input && (call.op->inputs[i].flags & kShapeOnly) != 0) input->strides = dense_strides(input->shape);
    inputs.push_back(reshaper.input(input, input_shapes[i]));
  }
  for (size_t i = 0; i < output_shapes.size(); ++i)
    outputs.push_back(reshaper.output(call.outputs[i], output_shapes[i]));
  lowering.emit(pass, inputs, outputs, {{"groups", 1}, call.attr("epsilon")});
  reshaper.finish();
}

void lower_layer_norm(const Call& call, Lowering& lowering) {
  const Rows rows(call);
  emit_reshaped("normalize", call, {rows.matrix(), rows.parameters(), rows.parameters()},
                {rows.matrix(), rows.statistics(), rows.statistics()}, lowering);
}

void lower_layer_norm_grad(const Call& call, Lowering& lowering) {
  const Rows rows(call);
  const std::vector<Shape> gradients{rows.matrix(), rows.parameters(), rows.parameters()};
  emit_reshaped("normalize_grad", call,
                concat(gradients, {rows.statistics(), rows.statistics(), rows.matrix()}), gradients,
                lowering);
}

void layer_norm_axis_rules(const Call& /*given*/, const Call& call, size_t output, AxisRules& rules) {
  for (size_t axis = 0; axis < rules.size(); ++axis)
    output == 0 && axis < Rows(call).leading.size() ? align(rules[axis], axis) : follow(rules[axis], 0, axis);
}

}  // namespace

void add_layer_norm_ops(OpTable& table) {
  const AttrSpecs attrs{kEpsilon, attr_spec("begin_norm_axis", KERNELS_ATTR_INT, "1",
                                            "This axis and all later ones are normalised together.")};
  const auto x = tensor_spec("x", "Of rank 1 to 16.");
  const auto scale = tensor_spec(
      "scale", "Has the normalised axes, or all their elements in one; absent means 1.", kOptional);
  const auto mean = tensor_spec("mean", "Has the axes before begin_norm_axis.");
  const auto variance = tensor_spec("variance", "Likewise; biased, and without epsilon.");
  const auto may_be_float32 = [](std::initializer_list<const char*> names) {
    std::vector<KernelsRule> rules;
    for (const char* name : names) rules.push_back(dtypes_rule(name, {DType::any, DType::float32}));
    return rules;
  };
  add_op(table, {.name = "layer_norm",
                 .doc = "Normalises the last axes at each position of the others.",
                 .inputs = {x, scale, tensor_spec("bias", "Likewise; absent means 0.", kOptional)},
                 .outputs = {tensor_spec("out", "Shaped like x."), mean, variance},
                 .attrs = attrs,
                 .infer = infer_layer_norm,
                 .lower = lower_layer_norm,
                 .needs = {{"normalize"}},
                 .may_use = {"strided_copy"},
                 .gradient = "layer_norm_grad",
                 .rules = may_be_float32({"scale", "bias", "mean", "variance"}),
                 .accuracy = KERNELS_ACCURACY_NORMALIZED,
                 .axes = layer_norm_axis_rules});
  add_op(table,
         {.name = "layer_norm_grad",
          .doc = "The gradients of layer_norm.",
          .inputs = {x, scale,
                     tensor_spec("bias", "Gives bias_grad its shape and dtype.", kOptional | kShapeOnly),
                     mean, variance, tensor_spec("out_grad", "The gradient of out.")},
          .outputs = {tensor_spec("x_grad", "The gradient of x."),
                      tensor_spec("scale_grad", "Shaped like scale."),
                      tensor_spec("bias_grad", "Shaped like bias.")},
          .attrs = attrs,
          .infer = infer_layer_norm_grad,
          .lower = lower_layer_norm_grad,
          .needs = {{"normalize_grad"}},
          .may_use = {"strided_copy"},
          .rules = may_be_float32({"scale", "bias", "mean", "variance", "scale_grad", "bias_grad"}),
          .accuracy = KERNELS_ACCURACY_NORMALIZED});
}

}  // namespace kernels::ops
