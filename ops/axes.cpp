#include "ops/axes.hpp"

#include <algorithm>
#include <bit>

namespace kernels::ops {
namespace {

// The input that an output is the gradient or the new value of, if it is present and has the same shape.
std::optional<size_t> twin_of(const Call& call, size_t output) {
  const KernelsMeaning& meaning = call.op->output_meanings[output];
  const char* name = meaning.is_gradient != 0 ? meaning.primal : meaning.updates;
  for (size_t i = 0; name != nullptr && i < call.inputs.size(); ++i) {
    const KernelsMeaning& other = call.op->input_meanings[i];
    if (call.inputs[i] && other.is_gradient == 0 && std::string_view(name) == other.primal &&
        call.input(i).shape == call.output(output).shape)
      return i;
  }
  return std::nullopt;
}

// Renumbers the axes of a rule for a caller whose images are channels last.
void move_channels_last(const Call& call, KernelsAxisRule& rule) {
  const auto written = [&](size_t input, size_t axis) {
    if (axis == 0 || (call.op->inputs[input].flags & kImage) == 0) return axis;
    return axis == 1 ? call.input(input).rank() - 1 : axis - 1;
  };
  rule.axis = static_cast<int32_t>(written(rule.input, rule.axis));
  if (!std::has_single_bit(rule.held_inputs)) return;
  const size_t held = std::countr_zero(rule.held_inputs);
  const uint32_t axes = std::exchange(rule.held_axes, 0);
  for (size_t axis = 0; axis < call.input(held).rank(); ++axis)
    rule.held_axes |= (axes >> axis & 1U) << written(held, axis);
}

}  // namespace

void follow(KernelsAxisRule& rule, size_t input, size_t axis, int64_t scale, int64_t offset,
            int64_t divisor) {
  rule.input = static_cast<int32_t>(input);
  rule.axis = static_cast<int32_t>(axis);
  rule.scale = scale;
  rule.offset = offset;
  rule.divisor = divisor;
  rule.held_inputs = rule.held_axes = 0;
}

void fix(KernelsAxisRule& rule, int64_t extent) { follow(rule, 0, 0, 0, extent); }

void align(KernelsAxisRule& rule, size_t axis) {
  follow(rule, 0, axis);
  rule.aligned_inputs = 1;
}

void align_all_axes(const Call& /*given*/, const Call& /*call*/, size_t /*output*/, AxisRules& rules) {
  for (size_t axis = 0; axis < rules.size(); ++axis) align(rules[axis], axis);
}

void hold(KernelsAxisRule& rule, size_t input, uint32_t axes) {
  rule.held_inputs = 1U << input;
  rule.held_axes = axes;
}

uint32_t image_inputs(const Call& call) {
  uint32_t images = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] && (call.op->inputs[i].flags & kImage) != 0) images |= 1U << i;
  }
  return images;
}

AxisRules axis_rules(const Call& given, const Call& call, size_t output) {
  const Shape& shape = call.output(output).shape;
  const std::optional<size_t> twin = twin_of(call, output);
  AxisRules rules(shape.size(), {.struct_size = sizeof(KernelsAxisRule), .period = 1});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (twin) {
      follow(rules[axis], *twin, axis);
      continue;
    }
    fix(rules[axis], shape[axis]);
    rules[axis].held_axes = ~uint32_t{0};
    for (size_t i = 0; i < call.inputs.size(); ++i) rules[axis].held_inputs |= call.inputs[i] ? 1U << i : 0;
  }
  if (call.op->axes) call.op->axes(given, call, output, rules);
  if (!call.channels_last) return rules;
  for (KernelsAxisRule& rule : rules) move_channels_last(call, rule);
  if ((call.op->outputs[output].flags & kImage) != 0 && rules.size() > 2)
    std::rotate(rules.begin() + 1, rules.begin() + 2, rules.end());
  return rules;
}

}  // namespace kernels::ops
