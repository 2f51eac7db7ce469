// sum, mean and max over any axes, and their passes. The passes keep each reduced axis, with an extent of 1.
#include <algorithm>
#include <limits>

#include "ops/axes.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

bool is_listed(const Shape& axes, size_t axis) {
  return std::ranges::count(axes, static_cast<int64_t>(axis)) > 0;
}

// The shape with an extent of 1 on each of the axes, or without them.
Shape reduced_shape(const Shape& shape, const Shape& axes, bool keeps_axes) {
  Shape reduced;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_listed(axes, axis) || keeps_axes) reduced.push_back(is_listed(axes, axis) ? 1 : shape[axis]);
  }
  return reduced;
}

// Makes the attribute a sorted list of the axes of input 0.
Shape sorted_axes(Call& call, const char* name, bool none_means_all) {
  Shape axes = read_axes(call, name);
  const int64_t rank = std::ssize(call.input(0).shape);
  if (axes.empty() && none_means_all) {
    for (int64_t axis = 0; axis < rank; ++axis) axes.push_back(axis);
  }
  if (rank == 0) axes.clear();
  std::ranges::sort(axes);
  call.set({name, axes});
  return axes;
}

void refuse_empty_maximum(const Call& call, const Shape& axes) {
  for (const int64_t axis : axes) {
    if (call.input(0).shape[axis] == 0)
      refuse("axis ", axis, " of ", call.describe_input(0), " is empty, so it has no maximum");
  }
}

// ---- The ops ----

Shape infer_reduction(Call& call) {
  return reduced_shape(call.input(0).shape, sorted_axes(call, "dims", true), call.flag("keep_dim"));
}

Value with_reduced_axes(const Call& call, const Value& reduced) {
  return *reduced.reshaped(reduced_shape(call.input(0).shape, call.attr("dims").ints, true));
}

void reduction_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  const bool keeps_axes = call.flag("keep_dim");
  auto rule = rules.begin();
  for (size_t axis = 0; axis < call.input(0).rank(); ++axis) {
    if (!is_listed(call.attr("dims").ints, axis)) {
      keeps_axes ? align(*rule++, axis) : follow(*rule++, 0, axis);
    } else if (keeps_axes) {
      fix(*rule++, 1);
    }
  }
}

void add_reduction(OpTable& table, const std::string& name, const char* doc) {
  const AttrSpecs attrs{attr_spec("dims", KERNELS_ATTR_INTS, "[]", "The axes to reduce; none means all."),
                        attr_spec("keep_dim", KERNELS_ATTR_BOOL, "false", "Keep them, with an extent of 1.")};
  const bool is_max = name == "max", is_mean = name == "mean";
  add_op(table, {.name = name,
                 .doc = doc,
                 .inputs = {tensor_spec("x", "Of rank 0 to 16.")},
                 .outputs = {tensor_spec("out", "Has the other axes of x.")},
                 .attrs = attrs,
                 .infer =
                     [=](Call& call) {
                       const Shape shape = infer_reduction(call);
                       if (is_max) refuse_empty_maximum(call, call.attr("dims").ints);
                       return Results{{shape}};
                     },
                 .lower =
                     [=](const Call& call, Lowering& lowering) {
                       lowering.emit("reduce", call.inputs, {with_reduced_axes(call, call.output(0))},
                                     {{"axes", call.attr("dims").ints}, {"reduction", name}});
                     },
                 .needs = {{"reduce"}},
                 .gradient = is_max ? "" : name + "_grad",
                 .accuracy = is_max ? KERNELS_ACCURACY_EXACT : KERNELS_ACCURACY_SUMS,
                 .linear = !is_max,
                 .axes = reduction_axis_rules});
  if (is_max) return;
  add_op(table, {.name = name + "_grad",
                 .doc = cat("The gradient of ", name, "."),
                 .inputs = {tensor_spec("x", "Of rank 0 to 16.", kShapeOnly),
                            tensor_spec("out_grad", "The gradient of out.")},
                 .outputs = {tensor_spec("x_grad", "The gradient of x.")},
                 .attrs = attrs,
                 .infer =
                     [](Call& call) {
                       expect_shapes(call, {call.input(0).shape, infer_reduction(call)});
                       return Results{{call.input(0).shape}};
                     },
                 .lower =
                     [=](const Call& call, Lowering& lowering) {
                       const Value spread =
                           with_reduced_axes(call, call.input(1)).expanded(call.output(0).shape);
                       const int64_t terms = spread.count() / call.input(1).count();
                       lowering.emit("elementwise", {spread}, call.outputs,
                                     {{"program", is_mean ? cat("x0 / ", terms) : "x0"}});
                     },
                 .needs = {{"elementwise"}},
                 .accuracy = KERNELS_ACCURACY_SUMS});
}

// ---- The passes ----

Results infer_pass(Call& call, std::string_view text) {
  const Shape& shape = call.input(0).shape;
  const Shape axes = sorted_axes(call, "axes", false);
  if (call.attr("reduction").text == "max") refuse_empty_maximum(call, axes);
  Program& program = call.programs.main = parse_program(call, text, {"program"});
  if (program.empty()) refuse("program: it does not assign out");
  fit_program(call, program, shape);
  return {{reduced_shape(shape, axes, true)}};
}

// The mean of no terms is NaN.
void lower_no_terms(const Call& call, Lowering& lowering) {
  if (call.attr("reduction").text == "sum") return lowering.fill_zero(call.outputs[0]);
  emit_fill(std::numeric_limits<double>::quiet_NaN(), call.output(0), lowering);
}

void lower_in_two_passes(const Call& call, Lowering& lowering) {
  const Value terms = lowering.temporary(call.input(0), call.dtype);
  emit_program(call.programs.main, call, call.input(0), {terms}, lowering);
  lowering.emit("reduce", {terms}, call.outputs, {call.attr("axes"), call.attr("reduction")});
}

void add_reduction_passes(OpTable& table) {
  const AttrSpecs attrs{
      attr_spec("axes", KERNELS_ATTR_INTS, nullptr, "The axes to reduce."),
      attr_spec("reduction", KERNELS_ATTR_STRING, "sum", "What is taken over them.", "sum|mean|max")};
  const TensorSpecs outputs{tensor_spec("out", "Has an extent of 1 on those axes.", kImage)};
  add_op(table, {.name = "reduce",
                 .doc = "Takes the sum, the mean or the maximum over some axes.",
                 .inputs = {tensor_spec("x", "Of rank 0 to 16.", kImage)},
                 .outputs = outputs,
                 .attrs = attrs,
                 .infer = [](Call& call) { return infer_pass(call, "x"); },
                 .lower_empty = lower_no_terms,
                 .pass = true});
  Op fused{.name = "reduce_program",
           .doc = "Reduces the results of a program: elementwise and reduce, fused.",
           .outputs = outputs,
           .attrs = concat(attrs, {attr_spec("program", KERNELS_ATTR_STRING, nullptr, "Such as: x0 * x1")}),
           .infer = [](Call& call) { return infer_pass(call, call.attr("program").text); },
           .lower = lower_in_two_passes,
           .lower_empty = lower_no_terms,
           .needs = {{"elementwise", "reduce"}},
           .main_parts = {"reduce"},
           .pass = true};
  add_operands(fused, "x", 4, "An operand. The others are broadcast to x0.");
  add_op(table, std::move(fused));
}

}  // namespace

void add_reduction_ops(OpTable& table) {
  add_reduction(table, "sum", "The sum over some axes.");
  add_reduction(table, "mean", "The mean over some axes.");
  add_reduction(table, "max", "The maximum over some axes.");
  add_reduction_passes(table);
}

}  // namespace kernels::ops
