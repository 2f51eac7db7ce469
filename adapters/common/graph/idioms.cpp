#include "adapters/common/graph/idioms.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace kernels::adapters {
namespace {

using Real = Number::Real;

bool is_computed_measure(const Builder& builder, ValueId value) { return are_measures(builder, {&value, 1}); }

Number rounded(const Number& number, DType dtype) {
  if (dtype == DType::float32)
    return Number::of([](Real x, Real) -> Real { return static_cast<float>(x); }, number);
  if (dtype == DType::float64)
    return Number::of([](Real x, Real) -> Real { return static_cast<double>(x); }, number);
  return Number::of([](Real x, Real) { return std::trunc(x); }, number);
}

// In rising order, counted from the front.
Extents sorted_axes(Extents axes, size_t rank) {
  for (int64_t& axis : axes) axis = checked_axis(axis, rank);
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is repeated");
  return axes;
}

}  // namespace

Numbers shape_of(Builder& builder, ValueId x) {
  if (!is_computed_measure(builder, x)) return builder.shape(x);
  const Measure measure = builder.measure(x);
  return measure.is_scalar ? Numbers() : Numbers{measure.numbers.size()};
}

bool are_measures(const Builder& builder, std::span<const ValueId> values) {
  return std::ranges::all_of(values, [&](ValueId value) { return builder.is_measure(value); }) &&
         std::ranges::any_of(values, [&](ValueId value) {
           return builder.is_computed(value) || builder.host_value(value).is_measure;
         });
}

void map(Builder& builder, ValueId out, const char* op, const std::vector<ValueId>& operands,
         const Attrs& attrs) {
  const std::vector<Tensor> tensors = builder.alike(operands);
  require(std::ranges::count(tensors, tensors.at(0).dtype, &Tensor::dtype) == std::ssize(tensors),
          "operands of several dtypes");
  builder.set(out, builder.call(op, tensors, attrs));
}

void compute(Builder& builder, ValueId out, const std::string& program,
             const std::vector<ValueId>& operands) {
  map(builder, out, "elementwise", operands, {{"program", program}});
}

void compute_measure(Builder& builder, ValueId out, Number::Function function,
                     const std::vector<ValueId>& operands) {
  require(are_measures(builder, operands), "we have this op only for extents");
  const Measure a = builder.measure(operands.front()), b = builder.measure(operands.back());
  const size_t length = a.numbers.size() == 1 ? b.numbers.size() : a.numbers.size();
  require(operands.size() <= 2 && (b.numbers.size() == 1 || b.numbers.size() == length),
          "lists of extents that do not broadcast");
  Measure result{{}, a.dtype, a.is_scalar && b.is_scalar};
  for (size_t i = 0; i < length; ++i)
    result.numbers.push_back(rounded(
        Number::of(function, a.numbers[i % a.numbers.size()], b.numbers[i % b.numbers.size()]), a.dtype));
  builder.set(out, result);
}

void power(Builder& builder, ValueId out, ValueId x, ValueId exponent) {
  const std::optional<double> number = builder.scalar(exponent);
  if (!number || builder.rank(exponent) > builder.rank(x))
    return compute(builder, out, "pow(x0, x1)", {x, exponent});
  compute(builder, out,
          *number == 2   ? "x0 * x0"
          : *number == 3 ? "x0 * x0 * x0"
                         : "pow(x0, " + literal(*number) + ")",
          {x});
}

void alias(Builder& builder, ValueId out, ValueId x) {
  is_computed_measure(builder, x) ? builder.set(out, builder.measure(x))
                                  : builder.set(out, builder.either(x));
}

void cast(Builder& builder, ValueId out, ValueId x, DType dtype) {
  if (is_computed_measure(builder, x)) {
    require(DTypeSet{DType::int32, DType::int64, DType::float32, DType::float64}.contains(dtype),
            "extents in a short dtype");
    Measure measure = builder.measure(x);
    for (Number& number : measure.numbers)
      number = kFloats.contains(measure.dtype) || kFloats.contains(dtype) ? rounded(number, dtype) : number;
    measure.dtype = dtype;
    return builder.set(out, measure);
  }
  require(dtype == DType::float32 || dtype == DType::float64 || dtype == DType::bfloat16,
          "a result that holds none of our floats");
  const DType from = builder.host_value(x).dtype;
  const Tensor tensor =
      from == DType::any || kFloats.contains(from) ? builder.either(x) : builder.any_tensor(x);
  builder.set(out, tensor.dtype == dtype
                       ? tensor
                       : builder.call("cast", {tensor}, {{"out_dtype", std::string(name_of(dtype))}}));
}

void reshape(Builder& builder, ValueId out, ValueId x, Numbers shape, bool zero_keeps) {
  const Numbers own = shape_of(builder, x);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || !zero_keeps) continue;
    require(axis < own.size(), "an axis is out of range");
    shape[axis] = own[axis];
  }
  if (is_computed_measure(builder, x)) {
    Measure measure = builder.measure(x);
    require(shape.size() <= 1 && (product(shape) == product(own) || shape == Numbers{-1}),
            "a matrix of extents");
    measure.is_scalar = shape.empty();
    return builder.set(out, measure);
  }
  // The graph can then tell that extent, where the other axes stay as they are.
  const auto rest = std::ranges::find(shape, Number(-1));
  if (rest != shape.end() && std::ranges::count(shape, Number(-1)) == 1) {
    Numbers left = own, right = shape;
    right.erase(right.begin() + (rest - shape.begin()));
    std::erase_if(right, [&](const Number& number) {
      const auto same = std::ranges::find(left, number);
      return same != left.end() && (left.erase(same), true);
    });
    if (product(right) == 1) *rest = product(left);
  }
  builder.set(out, builder.reshape(builder.tensor(x), shape));
}

void squeeze(Builder& builder, ValueId out, ValueId x, Extents axes) {
  Numbers shape = shape_of(builder, x);
  if (axes.empty()) {
    require(are_known(shape), "no axes are named, and some extents are unknown");
    std::erase(shape, Number(1));
  }
  axes = sorted_axes(std::move(axes), shape.size());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  reshape(builder, out, x, shape, false);
}

void unsqueeze(Builder& builder, ValueId out, ValueId x, Extents axes) {
  Numbers shape = shape_of(builder, x);
  const size_t rank = shape.size() + axes.size();
  for (const int64_t axis : sorted_axes(std::move(axes), rank)) shape.insert(shape.begin() + axis, 1);
  reshape(builder, out, x, shape, false);
}

void concat(Builder& builder, ValueId out, const std::vector<ValueId>& parts, int64_t axis) {
  require(!parts.empty(), "an input is missing");
  if (are_measures(builder, parts)) {
    Measure whole{{}, builder.measure(parts[0]).dtype};
    for (const ValueId part : parts)
      std::ranges::copy(builder.numbers(part), std::back_inserter(whole.numbers));
    return builder.set(out, whole);
  }
  std::vector<Tensor> tensors = builder.alike(parts);
  const Attrs attrs{{"axis", tensors[0].axis_for(axis)}};
  while (tensors.size() > KERNELS_MAX_TENSORS) {
    tensors[KERNELS_MAX_TENSORS - 1] =
        builder.call("concat", {tensors.begin(), tensors.begin() + KERNELS_MAX_TENSORS}, attrs);
    tensors.erase(tensors.begin(), tensors.begin() + KERNELS_MAX_TENSORS - 1);
  }
  builder.set(out, builder.call("concat", tensors, attrs));
}

void split(Builder& builder, const std::vector<ValueId>& outs, ValueId x, int64_t axis,
           const Numbers& sections) {
  require(outs.size() == sections.size() && outs.size() <= KERNELS_MAX_TENSORS,
          "more than 16 parts, or not one for each output");
  if (outs.size() == 1) return alias(builder, outs[0], x);
  const Tensor tensor = builder.either(x);
  axis = tensor.axis_for(axis);
  const std::vector<Tensor> parts =
      builder.call_all("split", {tensor}, {sections, 1U << axis, [axis](const Extents& extents) {
                                             return Attrs{{"sections", extents}, {"axis", axis}};
                                           }});
  for (size_t i = 0; i < outs.size(); ++i) builder.set(outs[i], parts.at(i));
}

void slice(Builder& builder, ValueId out, ValueId x, Extents axes, const Numbers& starts, const Numbers& ends,
           const Extents& steps) {
  const size_t count = axes.size();
  require(starts.size() == count && ends.size() == count && steps.size() == count &&
              std::ranges::count(steps, 0) == 0,
          "an attribute has the wrong length");
  if (is_computed_measure(builder, x)) {
    Measure measure = builder.measure(x);
    require(count == 1 && !measure.is_scalar && checked_axis(axes[0], 1) == 0, "a matrix of extents");
    const int64_t length = std::ssize(measure.numbers),
                  step = std::clamp<int64_t>(steps[0], -length - 1, length + 1), low = step < 0 ? -1 : 0;
    const auto held = [&](const Numbers& bounds) {
      const int64_t bound = integers_of(bounds)[0];
      return std::clamp(bound < 0 ? bound + length : bound, low, length + low);
    };
    const Numbers all = std::exchange(measure.numbers, {});
    for (int64_t i = held(starts); (held(ends) - i) * step > 0; i += step) measure.numbers.push_back(all[i]);
    return builder.set(out, measure);
  }
  const Tensor tensor = builder.either(x);
  Formula formula{starts, 0};
  std::ranges::copy(ends, std::back_inserter(formula.arguments));
  for (size_t i = 0; i < count; ++i) {
    axes[i] = tensor.axis_for(axes[i]);
    formula.varying_axes |= starts[i].is_known() && ends[i].is_known() ? 0 : 1U << axes[i];
  }
  formula.attrs = [axes, steps](const Extents& bounds) {
    const auto middle = bounds.begin() + std::ssize(axes);
    return Attrs{{"axes", axes},
                 {"starts", Extents(bounds.begin(), middle)},
                 {"ends", Extents(middle, bounds.end())},
                 {"strides", steps}};
  };
  builder.set(out, builder.call("strided_slice", {tensor}, formula));
}

void pick(Builder& builder, ValueId out, ValueId x, int64_t axis, const Number& index) {
  const Numbers shape = shape_of(builder, x);
  axis = checked_axis(axis, shape.size());
  if (is_computed_measure(builder, x)) {
    const Measure all = builder.measure(x);
    return builder.set(
        out,
        Measure{{all.numbers[checked_axis(integers_of({index})[0], all.numbers.size())]}, all.dtype, true});
  }
  Formula formula{{index}, 0, [axis](const Extents& at) {
                    return Attrs{{"axes", {axis}},
                                 {"starts", at},
                                 {"ends", {at[0] == -1 || at[0] == INT64_MAX ? INT64_MAX : at[0] + 1}},
                                 {"decrease_axis", {axis}}};
                  }};
  builder.set(out, builder.call("strided_slice_raw", {builder.tensor(x)}, formula));
}

Tensor raised_to_lowest(Builder& builder, const Tensor& x) {
  if (x.dtype == DType::bfloat16) return x;
  const std::string lowest = literal(x.dtype == DType::float64 ? -DBL_MAX : -FLT_MAX);
  return builder.call("elementwise", {x}, {{"program", "select(x0 - " + lowest + ", x0, " + lowest + ")"}});
}

Formula by_spatial_extents(const Tensor& x, bool depends, std::function<Attrs(const Extents&)> attrs) {
  Numbers extents = depends ? x.shape() : Numbers(x.rank(), 1);
  const uint32_t varying = unknown_among(extents) & ~3U;
  extents.erase(extents.begin(), extents.begin() + 2);
  return {extents, varying, std::move(attrs)};
}

bool are_powers_of_two(const std::vector<double>& scales) {
  return std::ranges::all_of(scales, [](double scale) {
    int exponent = 0;
    return scale >= 1 && std::frexp(scale, &exponent) == 0.5;
  });
}

void normalize(Builder& builder, ValueId out, const char* op, ValueId x,
               const std::vector<ValueId>& parameters, const Attrs& attrs) {
  std::vector<Tensor> inputs{builder.either(x)};
  for (const ValueId parameter : parameters) inputs.push_back(builder.tensor(parameter));
  builder.set(out, builder.call(op, inputs, attrs));
}

void reduce(Builder& builder, ValueId out, const char* op, ValueId x, Extents axes, bool keeps_axes) {
  const Numbers shape = builder.shape(x);
  const auto is_known = [&](int64_t axis) { return shape[checked_axis(axis, shape.size())].is_known(); };
  require(std::string_view(op) != "max" ||
              (axes.empty() ? are_known(shape) : std::ranges::all_of(axes, is_known)),
          "a maximum over an axis that may be empty");
  const Tensor tensor = keeps_axes ? builder.either(x) : builder.tensor(x);
  for (int64_t& axis : axes) axis = tensor.axis_for(axis);
  builder.set(out, builder.call(op, {tensor}, {{"dims", axes}, {"keep_dim", keeps_axes}}));
}

}  // namespace kernels::adapters
