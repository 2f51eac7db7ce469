// The passes that convolution ops are lowered to.
#include <kernels/passes.hpp>

#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/meanings.hpp"

namespace kernels::ops {
namespace {

using plugin::Direction;

constexpr auto kBiasGrad = tensor_spec("bias_grad", "One sum per channel.");

// The letters are those of ConvolutionShapes.
[[gnu::cold]] void add_pass(OpTable& table, Direction direction, const char* inputs, const char* outputs,
                            Op op) {
  op.infer = [=](Call& call) {
    Results results = pass_shapes(call).match(call, inputs, outputs);
    if (call.has_attr("activation")) {
      const bool has_residual = input_with(call, KERNELS_ROLE_RESIDUAL) != nullptr;
      call.programs.main = parse_program(call, activated(call, has_residual ? "value + residual" : "value"),
                                         {.what = "its epilogue", .has_value = true});
      fit_program(call, call.programs.main, results[0].shape);
    }
    return results;
  };
  add_convolution_pass(table, direction, std::move(op));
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

[[gnu::cold]] void add_fused_pass(OpTable& table, Direction direction, const ApplyPasses& passes) {
  const bool forward = direction == Direction::forward;
  const KernelsTensorSpec out = forward ? kPassOut : kPassInputGrad;
  add_pass(table, direction, forward ? "xwby" : "ywax", forward ? "y" : "x",
           {.name = passes.fused,
            .doc = cat(passes.plain, ", bias_add, add and activation, fused."),
            .inputs = {forward ? kPassInput : kPassOutGrad, kPassFilter,
                       tensor_spec(kPassBias.name, kPassBias.doc, kOptional),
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

ConvolutionShapes pass_shapes(Call& call) {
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

void add_convolution_pass(OpTable& table, Direction direction, Op op) {
  op.direction = direction;
  const AttrSpecs shared =
      concat(geometry_attr_specs(),
             {attr_spec("groups", KERNELS_ATTR_INT, "1", "The number of channel groups."),
              attr_spec("in_channels", KERNELS_ATTR_INT, nullptr, "The channels of the forward input."),
              attr_spec("out_channels", KERNELS_ATTR_INT, nullptr, "The channels of the forward output.")});
  op.attrs = concat(shared, op.attrs);
  op.pass = true;
  op.accuracy = KERNELS_ACCURACY_SUMS;
  add_op(table, std::move(op));
}

void add_convolution_passes(OpTable& table) {
  add_pass(table, Direction::forward, "xw", "y",
           {.name = "conv_forward",
            .doc = "Convolution without bias.",
            .inputs = {kPassInput, kPassFilter},
            .outputs = {kPassOut}});
  add_pass(table, Direction::input_grad, "yw", "x",
           {.name = "conv_input_grad",
            .doc = "The adjoint of conv_forward in its input: a transposed convolution.",
            .inputs = {kPassOutGrad, kPassFilter},
            .outputs = {kPassInputGrad}});
  add_pass(table, Direction::filter_grad, "xy", "w",
           {.name = "conv_filter_grad",
            .doc = "The adjoint of conv_forward in its filter.",
            .inputs = {kPassInput, kPassOutGrad},
            .outputs = {kPassFilterGrad}});
  add_pass(table, Direction::forward, "xwb", "y",
           {.name = "conv_forward_bias",
            .doc = "conv_forward and bias_add, fused.",
            .inputs = {kPassInput, kPassFilter, kPassBias},
            .outputs = {kPassOut},
            .lower = std::bind_front(lower_with_bias, "conv_forward"),
            .needs = {{"conv_forward", "bias_add"}},
            .main_parts = {"conv_forward"}});
  add_pass(table, Direction::input_grad, "ywa", "x",
           {.name = "conv_input_grad_bias",
            .doc = "conv_input_grad and bias_add, fused.",
            .inputs = {kPassOutGrad, kPassFilter, kPassBias},
            .outputs = {kPassInputGrad},
            .lower = std::bind_front(lower_with_bias, "conv_input_grad"),
            .needs = {{"conv_input_grad", "bias_add"}},
            .main_parts = {"conv_input_grad"}});
  add_pass(table, Direction::backward, "xwy", "xwb",
           {.name = "conv_backward",
            .doc = "conv_input_grad, conv_filter_grad and the bias_grad of out_grad, fused.",
            .inputs = {kPassInput, kPassFilter, kPassOutGrad},
            .outputs = {kPassInputGrad, kPassFilterGrad, kBiasGrad},
            .lower = std::bind_front(lower_backward, "conv_input_grad", 2),
            .needs = {{"conv_input_grad", "conv_filter_grad"}},
            .may_use = {"bias_grad"},
            .main_parts = {"conv_input_grad", "conv_filter_grad"}});
  add_pass(table, Direction::transpose_backward, "xwy", "ywa",
           {.name = "conv_transpose_backward",
            .doc = "conv_forward, conv_filter_grad and the bias_grad of input, fused.",
            .inputs = {kPassInput, kPassFilter, kPassOutGrad},
            .outputs = {kPassOut, kPassFilterGrad, kBiasGrad},
            .lower = std::bind_front(lower_backward, "conv_forward", 0),
            .needs = {{"conv_forward", "conv_filter_grad"}},
            .may_use = {"bias_grad"},
            .main_parts = {"conv_forward", "conv_filter_grad"}});
  add_fused_pass(table, Direction::forward, kForwardPasses);
  add_fused_pass(table, Direction::input_grad, kAdjointPasses);
  add_program_passes(table);
}

}  // namespace kernels::ops
