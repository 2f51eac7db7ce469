// The passes that convolution ops are lowered to.
#include <kernels/passes.hpp>

#include "ops/conv/convolution.hpp"

namespace kernels::ops {
namespace {

using plugin::Direction;

constexpr auto kInput = tensor_spec("input", "[N, in_channels, input_size...]", kImage);
constexpr auto kOut = tensor_spec("out", "[N, out_channels, output_size...]", kImage);
constexpr auto kWeights =
    tensor_spec("filter", "[out_channels, in_channels / groups, kernel_size...]", kFilter);
constexpr auto kBias = tensor_spec("bias", "One value per channel of the output.");
constexpr auto kOutGrad = tensor_spec("out_grad", kOut.doc, kImage);
constexpr auto kInputGrad = tensor_spec("input_grad", kInput.doc, kImage);
constexpr auto kFilterGrad = tensor_spec("filter_grad", kWeights.doc, kFilter, 1);
constexpr auto kBiasGrad = tensor_spec("bias_grad", "One sum per channel.");

ConvolutionShapes read_shapes(Call& call) {
  const Value& first = image_input(call, 0);
  const Axes axes = read_geometry(call, first.rank() - 2, 1, -kLargestSize);
  if (!counts_match(axes)) refuse("output_size does not follow from input_size and the window");
  const int64_t groups = call.attr("groups").integer;
  const int64_t in = call.attr("in_channels").integer;
  const int64_t out = call.attr("out_channels").integer;
  if (groups < 1 || in < 0 || out < 0 || in % groups != 0 || out % groups != 0) {
    refuse("groups=", groups, " must divide in_channels=", in, " and out_channels=", out);
  }
  return {image_shape(first.shape[0], in, column(axes, &Axis::in)),
          image_shape(out, in / groups, column(axes, &Axis::kernel)),
          image_shape(first.shape[0], out, column(axes, &Axis::out))};
}

// Completes a pass that has a convolution's geometry. The letters are those of ConvolutionShapes.
void add_pass(OpTable& table, Direction direction, const char* inputs, const char* outputs, Op op) {
  op.direction = direction;
  const AttrSpecs shared =
      concat(geometry_attr_specs(),
             {attr_spec("groups", KERNELS_ATTR_INT, "1", "The number of channel groups."),
              attr_spec("in_channels", KERNELS_ATTR_INT, nullptr, "The channels of the forward input."),
              attr_spec("out_channels", KERNELS_ATTR_INT, nullptr, "The channels of the forward output.")});
  op.attrs = concat(shared, op.attrs);
  op.infer = [=](Call& call) { return read_shapes(call).match(call, inputs, outputs); };
  op.pass = true;
  add_op(table, std::move(op));
}

void lower_with_bias(const char* pass, const Call& call, Lowering& lowering) {
  lowering.emit(pass, {call.inputs[0], call.inputs[1]}, call.outputs, call.attrs);
  lowering.emit("bias_add", {call.outputs[0], call.inputs[2]}, call.outputs, {});
}

// The output may be the residual's memory, so the convolution waits in the workspace.
void lower_add_act(const ApplyPasses& passes, const Call& call, Lowering& lowering) {
  const auto own = call.attrs.end() - std::ssize(activation_attr_specs());
  const MaybeValue& residual = call.inputs[3];
  const Value& out = call.output(0);
  const Value sums = residual ? lowering.temporary(out, call.dtype) : out;
  emit_convolution(passes, call, sums, {call.attrs.begin(), own}, lowering);
  if (residual) lowering.emit("add", {residual, sums}, {out}, {});
  if (call.attr("activation").text != "identity")
    lowering.emit("activation", {out}, {out}, {own, call.attrs.end()});
}

void add_fused_pass(OpTable& table, Direction direction, const ApplyPasses& passes) {
  const bool forward = direction == Direction::forward;
  const KernelsTensorSpec out = forward ? kOut : kInputGrad;
  add_pass(table, direction, forward ? "xwby" : "ywax", forward ? "y" : "x",
           {.name = passes.fused,
            .doc = cat(passes.plain, ", bias_add, add and activation, fused."),
            .inputs = {forward ? kInput : kOutGrad, kWeights, tensor_spec(kBias.name, kBias.doc, kOptional),
                       tensor_spec("residual", out.doc, kImage | kOptional)},
            .outputs = {out},
            .attrs = activation_attr_specs(),
            .lower = std::bind_front(lower_add_act, passes),
            .needs = {{passes.plain}, {passes.with_bias}},
            .may_use = {"add", "activation"},
            .main_parts = {passes.plain, passes.with_bias},
            .rules = {alias_rule(out.name, "residual")}});
}

// `gradient` is the input that the first output and the bias's gradient are computed from.
void lower_backward(const char* pass, size_t gradient, const Call& call, Lowering& lowering) {
  lowering.emit(pass, {call.inputs[gradient], call.inputs[1]}, {call.outputs[0]}, call.attrs);
  lowering.emit("conv_filter_grad", {call.inputs[0], call.inputs[2]}, {call.outputs[1]}, call.attrs);
  lowering.emit("bias_grad", {call.inputs[gradient]}, {call.outputs[2]}, {});
}

void add_elementwise_passes(OpTable& table) {
  const auto image = [](const char* name) { return tensor_spec(name, "[N, C, spatial...]", kImage); };
  add_op(table, {.name = "bias_add",
                 .doc = "Adds one value to each channel.",
                 .inputs = {image("x"), kBias},
                 .outputs = {image("out")},
                 .infer =
                     [](Call& call) {
                       const Shape& shape = image_input(call, 0).shape;
                       expect_shapes(call, {shape, {shape[1]}});
                       return Results{{shape}};
                     },
                 .pass = true,
                 .rules = {alias_rule("out", "x")}});
  add_op(table, {.name = "bias_grad",
                 .doc = "Sums each channel over batch and space.",
                 .inputs = {image("out_grad")},
                 .outputs = {kBiasGrad},
                 .infer = [](Call& call) { return Results{{Shape{image_input(call, 0).shape[1]}}}; },
                 .pass = true});
  add_op(table, {.name = "add",
                 .doc = "Adds two images.",
                 .inputs = {image("a"), image("b")},
                 .outputs = {image("out")},
                 .infer =
                     [](Call& call) {
                       const Shape& shape = image_input(call, 0).shape;
                       expect_shapes(call, {shape, shape});
                       return Results{{shape}};
                     },
                 .pass = true,
                 .rules = {alias_rule("out", "a")}});
  add_op(table, {.name = "activation",
                 .doc = "Applies an activation function to each element.",
                 .inputs = {image("x")},
                 .outputs = {image("out")},
                 .attrs = activation_attr_specs(),
                 .infer = [](Call& call) { return Results{{image_input(call, 0).shape}}; },
                 .pass = true,
                 .rules = {alias_rule("out", "x")}});
}

}  // namespace

Results ConvolutionShapes::match(const Call& call, std::string_view inputs, std::string_view outputs) const {
  const auto shape = [&](char letter) {
    if (letter == 'a' || letter == 'b') return Shape{(letter == 'a' ? x : y)[1]};
    return letter == 'x' ? x : letter == 'w' ? w : y;
  };
  std::vector<Shape> expected;
  for (const char letter : inputs) expected.push_back(shape(letter));
  expect_shapes(call, expected);
  Results results;
  for (const char letter : outputs) results.push_back({shape(letter)});
  return results;
}

void emit_convolution(const ApplyPasses& passes, const Call& call, const Value& out, const Attrs& attrs,
                      Lowering& lowering) {
  const auto with_bias = [&](const Value& bias) {
    lowering.emit(passes.with_bias, {call.inputs[0], call.inputs[1], bias}, {out}, attrs);
  };
  if (call.inputs[2]) return with_bias(call.input(2));
  const auto with_zero_bias = [&] {
    const Value bias = lowering.temporary({call.dtype, {out.shape[1]}, {1}}, call.dtype);
    lowering.fill_zero(bias);
    with_bias(bias);
  };
  lowering.either([&] { lowering.emit(passes.plain, {call.inputs[0], call.inputs[1]}, {out}, attrs); },
                  with_zero_bias);
}

AttrSpecs activation_attr_specs() {
  // Never destroyed, like the schemas that point to it.
  static const auto* const choices =
      new std::string(join({plugin::kActivationNames.begin(), plugin::kActivationNames.end()}, "|"));
  return {attr_spec("activation", KERNELS_ATTR_STRING, "relu", "The activation function.", choices->c_str()),
          attr_spec("fuse_alpha", KERNELS_ATTR_FLOAT, "0", "The slope of leaky_relu below zero.")};
}

void add_convolution_passes(OpTable& table) {
  add_pass(table, Direction::forward, "xw", "y",
           {.name = "conv_forward",
            .doc = "Convolution without bias.",
            .inputs = {kInput, kWeights},
            .outputs = {kOut}});
  add_pass(table, Direction::input_grad, "yw", "x",
           {.name = "conv_input_grad",
            .doc = "The adjoint of conv_forward in its input: a transposed convolution.",
            .inputs = {kOutGrad, kWeights},
            .outputs = {kInputGrad}});
  add_pass(table, Direction::filter_grad, "xy", "w",
           {.name = "conv_filter_grad",
            .doc = "The adjoint of conv_forward in its filter.",
            .inputs = {kInput, kOutGrad},
            .outputs = {kFilterGrad}});
  add_pass(table, Direction::forward, "xwb", "y",
           {.name = "conv_forward_bias",
            .doc = "conv_forward and bias_add, fused.",
            .inputs = {kInput, kWeights, kBias},
            .outputs = {kOut},
            .lower = std::bind_front(lower_with_bias, "conv_forward"),
            .needs = {{"conv_forward", "bias_add"}},
            .main_parts = {"conv_forward"}});
  add_pass(table, Direction::input_grad, "ywa", "x",
           {.name = "conv_input_grad_bias",
            .doc = "conv_input_grad and bias_add, fused.",
            .inputs = {kOutGrad, kWeights, kBias},
            .outputs = {kInputGrad},
            .lower = std::bind_front(lower_with_bias, "conv_input_grad"),
            .needs = {{"conv_input_grad", "bias_add"}},
            .main_parts = {"conv_input_grad"}});
  add_pass(table, Direction::backward, "xwy", "xwb",
           {.name = "conv_backward",
            .doc = "conv_input_grad, conv_filter_grad and the bias_grad of out_grad, fused.",
            .inputs = {kInput, kWeights, kOutGrad},
            .outputs = {kInputGrad, kFilterGrad, kBiasGrad},
            .lower = std::bind_front(lower_backward, "conv_input_grad", 2),
            .needs = {{"conv_input_grad", "conv_filter_grad"}},
            .may_use = {"bias_grad"},
            .main_parts = {"conv_input_grad", "conv_filter_grad"}});
  add_pass(table, Direction::transpose_backward, "xwy", "ywa",
           {.name = "conv_transpose_backward",
            .doc = "conv_forward, conv_filter_grad and the bias_grad of input, fused.",
            .inputs = {kInput, kWeights, kOutGrad},
            .outputs = {kOut, kFilterGrad, kBiasGrad},
            .lower = std::bind_front(lower_backward, "conv_forward", 0),
            .needs = {{"conv_forward", "conv_filter_grad"}},
            .may_use = {"bias_grad"},
            .main_parts = {"conv_forward", "conv_filter_grad"}});
  add_fused_pass(table, Direction::forward, kForwardPasses);
  add_fused_pass(table, Direction::input_grad, kAdjointPasses);
  add_elementwise_passes(table);
}

}  // namespace kernels::ops
