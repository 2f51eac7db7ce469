// pad and pad3d. Their passes, pad_copy and pad_fold, are optional: a backend without them gets copies and
// sums of slices.
#include <algorithm>
#include <cmath>

#include "ops/axes.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/reshaper.hpp"

namespace kernels::ops {
namespace {

constexpr auto kMode = attr_spec("mode", KERNELS_ATTR_STRING, "constant", "What the padding holds.",
                                 "constant|reflect|replicate|circular");
constexpr auto kPadValue =
    attr_spec("pad_value", KERNELS_ATTR_FLOAT, "0", "The constant, converted as by cast.");

// The padding before and after each axis of a tensor, and what it holds.
struct Margins {
  Shape paddings;
  std::string mode;

  int64_t before(size_t axis) const { return paddings[2 * axis]; }
  int64_t both(size_t axis) const { return checked_add(before(axis), paddings[2 * axis + 1]); }
  Value interior(Value padded) const {
    for (size_t axis = 0; axis < padded.rank(); ++axis)
      padded = padded.narrowed(axis, before(axis), padded.shape[axis] - both(axis));
    return padded;
  }
};

// pad3d lists the last axis first, and pad_fold only the spatial axes.
Margins margins_of(const Call& call) {
  const Shape& given = call.attr("paddings").ints;
  const size_t rank = call.input(0).rank();
  const bool is_image = (call.op->inputs[0].flags & kImage) != 0;
  if (is_image && (rank < 3 || rank > 5))
    refuse(call.describe_input(0), " has rank ", rank, ", but must have rank 3 to 5");
  const size_t axes = is_image ? rank - 2 : rank;
  if (given.size() != 2 * axes)
    refuse("paddings ", given, " has ", given.size(), " entries, but ", call.describe_input(0), " needs ",
           2 * axes);
  if (std::ranges::any_of(given, [](int64_t padding) { return padding < 0; }))
    refuse("paddings ", given, " must be at least 0");
  Margins margins{Shape(2 * (rank - axes)), call.has_attr("mode") ? call.attr("mode").text : "constant"};
  for (size_t i = 0; i < axes; ++i) {
    const size_t pair = call.has_attr("data_format") ? axes - 1 - i : i;
    margins.paddings.insert(margins.paddings.end(), {given[2 * pair], given[2 * pair + 1]});
  }
  return margins;
}

Shape padded_shape(const Call& call, Shape shape) {
  const Margins margins = margins_of(call);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t widest = std::max(margins.before(axis), margins.paddings[2 * axis + 1]);
    const int64_t least = margins.mode == "constant" || widest == 0 ? 0
                          : margins.mode == "reflect"               ? checked_add(widest, 1)
                                                                    : 1;
    if (shape[axis] < least) {
      refuse("paddings ", call.attr("paddings").ints, " with mode ", quote(margins.mode),
             " needs an extent of at least ", least, ", but ", call.describe_input(0), " has ", shape[axis]);
    }
    shape[axis] = checked_add(shape[axis], margins.both(axis));
  }
  return shape;
}

// For an op whose first input is the padded tensor.
Results infer_unpadded(Call& call) {
  const Margins margins = margins_of(call);
  Shape shape = call.input(0).shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] -= margins.both(axis);
    if (shape[axis] < 0)
      refuse(call.describe_input(0), " is smaller than its paddings ", call.attr("paddings").ints);
  }
  padded_shape(call, shape);
  return {{shape}};
}

Results infer_padded(Call& call) { return {{padded_shape(call, call.input(0).shape)}}; }

// ---- Lowering the ops ----

// A tensor of rank 0 that holds the constant, or none if all its bits are 0.
MaybeValue make_constant(const Call& call, Lowering& lowering) {
  const double value = call.attr("pad_value").real;
  if (value == 0 && !std::signbit(value)) return {};
  Value constant = row_major_temporary(lowering, {}, call.dtype);
  if (kIntegers.contains(call.dtype)) {
    const Value real = row_major_temporary(lowering, {}, DType::float64);
    emit_fill(value, real, lowering);
    lowering.emit("convert", {real}, {constant}, {{"out_dtype", name_of(call.dtype)}});
    return constant;
  }
  Value real = constant;
  if (kComplexes.contains(call.dtype)) {
    lowering.fill_zero(constant);
    real.dtype = call.dtype == DType::complex64 ? DType::float32 : DType::float64;
  }
  emit_fill(value, real, lowering);
  return constant;
}

// In the order of its strides, a dense tensor of any layout is row-major.
void lower_pad(const Call& call, Lowering& lowering) {
  const Margins margins = margins_of(call);
  const std::vector<size_t> order = call.output(0).axes_by_stride();
  Shape paddings;
  for (const size_t axis : order)
    paddings.insert(paddings.end(), {margins.before(axis), margins.paddings[2 * axis + 1]});
  lowering.emit("pad_copy",
                {call.input(0).permuted(order),
                 margins.mode == "constant" ? make_constant(call, lowering) : std::nullopt},
                {call.output(0).permuted(order)}, {{"paddings", paddings}, {"mode", margins.mode}});
}

void lower_pad_grad(const Call& call, Lowering& lowering) {
  const Margins margins = margins_of(call);
  if (margins.mode == "constant")
    return lowering.emit("strided_copy", {margins.interior(*call.inputs.back())}, call.outputs, {});
  lowering.emit(
      "pad_fold", {call.inputs.back()}, call.outputs,
      {{"paddings", Shape(margins.paddings.begin() + 4, margins.paddings.end())}, {"mode", margins.mode}});
}

// ---- Lowering the passes ----

// Calls visit(border, source) for the slices of an axis's padding, and the slices of its interior that they
// copy. A source of extent 1 stands for all its border's positions.
template <class Visit>
void for_each_border(const Value& padded, const Margins& margins, size_t axis, const Visit& visit) {
  const int64_t extent = padded.shape[axis] - margins.both(axis);
  for (const bool is_after : {false, true}) {
    // Seen from its end, the padding after an axis is padding before it.
    const Value view = is_after ? padded.reversed(axis) : padded;
    const int64_t edge = margins.paddings[2 * axis + is_after];
    for (int64_t left = edge; left > 0;) {
      const int64_t count = margins.mode == "circular" ? std::min(left, extent) : left;
      left -= count;
      visit(view.narrowed(axis, left, count), margins.mode == "replicate" ? view.narrowed(axis, edge, 1)
                                              : margins.mode == "reflect"
                                                  ? view.narrowed(axis, edge + 1, count).reversed(axis)
                                                  : view.narrowed(axis, edge + extent - count, count));
    }
  }
}

// The part of a padded tensor that has only the interior of the axes before `axis`.
Value inside_outer_axes(Value padded, const Margins& margins, size_t axis) {
  for (size_t outer = 0; outer < axis; ++outer)
    padded = padded.narrowed(outer, margins.before(outer), padded.shape[outer] - margins.both(outer));
  return padded;
}

void lower_pad_copy(const Call& call, Lowering& lowering) {
  const Margins margins = margins_of(call);
  const Value& out = call.output(0);
  if (margins.mode == "constant" && !call.inputs[1]) lowering.fill_zero(out);
  if (margins.mode == "constant" && call.inputs[1])
    lowering.emit("strided_copy", {call.input(1).expanded(out.shape)}, {out}, {});
  lowering.emit("strided_copy", {call.inputs[0]}, {margins.interior(out)}, {});
  for (size_t axis = out.rank(); margins.mode != "constant" && axis-- > 0;) {
    for_each_border(inside_outer_axes(out, margins, axis), margins, axis,
                    [&](const Value& border, const Value& source) {
                      lowering.emit("strided_copy", {source.expanded(border.shape)}, {border}, {});
                    });
  }
}

void lower_pad_fold(const Call& call, Lowering& lowering) {
  const Margins margins = margins_of(call);
  const Value sums = lowering.temporary(call.input(0), call.dtype);
  lowering.emit("strided_copy", call.inputs, {sums}, {});
  for (size_t axis = 2; axis < sums.rank(); ++axis) {
    for_each_border(inside_outer_axes(sums, margins, axis), margins, axis,
                    [&](Value border, const Value& source) {
                      if (border.shape != source.shape) {
                        const Value total = lowering.temporary(source, call.dtype);
                        lowering.emit("reduce", {border}, {total}, {{"axes", static_cast<int64_t>(axis)}});
                        border = total;
                      }
                      lowering.emit("elementwise", {source, border}, {source}, {{"program", "x0 + x1"}});
                    });
  }
  lowering.emit("strided_copy", {margins.interior(sums)}, call.outputs, {});
}

// ---- Schemas ----

// The extents of the output are those of input 0, with `sign` times the padding.
auto padding_axis_rules(int64_t sign) {
  return [=](const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
    const Margins margins = margins_of(call);
    for (size_t axis = 0; axis < rules.size(); ++axis)
      margins.both(axis) == 0 ? align(rules[axis], axis)
                              : follow(rules[axis], 0, axis, 1, sign * margins.both(axis));
  };
}

void add_pad(OpTable& table, const std::string& name, const char* doc, const KernelsTensorSpec& x,
             const AttrSpecs& attrs) {
  add_op(table, {.name = name,
                 .doc = doc,
                 .inputs = {x},
                 .outputs = {tensor_spec("out", "x within its padding.", x.flags)},
                 .attrs = attrs,
                 .infer = infer_padded,
                 .lower = lower_pad,
                 .needs = {{"pad_copy"}},
                 .may_use = {"elementwise", "convert"},
                 .gradient = name + "_grad",
                 .accuracy = KERNELS_ACCURACY_EXACT,
                 .axes = padding_axis_rules(1)});
  Op gradient{.name = name + "_grad",
              .doc = cat("The gradient of ", name, "."),
              .inputs = {tensor_spec("out_grad", "The gradient of out.", x.flags)},
              .outputs = {tensor_spec("x_grad", "The gradient of x.", x.flags)},
              .attrs = attrs,
              .infer = infer_unpadded,
              .lower = lower_pad_grad,
              .needs = {{"strided_copy"}},
              .accuracy = KERNELS_ACCURACY_EXACT,
              .axes = padding_axis_rules(-1)};
  if (x.flags == kImage) {
    gradient.inputs.insert(gradient.inputs.begin(), tensor_spec("x", x.doc, kImage | kShapeOnly));
    gradient.infer = [](Call& call) {
      const Shape& shape = call.input(0).shape;
      expect_shapes(call, {shape, padded_shape(call, shape)});
      return Results{{shape}};
    };
    gradient.needs = {{"strided_copy", "pad_fold"}};
    gradient.accuracy = KERNELS_ACCURACY_SUMS;
    gradient.axes = nullptr;
  }
  add_op(table, std::move(gradient));
}

}  // namespace

void add_padding_ops(OpTable& table) {
  const auto per_axis =
      attr_spec("paddings", KERNELS_ATTR_INTS, nullptr, "Two entries for each axis: before, after.");
  add_pad(table, "pad", "Surrounds a tensor with a constant.", tensor_spec("x", "Of rank 0 to 16."),
          {per_axis, kPadValue});
  add_pad(table, "pad3d", "Pads the spatial axes of an image.",
          tensor_spec("x", "[N, C, spatial...], of rank 3 to 5.", kImage),
          {attr_spec("paddings", KERNELS_ATTR_INTS, nullptr,
                     "[left, right, top, bottom, front, back], for as many axes as x has."),
           kMode, kPadValue, kAnyRankFormat});
  add_op(table, {.name = "pad_copy",
                 .doc = "Copies a tensor and writes its padding.",
                 .inputs = {tensor_spec("x", "Of rank 0 to 16."),
                            tensor_spec("value", "The constant, of rank 0; absent means 0.", kOptional)},
                 .outputs = {tensor_spec("out", "x within its padding.")},
                 .attrs = {per_axis, kMode},
                 .infer =
                     [](Call& call) {
                       expect_shapes(call, {call.input(0).shape, {}});
                       return infer_padded(call);
                     },
                 .lower = lower_pad_copy,
                 .needs = {{"strided_copy"}},
                 .main_parts = {"strided_copy"},
                 .pass = true,
                 .direction = plugin::Direction::forward});
  add_op(table,
         {.name = "pad_fold",
          .doc = "Adds each element of an image's padding to the element that it copies.",
          .inputs = {tensor_spec("out_grad", "[N, C, spatial...], of rank 3 to 5.", kImage)},
          .outputs = {tensor_spec("x_grad", "Has no padding.", kImage)},
          .attrs = {attr_spec("paddings", KERNELS_ATTR_INTS, nullptr,
                              "Two entries for each spatial axis: before, after."),
                    attr_spec("mode", KERNELS_ATTR_STRING, nullptr, kMode.doc, "reflect|replicate|circular")},
          .infer = infer_unpadded,
          .lower = lower_pad_fold,
          .needs = {{"strided_copy", "elementwise", "reduce"}},
          .pass = true,
          .direction = plugin::Direction::input_grad});
}

}  // namespace kernels::ops
