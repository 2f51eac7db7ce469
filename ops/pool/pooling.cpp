// The pooling ops: a kind of window (sliding, adaptive, fractional) and a reducer (max, average, Lp).
#include "ops/pool/pooling.hpp"

#include <algorithm>
#include <cmath>

#include "ops/window_axes.hpp"

namespace kernels::ops {
namespace {

using Resolve = PoolingShapes (*)(Call&, const Value& x);

PoolingShapes finish(Call& call, const Value& x, const char* window, const Axes& axes) {
  check_window(window, axes);
  call.pass_attrs = concat(geometry_attrs(axes), {{"window", window}});
  return {x.shape, image_shape(x.shape[0], x.shape[1], column(axes, &Axis::out))};
}

Axes axes_between(const Shape& extents, const Shape& counts) {
  Axes axes;
  for (size_t i = 0; i < extents.size(); ++i) axes.push_back({.in = extents[i], .out = counts[i]});
  return axes;
}

// Global and adaptive pooling, which become sliding windows where every extent divides evenly.
PoolingShapes resolve_adaptive(Call& call, const Value& x, const Shape& counts) {
  padded_axes(call, x.spatial(), Shape(counts.size(), 1));  // unused here, but a bad value is still an error
  Axes axes = axes_between(x.spatial(), counts);
  const bool even =
      std::all_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.in % axis.out == 0; });
  for (Axis& axis : axes) axis.kernel = axis.stride = even ? axis.in / axis.out : 1;
  for (Attr& attr : Attrs{{"kernel_size", even ? column(axes, &Axis::kernel) : counts},
                          {"strides", column(axes, &Axis::stride)},
                          {"dilations", column(axes, &Axis::dilation)},
                          {"paddings", paddings_of(axes)},
                          {"ceil_mode", false},
                          {"global_pooling", false},
                          {"adaptive", !even}}) {
    call.set(std::move(attr));
  }
  return finish(call, x, even ? "sliding" : "adaptive", axes);
}

PoolingShapes resolve_window(Call& call, const Value& x) {
  const size_t rank = x.rank() - 2;
  if (call.flag("global_pooling")) return resolve_adaptive(call, x, Shape(rank, 1));
  if (call.attr("kernel_size").ints.empty()) {
    refuse("attribute kernel_size is required without global_pooling");
  }
  const Shape kernel = per_axis(call, "kernel_size", rank, 1);
  if (call.flag("adaptive")) return resolve_adaptive(call, x, kernel);
  Axes axes = padded_axes(call, x.spatial(), kernel);
  count_windows(axes, call.flag("ceil_mode"));
  return finish(call, x, "sliding", axes);
}

PoolingShapes resolve_fractional(Call& call, const Value& x) {
  const size_t rank = x.rank() - 2;
  Axes axes = axes_between(x.spatial(), per_axis(call, "output_size", rank, 1));
  if (call.attr("kernel_size").ints.empty()) call.set({"kernel_size", {0}});
  const Shape kernel = per_axis(call, "kernel_size", rank, 0);
  for (size_t i = 0; i < rank; ++i) axes[i].kernel = kernel[i];
  return finish(call, x, "fractional", axes);
}

// The letters are those of PoolingShapes.
auto inference(Resolve resolve, size_t spatial_rank, const char* inputs, const char* outputs) {
  return [=](Call& call) {
    if (call.has_attr("norm_type")) check_norm_type(call);
    return resolve(call, image_input(call, 0, spatial_rank)).match(call, inputs, outputs);
  };
}

// "pool_max", "pool_avg" or "pool_lp", and the attributes of that pass.
std::pair<std::string, Attrs> reducer(const Call& call) {
  const std::string& type = call.attr("pooling_type").text;
  if (type == "avg") return {"pool_avg", concat(call.pass_attrs, {call.attr("exclusive")})};
  if (type == "max" || std::isinf(call.attr("norm_type").real)) return {"pool_max", call.pass_attrs};
  return {"pool_lp", concat(call.pass_attrs, {call.attr("norm_type")})};
}

void lower_pooling(const Call& call, Lowering& lowering) {
  const auto [pass, attrs] = reducer(call);
  lowering.emit(pass, {call.inputs.back()}, call.outputs, attrs);
}

void lower_pooling_grad(const Call& call, Lowering& lowering) {
  const auto [pass, attrs] = reducer(call);
  lowering.emit(pass + "_grad", pass == "pool_avg" ? std::vector{call.inputs[2]} : call.inputs, call.outputs,
                attrs);
}

Results infer_double_grad(Call& call) {
  if (!call.inputs[0] && call.attr("pooling_type").text == "max") refuse("x is required for max pooling");
  return resolve_window(call, image_input(call, 1, 2)).match(call, "xx", "y");
}

void lower_pooling_double_grad(const Call& call, Lowering& lowering) {
  if (call.attr("pooling_type").text == "avg") return lower_pooling(call, lowering);
  const Value mask = lowering.temporary(call.output(0), DType::int32);
  lowering.emit("pool_max", {call.inputs[0]}, {std::nullopt, mask}, call.pass_attrs);
  lowering.emit("index_gather", {call.inputs[1], mask}, call.outputs, {});
}

AttrSpecs sliding_attr_specs(const AttrSpecs& own = {}) {
  const AttrSpecs kernel = {
      attr_spec("kernel_size", KERNELS_ATTR_INTS, "[]",
                "The window, or the output size if adaptive. Required unless global_pooling.")};
  const AttrSpecs modes = {
      attr_spec("ceil_mode", KERNELS_ATTR_BOOL, "false", "Round the output size up."),
      attr_spec("global_pooling", KERNELS_ATTR_BOOL, "false", "One window over the whole plane."),
      attr_spec("adaptive", KERNELS_ATTR_BOOL, "false",
                "Fit the windows to the output size in kernel_size.")};
  return concat(concat(concat(kernel, own), window_attr_specs()), modes);
}

void add_pooling(OpTable& table, size_t spatial_rank, KernelsAccuracy accuracy, Op op) {
  op.accuracy = accuracy;
  op.spatial_rank = spatial_rank;
  op.axes = std::bind_front(window_axis_rules, Placement::windows);
  if (op.inputs.size() == 1) op.graph.band = window_band;
  add_op(table, std::move(op));
}

// An op with one output, and its gradient. `passes` are the reducers that it is there for.
void add_pool(OpTable& table, const std::string& name, const char* doc, size_t spatial_rank,
              const AttrSpecs& attrs, const Names& passes, const char* double_grad = "") {
  std::vector<Names> forward_needs;
  std::vector<Names> grad_needs;
  for (const std::string& pass : passes) {
    forward_needs.push_back({pass});
    grad_needs.push_back({pass + "_grad"});
  }
  add_pooling(table, spatial_rank, KERNELS_ACCURACY_SUMS,
              {.name = name,
               .doc = doc,
               .inputs = {kPoolInput},
               .outputs = {kPooled},
               .attrs = attrs,
               .infer = inference(resolve_window, spatial_rank, "x", "y"),
               .lower = lower_pooling,
               .needs = forward_needs,
               .may_use = {"pool_max"},
               .gradient = name + "_grad"});
  add_pooling(table, spatial_rank, KERNELS_ACCURACY_SUMS,
              {.name = name + "_grad",
               .doc = cat("The gradient of ", name, "."),
               .inputs = {kPoolInput, kPooled, kPooledGrad},
               .outputs = {kPoolInputGrad},
               .attrs = attrs,
               .infer = inference(resolve_window, spatial_rank, "xyy", "x"),
               .lower = lower_pooling_grad,
               .needs = grad_needs,
               .may_use = {"pool_max_grad"},
               .gradient = double_grad});
}

// A max pooling that also gives its mask, and the gradient that reads it.
void add_masked_pool(OpTable& table, const std::string& name, const char* doc, size_t spatial_rank,
                     Resolve resolve, AttrSpecs attrs) {
  attrs.push_back(attr_spec("mask_dtype", KERNELS_ATTR_STRING, "int32",
                            "The dtype of a mask that the runtime lays out.", "int32|int64"));
  add_pooling(table, spatial_rank, KERNELS_ACCURACY_EXACT,
              {.name = name,
               .doc = doc,
               .inputs = {kPoolInput},
               .outputs = {kPooled, kMask},
               .attrs = attrs,
               .infer = inference(resolve, spatial_rank, "x", "ym"),
               .lower =
                   [](const Call& call, Lowering& lowering) {
                     lowering.emit("pool_max", call.inputs, call.outputs, call.pass_attrs);
                   },
               .needs = {{"pool_max"}},
               .gradient = name + "_grad",
               .rules = {kMaskRules.begin(), kMaskRules.end()}});
  add_pooling(table, spatial_rank, KERNELS_ACCURACY_SUMS,
              {.name = name + "_grad",
               .doc = cat("The gradient of ", name, "."),
               .inputs = {kShapeOfInput, kMask, kPooledGrad},
               .outputs = {kPoolInputGrad},
               .attrs = attrs,
               .infer = inference(resolve, spatial_rank, "xmy", "x"),
               .lower =
                   [](const Call& call, Lowering& lowering) {
                     lowering.emit("pool_mask_grad", {call.inputs[1], call.inputs[2]}, call.outputs,
                                   call.pass_attrs);
                   },
               .needs = {{"pool_mask_grad"}},
               .rules = {kMaskRules.begin(), kMaskRules.end()}});
}

}  // namespace

void add_pooling_ops(OpTable& table) {
  const AttrSpecs plain = sliding_attr_specs(
      {attr_spec("pooling_type", KERNELS_ATTR_STRING, nullptr, "What a window is reduced to.", "max|avg"),
       kExclusive});
  add_pool(table, "pool2d", "2-D max or average pooling.", 2, plain, {"pool_max", "pool_avg"},
           "pool2d_double_grad");
  add_pool(table, "pool3d", "3-D max or average pooling.", 3, plain, {"pool_max", "pool_avg"});
  add_pool(
      table, "lp_pool2d", "2-D pooling to the p-th root of the sum of p-th powers.", 2,
      sliding_attr_specs({kNormType, attr_spec("pooling_type", KERNELS_ATTR_STRING, "lp", "No effect.", "lp"),
                          attr_spec("exclusive", KERNELS_ATTR_BOOL, "true", "No effect.")}),
      {"pool_lp"});
  add_pooling(table, 2, KERNELS_ACCURACY_SUMS,
              {.name = "pool2d_double_grad",
               .doc = "The gradient of pool2d_grad in its out_grad.",
               .inputs = {tensor_spec("x", "The input of pool2d; needed for max.", kImage | kOptional),
                          tensor_spec("grad_x_grad", "The gradient of x_grad.", kImage)},
               .outputs = {tensor_spec("grad_out_grad", "The gradient of out_grad.", kImage)},
               .attrs = plain,
               .infer = infer_double_grad,
               .lower = lower_pooling_double_grad,
               .needs = {{"pool_avg"}, {"pool_max", "index_gather"}}});

  const AttrSpecs fractional = {
      attr_spec("output_size", KERNELS_ATTR_INTS, nullptr, "The output's spatial extents."),
      attr_spec("kernel_size", KERNELS_ATTR_INTS, "0", "The window; 0 makes the windows disjoint."), kRandomU,
      attr_spec("return_mask", KERNELS_ATTR_BOOL, "true", "No effect."), kDataFormat};
  for (const size_t rank : {2U, 3U}) {
    add_masked_pool(table, cat("max_pool", rank, "d_with_index"),
                    "Max pooling that also gives each maximum's position.", rank, resolve_window,
                    sliding_attr_specs());
    add_masked_pool(table, cat("fractional_max_pool", rank, "d"),
                    "Max pooling over pseudo-random windows, to any smaller size.", rank, resolve_fractional,
                    fractional);
  }
}

}  // namespace kernels::ops
