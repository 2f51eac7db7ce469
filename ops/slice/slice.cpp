// strided_slice and the copy passes. A slice is a view, so copying it is all there is to do.
#include <algorithm>

#include "ops/axes.hpp"

namespace kernels::ops {
namespace {

// The positions start + i * step, for i < count, on every axis.
struct Selection {
  Shape starts;
  Shape steps;
  Shape counts;

  Value view_of(Value whole) const {
    for (size_t axis = 0; axis < whole.rank(); ++axis) {
      whole.byte_offset += starts[axis] * whole.strides[axis] * static_cast<int64_t>(size_of(whole.dtype));
      if (counts[axis] > 1) whole.strides[axis] *= steps[axis];
    }
    whole.shape = counts;
    return whole;
  }
};

// Python's rules, for any int64 values.
void select(Selection& selection, size_t axis, int64_t extent, int64_t start, int64_t end, int64_t step) {
  const int64_t lowest = step < 0 ? -1 : 0;
  const auto clamp = [&](int64_t index) {
    return std::clamp(index < 0 ? index + extent : index, lowest, extent + lowest);
  };
  start = clamp(start);
  const int64_t distance = step < 0 ? start - clamp(end) : clamp(end) - start;
  const int64_t count = distance > 0 ? std::abs((distance - 1) / step) + 1 : 0;
  selection.starts[axis] = count > 0 ? start : 0;
  selection.steps[axis] = count > 1 ? step : 1;
  selection.counts[axis] = count;
}

// A list of axes of x, made non-negative.
Shape axis_list(Call& call, const char* name) {
  Shape axes = read_axes(call, name);
  if (call.input(0).rank() == 0 && !axes.empty())
    refuse(name, " ", axes, ": ", call.describe_input(0), " has no axis 0");
  return axes;
}

Shape list_per_axis(const Call& call, const char* name, size_t count) {
  const Shape& given = call.attr(name).ints;
  if (call.is_scalar(name)) return Shape(count, given[0]);  // NOLINT(modernize-return-braced-init-list)
  if (given.size() != count) {
    refuse(name, " ", given, " has ", given.size(), " entries, but axes has ", count);
  }
  return given;
}

// Gives the shape of the slice, and leaves the Selection in pass_attrs.
Shape resolve(Call& call) {
  const Shape& shape = call.input(0).shape;
  const Shape axes = axis_list(call, "axes");
  Shape starts = list_per_axis(call, "starts", axes.size());
  Shape ends = list_per_axis(call, "ends", axes.size());
  Shape steps = list_per_axis(call, "strides", axes.size());
  const bool raw = call.has_attr("decrease_axis");
  const Shape removed = raw ? axis_list(call, "decrease_axis") : Shape();
  const bool flagged = raw && !call.attr("infer_flags").ints.empty();
  const Shape flags = flagged ? list_per_axis(call, "infer_flags", axes.size()) : Shape(axes.size());
  const auto is_removed = [&](int64_t axis) { return std::count(removed.begin(), removed.end(), axis) > 0; };
  if (std::count(steps.begin(), steps.end(), 0) > 0) refuse("strides ", steps, " must not hold 0");

  Selection selection{Shape(shape.size()), Shape(shape.size(), 1), shape};
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<size_t>(axes[i]);
    const bool last_element = is_removed(axes[i]) && flags[i] == -1 && starts[i] == -1 && ends[i] == 0;
    select(selection, axis, shape[axis], starts[i], last_element ? shape[axis] : ends[i],
           last_element ? 1 : steps[i]);
    starts[i] = selection.starts[axis];
    steps[i] = selection.steps[axis];
    const int64_t end = starts[i] + (selection.counts[axis] - 1) * steps[i] + (steps[i] < 0 ? -1 : 1);
    ends[i] = end < 0 ? -shape[axis] - 1 : end;  // -1 would count from the back
  }
  call.set({"starts", starts});
  call.set({"ends", ends});
  call.set({"strides", steps});
  call.pass_attrs = {{"starts", selection.starts}, {"steps", selection.steps}, {"counts", selection.counts}};

  Shape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_removed(static_cast<int64_t>(axis))) {
      result.push_back(selection.counts[axis]);
    } else if (selection.counts[axis] != 1) {
      refuse("decrease_axis ", removed, ": axis ", axis, " has extent ", selection.counts[axis],
             " after slicing, not 1");
    }
  }
  return result;
}

Selection selection_of(const Call& call) {
  return {call.pass_attrs[0].ints, call.pass_attrs[1].ints, call.pass_attrs[2].ints};
}

// The slice, with the axes that decrease_axis took out of it put back.
Value with_all_axes(const Call& call, Value slice) {
  Shape removed = call.has_attr("decrease_axis") ? call.attr("decrease_axis").ints : Shape();
  std::sort(removed.begin(), removed.end());
  for (const int64_t axis : removed) {
    slice.shape.insert(slice.shape.begin() + axis, 1);
    slice.strides.insert(slice.strides.begin() + axis, 1);
  }
  return slice;
}

MaybeValue view_of_slice(const Call& call, size_t /*output*/) {
  return selection_of(call).view_of(call.input(0)).reshaped(call.output(0).shape);
}

// The axes that are not listed pass through whole.
void slice_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  for (size_t axis = 0; axis < rules.size() && rules.size() == call.input(0).rank(); ++axis) {
    if (std::ranges::count(call.attr("axes").ints, static_cast<int64_t>(axis)) == 0) align(rules[axis], axis);
  }
}

void lower_slice(const Call& call, Lowering& lowering) {
  lowering.emit("strided_copy", {selection_of(call).view_of(call.input(0))},
                {with_all_axes(call, call.output(0))}, {});
}

void lower_slice_grad(const Call& call, Lowering& lowering) {
  const Selection selection = selection_of(call);
  const Value values = with_all_axes(call, call.input(1));
  const Value& out = call.output(0);
  if (values.shape == out.shape) return lowering.emit("strided_copy", {values}, {selection.view_of(out)}, {});
  // In the order of its strides, a dense gradient of any layout is row-major.
  const std::vector<size_t> order = out.axes_by_stride();
  lowering.emit("strided_scatter", {values.permuted(order)}, {out.permuted(order)},
                {{"shape", permute(out.shape, order)},
                 {"starts", permute(selection.starts, order)},
                 {"steps", permute(selection.steps, order)}});
}

Results infer_strided_scatter(Call& call) {
  const Shape& counts = call.input(0).shape;
  const Shape& shape = call.attr("shape").ints;
  const Shape& starts = call.attr("starts").ints;
  Shape steps = call.attr("steps").ints;
  if (shape.size() != counts.size() || starts.size() != counts.size() || steps.size() != counts.size()) {
    refuse("shape, starts and steps need one entry for each axis of ", call.describe_input(0));
  }
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    if (counts[axis] <= 1) steps[axis] = 1;
    const int64_t last = checked_add(starts[axis], checked_multiply(counts[axis] - 1, steps[axis]));
    const bool inside = std::min(starts[axis], last) >= 0 && std::max(starts[axis], last) < shape[axis];
    if (shape[axis] < 0 || steps[axis] == 0 || (counts[axis] > 0 && !inside)) {
      refuse(call.describe_input(0), " does not fit shape ", shape, " from starts ", starts, " with steps ",
             steps);
    }
  }
  call.set({"steps", steps});
  return {{shape}};
}

void lower_scatter(const Call& call, Lowering& lowering) {
  lowering.fill_zero(call.outputs[0]);
  if (call.input(0).empty()) return;
  const Selection selection{call.attr("starts").ints, call.attr("steps").ints, call.input(0).shape};
  lowering.emit("strided_copy", call.inputs, {selection.view_of(call.output(0))}, {});
}

void add_slice(OpTable& table, const std::string& name, const char* doc, const AttrSpecs& attrs) {
  add_op(table, {.name = name,
                 .doc = doc,
                 .inputs = {tensor_spec("x", "Of rank 0 to 16.")},
                 .outputs = {tensor_spec("out", "The selected elements.")},
                 .attrs = attrs,
                 .infer = [](Call& call) { return Results{{resolve(call)}}; },
                 .lower = lower_slice,
                 .needs = {{"strided_copy"}},
                 .gradient = name + "_grad",
                 .accuracy = KERNELS_ACCURACY_EXACT,
                 .linear = true,
                 .axes = slice_axis_rules,
                 .graph = {.view = view_of_slice}});
  add_op(table, {.name = name + "_grad",
                 .doc = cat("The gradient of ", name, "."),
                 .inputs = {tensor_spec("x", "Of rank 0 to 16.", kShapeOnly),
                            tensor_spec("out_grad", "The gradient of out.")},
                 .outputs = {tensor_spec("x_grad", "Zeros, with out_grad at the selected positions.")},
                 .attrs = attrs,
                 .infer =
                     [](Call& call) {
                       expect_shapes(call, {call.input(0).shape, resolve(call)});
                       return Results{{call.input(0).shape}};
                     },
                 .lower = lower_slice_grad,
                 .needs = {{"strided_scatter", "strided_copy"}},
                 .accuracy = KERNELS_ACCURACY_EXACT});
}

}  // namespace

void add_slice_ops(OpTable& table) {
  const AttrSpecs attrs = {
      attr_spec("axes", KERNELS_ATTR_INTS, nullptr, "The axes to slice; negative ones count from the back."),
      attr_spec("starts", KERNELS_ATTR_INTS, nullptr, "The first position on each of those axes."),
      attr_spec("ends", KERNELS_ATTR_INTS, nullptr, "The position to stop before."),
      attr_spec("strides", KERNELS_ATTR_INTS, "1", "The step, of either sign.")};
  add_slice(table, "strided_slice", "Copies x[start:end:stride] on each listed axis, by Python's rules.",
            attrs);
  add_slice(
      table, "strided_slice_raw", "strided_slice that can also remove axes.",
      concat(attrs, {attr_spec("infer_flags", KERNELS_ATTR_INTS, "[]",
                               "On a removed axis, -1 makes start -1 and end 0 select the last element."),
                     attr_spec("decrease_axis", KERNELS_ATTR_INTS, "[]",
                               "Axes to remove; each has extent 1 after slicing.")}));

  const auto out = tensor_spec("out", "Has the input's shape.");
  add_op(table, {.name = "strided_copy",
                 .doc = "Copies between any two views of one shape.",
                 .inputs = {tensor_spec("x", "Any view.")},
                 .outputs = {out},
                 .infer = same_shapes,
                 .pass = true,
                 .axes = align_all_axes});
  add_op(table, {.name = "fill_zero",
                 .doc = "Writes zeros.",
                 .inputs = {tensor_spec("like", "Gives the shape.", kShapeOnly)},
                 .outputs = {out},
                 .infer = same_shapes,
                 .pass = true});
  add_op(table,
         {.name = "strided_scatter",
          .doc = "Zeros, then out[starts + i * steps] = values[i]: fill_zero and strided_copy, fused.",
          .inputs = {tensor_spec("values", "Has the output's rank.")},
          .outputs = {tensor_spec("out", "Has the given shape.")},
          .attrs = {attr_spec("shape", KERNELS_ATTR_INTS, nullptr, "The output's shape."),
                    attr_spec("starts", KERNELS_ATTR_INTS, nullptr, "Where the first value goes."),
                    attr_spec("steps", KERNELS_ATTR_INTS, nullptr, "The step on each axis, of either sign.")},
          .infer = infer_strided_scatter,
          .lower = lower_scatter,
          .needs = {{"strided_copy"}},
          .main_parts = {"strided_copy"},
          .pass = true});
}

}  // namespace kernels::ops
