// The passes that pooling ops are lowered to.
#include <cmath>

#include "ops/pool/pooling.hpp"

namespace kernels::ops {
namespace {

PoolingShapes pooling_shapes(Call& call) {
  const Value& first = image_input(call, 0);
  const std::string& window = call.attr("window").text;
  const Axes axes = read_geometry(call, first.rank() - 2, window == "fractional" ? 0 : 1);
  check_window(window, axes);
  if (window == "sliding" && !counts_match(axes) && !counts_match(axes, true)) {
    refuse("output_size does not follow from input_size and the window");
  }
  if (call.has_attr("norm_type")) {
    check_norm_type(call);
    if (std::isinf(call.attr("norm_type").real)) refuse("norm_type must be finite");
  }
  return {image_shape(first.shape[0], first.shape[1], column(axes, &Axis::in)),
          image_shape(first.shape[0], first.shape[1], column(axes, &Axis::out))};
}

// Completes a pass that has a pooling's geometry. The letters are those of PoolingShapes.
void add_pass(OpTable& table, Reducer reducer, const char* inputs, const char* outputs, const char* windows,
              Op op) {
  op.reducer = reducer;
  op.direction = *outputs == 'y' ? plugin::Direction::forward : plugin::Direction::input_grad;
  op.attrs =
      concat(concat(geometry_attr_specs(), op.attrs),
             {attr_spec("window", KERNELS_ATTR_STRING, "sliding", "How the windows are placed.", windows)});
  op.infer = [=](Call& call) { return pooling_shapes(call).match(call, inputs, outputs); };
  op.pass = true;
  add_op(table, std::move(op));
}

void lower_max_grad(const Call& call, Lowering& lowering) {
  const bool wide = checked_product(std::span(call.input(0).shape).subspan(2)) > INT32_MAX;
  const Value mask = lowering.temporary(call.input(2), wide ? DType::int64 : DType::int32);
  lowering.emit("pool_max", {call.inputs[0]}, {std::nullopt, mask}, call.attrs);
  lowering.emit("pool_mask_grad", {mask, call.inputs[2]}, call.outputs, call.attrs);
}

// That of the caller's own output, or else the one that the call asks for.
DType mask_dtype(const Call& call, size_t output) {
  const bool wide = call.outputs[output]
                        ? call.output(output).dtype == DType::int64
                        : call.has_attr("mask_dtype") && call.attr("mask_dtype").text == "int64";
  return wide ? DType::int64 : DType::int32;
}

}  // namespace

Results PoolingShapes::match(const Call& call, std::string_view inputs, std::string_view outputs) const {
  std::vector<Shape> expected;
  bool uses_int32_mask = false;
  for (const char letter : inputs) {
    uses_int32_mask |= letter == 'm' && call.input(expected.size()).dtype == DType::int32;
    expected.push_back(letter == 'x' ? x : y);
  }
  expect_shapes(call, expected);
  Results results;
  for (const char letter : outputs) {
    const DType dtype = letter == 'm' ? mask_dtype(call, results.size()) : DType::any;
    uses_int32_mask |= dtype == DType::int32 && (call.wanted >> results.size() & 1U) != 0;
    results.push_back({letter == 'x' ? x : y, dtype});
  }
  const int64_t plane = checked_product(std::span(x).subspan(2));
  if (uses_int32_mask && plane > INT32_MAX) {
    refuse("a plane of ", plane, " elements is too large for an int32 mask");
  }
  return results;
}

void check_window(std::string_view window, const Axes& axes) {
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    if (window == "sliding") {
      if (axis.pad_before >= axis.span() || axis.pad_after >= axis.span()) {
        refuse("paddings ", paddings_of(axes), " must be less than the window's span, ", axis.span(),
               " on spatial axis ", i);
      }
    } else if (window == "adaptive") {
      checked_multiply(axis.in, checked_add(axis.out, 1));  // the bounds of windows are exact products
    } else if (axis.out > axis.in || axis.kernel > axis.in - axis.out + 1) {
      refuse("output_size ", column(axes, &Axis::out), " with kernel_size ", column(axes, &Axis::kernel),
             " does not fit the input's extents ", column(axes, &Axis::in));
    }
  }
}

void check_norm_type(const Call& call) {
  const double p = call.attr("norm_type").real;
  if (p == 0 || std::isnan(p) || (std::isinf(p) && p < 0)) refuse("norm_type must not be ", p);
}

void add_pooling_passes(OpTable& table) {
  constexpr const char* kAnyWindow = "sliding|adaptive|fractional";
  constexpr const char* kFixedWindow = "sliding|adaptive";
  add_pass(table, Reducer::max, "x", "ym", kAnyWindow,
           {.name = "pool_max",
            .doc = "The first maximum of each window, its position, or both.",
            .inputs = {kPoolInput},
            .outputs = {kPooled, kMask},
            .attrs = {kRandomU},
            .rules = {kMaskRules.begin(), kMaskRules.end()}});
  add_pass(table, Reducer::max, "my", "x", kAnyWindow,
           {.name = "pool_mask_grad",
            .doc = "Adds each gradient at the position in its mask.",
            .inputs = {kMask, kPooledGrad},
            .outputs = {kPoolInputGrad},
            .rules = {kMaskRules.begin(), kMaskRules.end()}});
  add_pass(table, Reducer::max, "xyy", "x", kFixedWindow,
           {.name = "pool_max_grad",
            .doc = "pool_max and pool_mask_grad, fused.",
            .inputs = {kPoolInput, kPooled, kPooledGrad},
            .outputs = {kPoolInputGrad},
            .lower = lower_max_grad,
            .needs = {{"pool_max", "pool_mask_grad"}},
            .main_parts = {"pool_max", "pool_mask_grad"}});
  add_pass(table, Reducer::average, "x", "y", kFixedWindow,
           {.name = "pool_avg",
            .doc = "The average of each window.",
            .inputs = {kPoolInput},
            .outputs = {kPooled},
            .attrs = {kExclusive}});
  add_pass(table, Reducer::average, "y", "x", kFixedWindow,
           {.name = "pool_avg_grad",
            .doc = "The adjoint of pool_avg.",
            .inputs = {kPooledGrad},
            .outputs = {kPoolInputGrad},
            .attrs = {kExclusive}});
  add_pass(table, Reducer::lp, "x", "y", kFixedWindow,
           {.name = "pool_lp",
            .doc = "The p-th root of each window's sum of p-th powers.",
            .inputs = {kPoolInput},
            .outputs = {kPooled},
            .attrs = {kNormType}});
  add_pass(table, Reducer::lp, "xyy", "x", kFixedWindow,
           {.name = "pool_lp_grad",
            .doc = "The gradient of pool_lp.",
            .inputs = {kPoolInput, kPooled, kPooledGrad},
            .outputs = {kPoolInputGrad},
            .attrs = {kNormType}});
}

}  // namespace kernels::ops
