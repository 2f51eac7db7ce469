// The convolution ops. A transposed convolution is the plain one with its two images exchanged.
#include "ops/conv/convolution.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/window_axes.hpp"

namespace kernels::ops {
namespace {

// The passes that play each part.
struct Orientation {
  ApplyPasses apply;
  const char* adjoint;
  const char* all_gradients;
  bool transposed;
};
constexpr Orientation kPlain{kForwardPasses, "conv_input_grad", "conv_backward", false};
constexpr Orientation kTransposed{kAdjointPasses, "conv_forward", "conv_transpose_backward", true};

struct Variant {
  const char* name;
  const char* doc;
  size_t spatial_rank;
  Orientation orientation;
  bool depthwise = false;
  bool grad_takes_bias = false;
  bool has_double_grad = false;
};

// Refuses the image, whose extent along `axis` would be right if it were `needed`.
[[noreturn]] void refuse_extent(const Call& call, size_t axis, int64_t needed, const std::string& message) {
  Shape expected = call.input(0).shape;
  expected[axis] = needed;
  refuse_shape(call, 0, expected, message);
}

[[noreturn]] void refuse_channels(const Call& call, int64_t needed, int64_t groups) {
  const Shape& shape = call.input(0).shape;
  const char* hint = "";
  if (shape.back() == needed && !call.channels_last) hint = " Is data_format=\"NHWC\" missing?";
  if (shape[2] == needed && call.channels_last) hint = " Should data_format be \"NCHW\"?";
  refuse_extent(call, 1, needed,
                cat(call.describe_input(1), " needs ", needed, " input channels with groups=", groups,
                    ", but ", call.describe_input(0), " has ", shape[1], ".", hint));
}

// Turns the axes of a transposed convolution's input into those of the convolution that it is the adjoint of.
void transpose_axes(Call& call, Axes& axes) {
  const size_t rank = axes.size();
  const bool sized = !call.attr("output_size").ints.empty();
  const Shape sizes = sized ? per_axis(call, "output_size", rank, 1) : Shape();
  Shape extra =
      call.attr("output_padding").ints.empty() ? Shape(rank) : per_axis(call, "output_padding", rank, 0);
  for (size_t i = 0; i < rank; ++i) {
    Axis& axis = axes[i];
    const int64_t full = checked_add(checked_multiply(axis.in - 1, axis.stride), axis.span());
    const int64_t least = full - checked_add(axis.pad_before, axis.pad_after);
    if (sized) {
      extra[i] = checked_add(sizes[i], -least);
      if (extra[i] < 0 || extra[i] >= axis.stride) {
        const int64_t missing = extra[i] / axis.stride - (extra[i] % axis.stride < 0 ? 1 : 0);
        refuse_extent(call, 2 + i, std::max<int64_t>(checked_add(axis.in, missing), 1),
                      cat("output_size ", sizes, ": on spatial axis ", i, " it must be at least ", least,
                          " and less than ", least, " plus the stride, ", axis.stride));
      }
    } else if (extra[i] >= std::max(axis.stride, axis.dilation)) {
      refuse("output_padding ", extra, " must be less than the stride or the dilation");
    }
    axis.out = axis.in;
    axis.in = checked_add(least, extra[i]);
    if (axis.in < 1) {
      refuse("the output would be empty: paddings leave spatial axis ", i, " an extent of ", axis.in);
    }
    // Extra positions must not make room for one more window.
    axis.pad_after -= std::max<int64_t>(extra[i] - (axis.stride - 1), 0);
  }
  call.set({"output_size", column(axes, &Axis::in)});
  call.set({"output_padding", extra});
}

ConvolutionShapes resolve(Call& call, const Variant& variant) {
  const Value& x = image_input(call, 0, variant.spatial_rank);
  const Value& filter = call.input(1);
  if (filter.rank() != x.rank()) refuse(call.describe_input(1), " must have rank ", x.rank());
  if (checked_product(filter.spatial()) == 0) refuse(call.describe_input(1), " has a kernel size of 0");

  const int64_t channels = x.shape[1];
  if (call.attr("groups").kind == kAutomatic) call.set({"groups", std::max<int64_t>(channels, 1)});
  const int64_t groups = call.attr("groups").integer;
  if (groups < 1) refuse("groups must be at least 1, not ", groups);
  const bool transposed = variant.orientation.transposed;
  const int64_t grouped = checked_multiply(filter.shape[1], groups);
  const int64_t needed = transposed ? filter.shape[0] : grouped;
  const int64_t produced = transposed ? grouped : filter.shape[0];
  // With no channels on either side, the depthwise filter [0, 1, k...] is as good as [0, 0, k...].
  if (needed != channels && (channels != 0 || produced != 0 || !variant.depthwise)) {
    refuse_channels(call, needed, groups);
  }
  if (filter.shape[0] % groups != 0) {
    refuse("groups=", groups, " must divide the first extent of ", call.describe_input(1));
  }

  Axes axes = padded_axes(call, x.spatial(), filter.spatial());
  if (transposed) {
    transpose_axes(call, axes);
  } else {
    count_windows(axes);
  }
  call.pass_attrs = concat(geometry_attrs(axes),
                           {{"groups", groups}, {"in_channels", grouped}, {"out_channels", filter.shape[0]}});
  return {x.shape, filter.shape,
          image_shape(x.shape[0], produced, column(axes, transposed ? &Axis::in : &Axis::out))};
}

// The linear maps of one call. Each does nothing for an unwanted output, and writes zeros for an absent
// factor.
class Maps {
 public:
  Maps(const Orientation& orientation, const Call& call, Lowering& lowering)
      : orientation_(orientation), attrs_(call.pass_attrs), lowering_(lowering) {}

  void apply(const MaybeValue& x, const MaybeValue& filter, const MaybeValue& out) const {
    emit(orientation_.apply.plain, x, filter, out);
  }
  void adjoint(const MaybeValue& out_grad, const MaybeValue& filter, const MaybeValue& x_grad) const {
    emit(orientation_.adjoint, out_grad, filter, x_grad);
  }
  void filter_grad(const MaybeValue& x, const MaybeValue& out_grad, const MaybeValue& out) const {
    emit("conv_filter_grad", orientation_.transposed ? out_grad : x, orientation_.transposed ? x : out_grad,
         out);
  }

 private:
  void emit(const char* pass, const MaybeValue& a, const MaybeValue& b, const MaybeValue& out) const {
    if (a && b) {
      lowering_.emit(pass, {a, b}, {out}, attrs_);
    } else {
      lowering_.fill_zero(out);
    }
  }

  const Orientation& orientation_;
  const Attrs& attrs_;
  Lowering& lowering_;
};

void lower_forward(const Orientation& orientation, const Call& call, Lowering& lowering) {
  emit_convolution(orientation.apply, call, call.output(0), call.pass_attrs, lowering);
}

void lower_fused(const Orientation& orientation, const Call& call, Lowering& lowering) {
  if (!call.inputs[3] && call.attr("activation").text == "identity")
    return lower_forward(orientation, call, lowering);
  lowering.emit(orientation.apply.fused, call.inputs, call.outputs,
                concat(call.pass_attrs, {call.attr("activation"), call.attr("fuse_alpha")}));
}

void lower_grad(const Orientation& orientation, const Call& call, Lowering& lowering) {
  const MaybeValue& x = call.inputs[0];
  const MaybeValue& filter = call.inputs[1];
  const MaybeValue& out_grad = call.inputs.back();
  if (std::count(call.outputs.begin(), call.outputs.end(), std::nullopt) < 2) {
    lowering.emit(orientation.all_gradients,
                  {orientation.transposed ? out_grad : x, filter, orientation.transposed ? x : out_grad},
                  call.outputs, call.pass_attrs);
    return;
  }
  const Maps maps(orientation, call, lowering);
  maps.adjoint(out_grad, filter, call.outputs[0]);
  maps.filter_grad(x, out_grad, call.outputs[1]);
  lowering.emit("bias_grad", {out_grad}, {call.outputs[2]}, {});
}

void lower_double_grad(const Orientation& orientation, const Call& call, Lowering& lowering) {
  const MaybeValue& x = call.inputs[0];
  const MaybeValue& filter = call.inputs[1];
  const MaybeValue& grad_out = call.inputs[2];
  const MaybeValue& u = call.inputs[3];
  const MaybeValue& v = call.inputs[4];
  const MaybeValue& sum = call.outputs[2];
  const Maps maps(orientation, call, lowering);
  maps.adjoint(grad_out, v, call.outputs[0]);
  maps.filter_grad(u, grad_out, call.outputs[1]);
  maps.apply(u ? u : x, u ? filter : v, sum);
  if (sum && u && v) {
    const Value term = lowering.temporary(*sum, call.dtype);
    maps.apply(x, v, term);
    lowering.emit("add", {sum, term}, {sum}, {});
  }
}

AttrSpecs attr_specs(const Variant& variant) {
  AttrSpecs specs = window_attr_specs();
  specs.push_back(attr_spec("groups", KERNELS_ATTR_INT, variant.depthwise ? "auto" : "1",
                            variant.depthwise
                                ? "The number of channel groups; by default one per input channel."
                                : "The number of channel groups."));
  if (!variant.orientation.transposed) return specs;
  return concat(
      specs,
      {attr_spec("output_padding", KERNELS_ATTR_INTS, "[]", "Added to the output's extents, at the end."),
       attr_spec("output_size", KERNELS_ATTR_INTS, "[]", "The output's extents; wins over output_padding.")});
}

void add_variant(OpTable& table, const Variant& variant) {
  const Orientation orientation = variant.orientation;
  const bool transposed = orientation.transposed;
  const std::string name = variant.name;
  const auto infer = [variant](const char* inputs, const char* outputs) {
    return [=](Call& call) { return resolve(call, variant).match(call, inputs, outputs); };
  };

  const auto add = [&](Op op) {
    const bool is_forward = op.outputs.size() == 1;
    op.accuracy = KERNELS_ACCURACY_SUMS;
    op.spatial_rank = variant.spatial_rank;
    op.axes = std::bind_front(window_axis_rules, transposed ? Placement::transposed : Placement::windows);
    op.graph.is_transposed = transposed;
    if (is_forward) op.graph.band = transposed ? transposed_band : window_band;
    if (op.name == name) offer_attachments(op);
    if (op.name == name + "_grad" && !transposed && !variant.grad_takes_bias) offer_gradient_attachments(op);
    add_op(table, std::move(op));
  };

  const auto x = tensor_spec(transposed ? "x" : "input", "[N, C, spatial...]", kImage);
  const auto filter = tensor_spec(
      "filter", transposed ? "[C, Co / groups, kernel...]" : "[Co, C / groups, kernel...]", kFilter);
  const auto bias = tensor_spec("bias", "[Co]", kOptional);
  const auto out_grad = tensor_spec("out_grad", "The gradient of out.", kImage);
  const auto x_grad =
      tensor_spec(transposed ? "x_grad" : "input_grad", "The gradient of the first input.", kImage);
  const auto filter_grad = tensor_spec("filter_grad", "The gradient of filter.", kFilter, 1);

  add({.name = name,
       .doc = variant.doc,
       .inputs = {x, filter, bias},
       .outputs = {tensor_spec("out", "[N, Co, spatial...]", kImage)},
       .attrs = attr_specs(variant),
       .infer = infer("xwb", "y"),
       .lower = std::bind_front(lower_forward, orientation),
       .needs = {{orientation.apply.plain}, {orientation.apply.with_bias}},
       .gradient = name + "_grad"});
  add({.name = name + "_grad",
       .doc = cat("The gradients of ", name, "."),
       .inputs = variant.grad_takes_bias ? TensorSpecs{x, filter, bias, out_grad}
                                         : TensorSpecs{x, filter, out_grad},
       .outputs = {x_grad, filter_grad,
                   tensor_spec("bias_grad", "[Co]", variant.grad_takes_bias ? 0 : kOptional)},
       .attrs = attr_specs(variant),
       .infer = infer(variant.grad_takes_bias ? "xwby" : "xwy", "xwb"),
       .lower = std::bind_front(lower_grad, orientation),
       .needs = {{orientation.all_gradients}},
       .gradient = variant.has_double_grad ? name + "_double_grad" : ""});
  if (!variant.depthwise) {
    add({.name = cat("fused_", name, "_add_act"),
         .doc = cat("activation(", name, " + bias + residual_data)."),
         .inputs = {tensor_spec("input", x.doc, kImage), filter, bias,
                    tensor_spec("residual_data", "Shaped like the output.", kImage | kOptional)},
         .outputs = {tensor_spec("output", "[N, Co, spatial...]", kImage)},
         .attrs = concat(attr_specs(variant), activation_attr_specs()),
         .infer = infer("xwby", "y"),
         .lower = std::bind_front(lower_fused, orientation),
         .needs = {{orientation.apply.fused}},
         .rules = {alias_rule("output", "residual_data")}});
  }
  if (!variant.has_double_grad) return;
  add({.name = name + "_double_grad",
       .doc = cat("The gradients of ", name, "_grad."),
       .inputs = {x, filter, tensor_spec("grad_out", "The out_grad of the first-order call.", kImage),
                  tensor_spec(transposed ? "grad_x_grad" : "grad_input_grad",
                              "The gradient of its first output; absent means zero.", kImage | kOptional),
                  tensor_spec("grad_filter_grad", "The gradient of its filter_grad; absent means zero.",
                              kFilter | kOptional)},
       .outputs = {x_grad, filter_grad, tensor_spec("grad_out_grad", "The gradient of grad_out.", kImage, 2)},
       .attrs = attr_specs(variant),
       .infer = infer("xwyxw", "xwy"),
       .lower = std::bind_front(lower_double_grad, orientation),
       .needs = {{"conv_forward", "conv_input_grad", "conv_filter_grad", "add"}},
       .meanings = {{"grad_out", KERNELS_ROLE_RESULT, "out_grad"}}});
}

}  // namespace

void add_convolution_ops(OpTable& table) {
  const std::initializer_list<Variant> variants = {
      {.name = "conv2d",
       .doc = "2-D convolution.",
       .spatial_rank = 2,
       .orientation = kPlain,
       .has_double_grad = true},
      {.name = "conv3d",
       .doc = "3-D convolution.",
       .spatial_rank = 3,
       .orientation = kPlain,
       .has_double_grad = true},
      {.name = "depthwise_conv2d",
       .doc = "2-D convolution with one group per input channel.",
       .spatial_rank = 2,
       .orientation = kPlain,
       .depthwise = true,
       .has_double_grad = true},
      {.name = "depthwise_conv2d_bias",
       .doc = "2-D depthwise convolution whose gradient includes the bias's.",
       .spatial_rank = 2,
       .orientation = kPlain,
       .depthwise = true,
       .grad_takes_bias = true},
      {.name = "depthwise_conv3d_bias",
       .doc = "3-D depthwise convolution whose gradient includes the bias's.",
       .spatial_rank = 3,
       .orientation = kPlain,
       .depthwise = true,
       .grad_takes_bias = true},
      {.name = "conv2d_transpose",
       .doc = "2-D transposed convolution.",
       .spatial_rank = 2,
       .orientation = kTransposed,
       .has_double_grad = true},
      {.name = "conv3d_transpose",
       .doc = "3-D transposed convolution.",
       .spatial_rank = 3,
       .orientation = kTransposed},
      {.name = "depthwise_conv2d_transpose",
       .doc = "2-D transposed convolution with one group per input channel.",
       .spatial_rank = 2,
       .orientation = kTransposed,
       .depthwise = true},
  };
  for (const Variant& variant : variants) add_variant(table, variant);
}

}  // namespace kernels::ops
