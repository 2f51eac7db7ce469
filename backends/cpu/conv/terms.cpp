#include "conv/terms.hpp"

#include <numeric>

#include "tile/range.hpp"

namespace kernels::cpu {
namespace {

// Along one axis, the indices into the two inputs of the terms of the result at `at`.
struct Progression {
  int64_t first = 0;
  int64_t second = 0;
  Terms::Step step;
};

// Input i = o * stride + t * dilation - pad_before. One of o and t is fixed, and the other is free.
Progression over_inputs(const plugin::Axis& axis, int64_t offset, int64_t free_count, int64_t free_step) {
  const Range free = steps_into({0, axis.in}, offset, free_step).within({0, free_count});
  if (free.empty()) return {};
  return {offset + free.begin * free_step, free.begin, {free.size(), free_step, 1}};
}

// The same relation with i fixed: rising taps, and falling outputs.
Progression over_outputs(const plugin::Axis& axis, int64_t at) {
  const int64_t padded = at + axis.pad_before, divisor = std::gcd(axis.stride, axis.dilation);
  const Range taps = steps_into({padded - (axis.out - 1) * axis.stride, padded + 1}, 0, axis.dilation)
                         .within({0, axis.kernel});
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const int64_t start = padded - tap * axis.dilation;
    if (start % axis.stride != 0) continue;
    const int64_t tap_step = axis.stride / divisor;
    return {
        start / axis.stride, tap, {ceil_div(taps.end - tap, tap_step), -axis.dilation / divisor, tap_step}};
  }
  return {};
}

Progression along(const plugin::Axis& axis, Direction direction, int64_t at) {
  if (direction == Direction::input_grad) return over_outputs(axis, at);
  if (direction == Direction::forward)
    return over_inputs(axis, at * axis.stride - axis.pad_before, axis.kernel, axis.dilation);
  return over_inputs(axis, at * axis.dilation - axis.pad_before, axis.out, axis.stride);
}

}  // namespace

Results::Results(const Layer& layer)
    : layer_(layer),
      first_(layer.source()),
      second_(layer.direction == Direction::filter_grad ? layer.out_image() : layer.filter()) {
  const bool filter_grad = layer.direction == Direction::filter_grad;
  const ImageView result = filter_grad ? layer.filter() : layer.target();
  outer_ = result.extents[0];
  inner_ = result.channels;
  inner_stride_ = result.channel_stride;
  extents_ = {result.extents[kDepth], result.extents[kHeight], result.extents[kWidth]};
  strides_ = result.strides;
}

Results::Result Results::operator[](int64_t index) const {
  Result result{.inner = index % inner_};
  index /= inner_;
  for (size_t axis = 3; axis-- > 0; index /= extents_[axis]) result.at[axis] = index % extents_[axis];
  result.outer = index;
  return result;
}

Results::Result Results::at_offset(int64_t offset) const {
  Result result{offset / strides_[0], offset / inner_stride_ % inner_};
  for (size_t axis = 0; axis < 3; ++axis) result.at[axis] = offset / strides_[kDepth + axis] % extents_[axis];
  return result;
}

void Results::advance(Result& result) const {
  if (++result.inner < inner_) return;
  result.inner = 0;
  for (size_t axis = 3; axis-- > 0;) {
    if (++result.at[axis] < extents_[axis]) return;
    result.at[axis] = 0;
  }
  ++result.outer;
}

Terms Results::terms(const Result& result) const {
  Terms terms;
  const int64_t group_in = layer_.group_in(), group_out = layer_.group_out();
  const bool filter_grad = layer_.direction == Direction::filter_grad;
  if (filter_grad) {
    terms.first = (result.outer / group_out * group_in + result.inner) * first_.channel_stride;
    terms.second = result.outer * second_.channel_stride;
    terms.steps.front() = {layer_.batch, first_.strides[0], second_.strides[0]};
  } else {
    const bool forward = layer_.direction == Direction::forward;
    const int64_t group = result.inner / (forward ? group_out : group_in);
    terms.first = result.outer * first_.strides[0] + group * layer_.source_channels() * first_.channel_stride;
    terms.second =
        forward ? result.inner * layer_.out_stride()
                : group * group_out * layer_.out_stride() + result.inner % group_in * layer_.in_stride();
    terms.steps.back() = {layer_.source_channels(), first_.channel_stride,
                          forward ? layer_.in_stride() : layer_.out_stride()};
  }
  for (size_t axis = kDepth; axis < kAxes; ++axis) {
    const auto [first, second, step] = along(layer_.axes[axis - 1], layer_.direction, result.at[axis - 1]);
    terms.first += first * first_.strides[axis];
    terms.second += second * second_.strides[axis];
    // A step that is never taken may be too large to multiply.
    terms.steps[filter_grad ? axis : axis - 1] =
        step.count > 1
            ? Terms::Step{step.count, step.first * first_.strides[axis], step.second * second_.strides[axis]}
            : Terms::Step{step.count};
  }
  return terms;
}

}  // namespace kernels::cpu
