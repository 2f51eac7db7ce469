// Activations, arithmetic, sums and rearranging in Paddle's programs, on tensors and on extents.
#include "adapters/paddle/program_ops.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace kernels::paddle {
namespace {

using Real = Number::Real;

double constant(Builder& builder, const HostNode& node, size_t index) {
  const std::optional<double> number = builder.scalar(operand(node, index));
  require(number.has_value(), "an attribute that only a run can tell");
  return *number;
}

int64_t axis_operand(Builder& builder, const HostNode& node, size_t index) {
  return Number(constant(builder, node, index)).integer();
}

// An op of ours with the same name, inputs and attributes.
void as_it_is(Builder& builder, const HostNode& node) {
  Attrs attrs = attrs_named(
      node, {"alpha", "approximate", "beta", "offset", "slope", "threshold", "data_format", "mode"});
  if (const Attr* slope = node.attr("negative_slope")) attrs.emplace_back("alpha", slope->real);
  if (const Attr* threshold = node.attr("lambda")) attrs.emplace_back("threshold", threshold->real);
  if (node.op == "pow") attrs.emplace_back("factor", node.real("y", 1));
  map(builder, node.output(), node.op.c_str(), node.inputs, attrs);
}

template <Number::Function kOnExtents>
void arithmetic(Builder& builder, const HostNode& node) {
  are_measures(builder, node.inputs) ? compute_measure(builder, node.output(), kOnExtents, node.inputs)
                                     : as_it_is(builder, node);
}

Real floored_quotient(Real a, Real b) { return std::floor(quotient(a, b)); }

template <Number::Function kOnExtents>
void only_on_extents(Builder& builder, const HostNode& node) {
  compute_measure(builder, node.output(), kOnExtents, node.inputs);
}

void scale(Builder& builder, const HostNode& node) {
  const ValueId x = operand(node, 0);
  const double factor = constant(builder, node, 1), bias = node.real("bias", 0);
  const bool is_after = node.integer("bias_after_scale", 1) != 0;
  if (!are_measures(builder, {&x, 1}))
    return map(builder, node.output(), "scale", {x},
               {{"scale", factor}, {"bias", bias}, {"bias_after_scale", is_after}});
  Measure measure = builder.measure(x);
  require(!kFloats.contains(measure.dtype) && factor == std::trunc(factor) && bias == std::trunc(bias),
          "extents that are scaled by a fraction");
  for (Number& number : measure.numbers)
    number = is_after ? number * factor + bias : (number + bias) * factor;
  builder.set(node.output(), measure);
}

void dropout(Builder& builder, const HostNode& node) {
  require(node.integer("is_test", 0) != 0, "training mode");
  if (node.text("mode", "") == "upscale_in_train") return alias(builder, node.output(), operand(node, 0));
  map(builder, node.output(), "scale", {operand(node, 0)}, {{"scale", 1 - constant(builder, node, 2)}});
}

void reduction(Builder& builder, const HostNode& node) {
  require(builder.host_value(node.output()).dtype == builder.tensor(operand(node, 0)).dtype,
          "a result of another dtype");
  reduce(builder, node.output(), node.op.c_str(), operand(node, 0),
         node.integers("axis", integers_of(numbers(builder, node, 1))), node.integer("keepdim", 0) != 0);
}

// For a line that is all -inf, as a mask can leave it, Paddle gives equal shares.
void softmax(Builder& builder, const HostNode& node) {
  const ValueId out = node.output();
  compute(builder, out,
          "maximum(x0, " +
              literal(builder.tensor(operand(node, 0)).dtype == DType::float64 ? -DBL_MAX : -FLT_MAX) + ")",
          {operand(node, 0)});
  map(builder, out, "softmax", {out}, attrs_named(node, {"axis"}));
}

void flatten(Builder& builder, const HostNode& node) {
  Numbers shape = builder.shape(operand(node, 0));
  const auto first = shape.begin() + checked_axis(node.integer("start_axis", 1), shape.size());
  const auto last = shape.begin() + checked_axis(node.integer("stop_axis", 1), shape.size());
  require(first <= last, "an axis is out of range");
  *last = product({first, last + 1});
  shape.erase(first, last);
  reshape(builder, node.output(), operand(node, 0), shape, false);
}

// Paddle keeps a named axis whose extent is not 1, and an unknown one counts as that.
void squeeze_node(Builder& builder, const HostNode& node) {
  const Numbers shape = shape_of(builder, operand(node, 0));
  Extents axes = integers_of(numbers(builder, node, 1));
  const size_t named = axes.size();
  std::erase_if(axes, [&](int64_t axis) {
    return shape[checked_axis(axis, shape.size())].is_known() && shape[checked_axis(axis, shape.size())] != 1;
  });
  require(std::ranges::all_of(
              axes, [&](int64_t axis) { return shape[checked_axis(axis, shape.size())].is_known(); }),
          "an axis that may not have the extent 1");
  named > 0 && axes.empty() ? alias(builder, node.output(), operand(node, 0))
                            : squeeze(builder, node.output(), operand(node, 0), axes);
}

// Each axis counts among those that the earlier ones have made.
void unsqueeze_node(Builder& builder, const HostNode& node) {
  Numbers shape = shape_of(builder, operand(node, 0));
  for (const int64_t axis : integers_of(numbers(builder, node, 1)))
    shape.insert(shape.begin() + checked_axis(axis, shape.size() + 1), 1);
  reshape(builder, node.output(), operand(node, 0), shape, false);
}

void stack(Builder& builder, const HostNode& node) {
  require(are_measures(builder, node.inputs) &&
              std::ranges::all_of(node.inputs, [&](ValueId part) { return builder.measure(part).is_scalar; }),
          "we have this op only for extents");
  concat(builder, node.output(), node.inputs, 0);
}

void split_node(Builder& builder, const HostNode& node) {
  const bool is_even = node.op == "split_with_num";
  const Numbers shape = builder.shape(operand(node, 0));
  const int64_t axis = checked_axis(axis_operand(builder, node, is_even ? 1 : 2), shape.size());
  split(builder, node.outputs, operand(node, 0), axis,
        is_even ? Numbers(node.outputs.size(), Number::of(floored_quotient, shape[axis], node.outputs.size()))
                : numbers(builder, node, 1));
}

void slice_node(Builder& builder, const HostNode& node) {
  const ValueId out = node.output(), x = operand(node, 0);
  const Extents axes = node.integers("axes"), dropped = node.integers("decrease_axis");
  const Extents steps = node.op == "slice" ? Extents(axes.size(), 1) : integers_of(numbers(builder, node, 3));
  const Numbers starts = numbers(builder, node, 1);
  Numbers ends = numbers(builder, node, 2);
  require(std::ranges::all_of(steps, [](int64_t step) { return step > 0; }), "a step backwards");
  // The last element is picked by a slice from -1 to 0.
  for (size_t i = 0; i < std::min({axes.size(), starts.size(), ends.size()}); ++i) {
    if (std::ranges::count(dropped, axes[i]) > 0)
      ends[i] =
          Number::of([](Real start, Real end) { return start == -1 && end == 0 ? Real{INT64_MAX} : end; },
                     starts[i], ends[i]);
  }
  slice(builder, out, x, axes, starts, ends, steps);
  if (!dropped.empty()) squeeze(builder, out, out, dropped);
}

// The other ops that we have under the same name.
void same_op(Builder& builder, const HostNode& node) {
  Attrs attrs =
      attrs_named(node, {"transpose_x", "transpose_y", "upscale_factor", "data_format", "mode", "pad_value"});
  std::vector inputs{builder.tensor(operand(node, 0))};
  if (node.op == "matmul") inputs.push_back(builder.tensor(operand(node, 1)));
  if (node.op == "transpose") attrs.emplace_back("axis", node.integers("perm"));
  if (node.op == "pad")
    attrs.insert(attrs.end(),
                 {{"paddings", node.integers("paddings")}, {"pad_value", constant(builder, node, 1)}});
  if (node.op == "pad3d") attrs.emplace_back("paddings", integers_of(numbers(builder, node, 1)));
  builder.set(node.output(), builder.call(node.op.c_str(), inputs, attrs));
}

void shape(Builder& builder, const HostNode& node) {
  builder.set(node.output(),
              Measure{builder.shape(operand(node, 0)), builder.host_value(node.output()).dtype});
}

constexpr Translation kProgramOpsRows[] = {
    {"abs", as_it_is},
    {"add", arithmetic<sum>},
    {"assign",
     [](Builder& builder, const HostNode& node) { alias(builder, node.output(), operand(node, 0)); }},
    {"cast",
     [](Builder& builder, const HostNode& node) {
       cast(builder, node.output(), operand(node, 0), builder.host_value(node.output()).dtype);
     }},
    {"clip",
     [](Builder& builder, const HostNode& node) {
       map(builder, node.output(), "clip", {operand(node, 0)},
           {{"min", constant(builder, node, 1)}, {"max", constant(builder, node, 2)}});
     }},
    {"concat",
     [](Builder& builder, const HostNode& node) {
       concat(builder, node.output(), node.operand(0), axis_operand(builder, node, 1));
     }},
    {"cos", as_it_is},
    {"divide", arithmetic<quotient>},
    {"dropout", dropout},
    {"elementwise_pow",
     [](Builder& builder, const HostNode& node) {
       power(builder, node.output(), operand(node, 0), operand(node, 1));
     }},
    {"elu", as_it_is},
    {"erf", as_it_is},
    {"exp", as_it_is},
    {"flatten", flatten},
    {"floor_divide", only_on_extents<floored_quotient>},
    {"gelu", as_it_is},
    {"hardsigmoid", as_it_is},
    {"hardswish", as_it_is},
    {"leaky_relu", as_it_is},
    {"log", as_it_is},
    {"matmul", same_op},
    {"max", reduction},
    {"maximum", arithmetic<larger>},
    {"mean", reduction},
    {"minimum", arithmetic<smaller>},
    {"mish", as_it_is},
    {"multiply", arithmetic<multiple>},
    {"pad", same_op},
    {"pad3d", same_op},
    {"pixel_shuffle", same_op},
    {"pow", as_it_is},
    {"prelu", as_it_is},
    {"relu", as_it_is},
    {"relu6", as_it_is},
    {"remainder", only_on_extents<floored_remainder>},
    {"reshape",
     [](Builder& builder, const HostNode& node) {
       reshape(builder, node.output(), operand(node, 0), numbers(builder, node, 1), true);
     }},
    {"rsqrt", as_it_is},
    {"scale", scale},
    {"shape", shape},
    {"shape64", shape},
    {"sigmoid", as_it_is},
    {"silu", as_it_is},
    {"sin", as_it_is},
    {"slice", slice_node},
    {"softmax", softmax},
    {"softplus", as_it_is},
    {"split", split_node},
    {"split_with_num", split_node},
    {"sqrt", as_it_is},
    {"squeeze", squeeze_node},
    {"stack", stack},
    {"strided_slice", slice_node},
    {"subtract", arithmetic<difference>},
    {"sum", reduction},
    {"swish", as_it_is},
    {"tanh", as_it_is},
    {"transpose", same_op},
    {"unsqueeze", unsqueeze_node}};

}  // namespace

Translations other_ops() { return kProgramOpsRows; }

ValueId operand(const HostNode& node, size_t index) {
  const std::vector<ValueId> values = node.operand(index);
  require(values.size() <= 1, "an operand that is a list");
  return values.empty() ? kNoValue : values[0];
}

Numbers numbers(Builder& builder, const HostNode& node, size_t index) {
  Numbers all;
  for (const ValueId value : node.operand(index))
    std::ranges::copy(builder.numbers(value), std::back_inserter(all));
  return all;
}

Attrs attrs_named(const HostNode& node, std::initializer_list<const char*> names) {
  Attrs attrs;
  for (const char* name : names) {
    if (const Attr* attr = node.attr(name)) attrs.push_back(*attr);
  }
  return attrs;
}

}  // namespace kernels::paddle
