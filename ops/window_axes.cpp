#include "ops/window_axes.hpp"

#include <algorithm>
#include <bit>

#include "ops/network.hpp"
#include "ops/window.hpp"

namespace kernels::ops {
namespace {

uint32_t inputs_with(const Call& call, std::initializer_list<KernelsRole> roles) {
  uint32_t found = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] && std::ranges::count(roles, call.op->input_meanings[i].role) > 0) found |= 1U << i;
  }
  return found;
}

size_t first_of(uint32_t inputs) { return std::countr_zero(inputs); }

const Attr* pass_attr(const Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.pass_attrs, name, &Attr::name);
  return found == call.pass_attrs.end() ? nullptr : &*found;
}

// The window that inference has worked out along one spatial axis.
Axis window_along(const Call& call, size_t i) {
  const auto entry = [&](const char* name, size_t at) { return pass_attr(call, name)->ints[at]; };
  return {entry("input_size", i), entry("output_size", i),  entry("kernel_size", i),     entry("strides", i),
          entry("dilations", i),  entry("paddings", 2 * i), entry("paddings", 2 * i + 1)};
}

bool is_set(const Call& given, std::string_view name) {
  return given.has_attr(name) && (given.flag(name) || !given.attr(name).ints.empty());
}

// The extent of the result along a spatial axis, from that of the input `data`.
void follow_window(Placement placement, const Call& given, const Call& call, size_t data, size_t axis,
                   KernelsAxisRule& rule) {
  const int64_t extent = rule.offset;
  if (is_set(given, "output_size") || is_set(given, "adaptive") || is_set(given, "global_pooling"))
    return fix(rule, extent);
  const Axis window = window_along(call, axis - 2);
  const bool same = given.attr("padding_algorithm").text == "SAME";
  if (placement == Placement::transposed) {
    // There, SAME's padding depends on the extent in a way that no rule can state.
    if (same) return;
    follow(rule, data, axis, window.stride, extent - window.out * window.stride);
  } else if (same) {
    return follow(rule, data, axis, 1, window.stride - 1, window.stride);
  } else {
    int64_t offset = window.pad_before + window.pad_after - window.span() + window.stride;
    // Rounding up adds a window, unless that would start beyond the data.
    if (is_set(given, "ceil_mode"))
      offset = std::clamp(window.pad_before + window.stride - 1, offset - 1, offset + window.stride - 1);
    follow(rule, data, axis, 1, offset, window.stride);
  }
  if (const uint32_t filters = inputs_with(call, {KERNELS_ROLE_FILTER}); filters != 0)
    hold(rule, first_of(filters), kSpatialAxes);
}

// Says which positions of the inputs on the other side a position reads. With `has_window` it has a window
// among them, and otherwise it lies in their windows.
void read_window(const Axis& window, bool has_window, uint32_t other_side, KernelsAxisRule& rule) {
  rule.windowed_inputs = other_side;
  rule.span = window.span();
  rule.step = has_window ? window.stride : 1;
  rule.period = has_window ? 1 : window.stride;
  rule.first = has_window ? -window.pad_before : window.pad_before - window.span() + 1;
}

// The call's attributes, with other paddings along the axis of its bands.
Attrs with_paddings(const Call& call, int64_t before, int64_t after) {
  Attrs attrs = call.attrs;
  const size_t axis = band_axis(call);
  for (Attr& attr : attrs) {
    if (attr.name == "paddings")
      std::tie(attr.ints[2 * axis], attr.ints[2 * axis + 1]) = std::pair(before, after);
    if (attr.name == "data_format" && call.channels_last) attr.text = "NHWC";
  }
  return attrs;
}

}  // namespace

size_t band_axis(const Call& call) {
  const auto is_line = [](const MaybeValue& image) {
    return image && image->rank() == 4 && image->shape[2] == 1 && image->shape[3] > 1;
  };
  return is_line(call.inputs[0]) && is_line(call.outputs[0]) ? 1 : 0;
}

Attrs window_band(const Call& call, Range results, Range sources) {
  const Axis window = window_along(call, band_axis(call));
  const int64_t first = results.begin * window.stride - window.pad_before;
  const int64_t end = first + (results.size() - 1) * window.stride + window.span();
  // With ceil_mode the last window may hang over the padding, which an average must not count.
  return with_paddings(call, sources.begin - first,
                       std::clamp<int64_t>(end - sources.end, 0, window.pad_after));
}

Attrs transposed_band(const Call& call, Range results, Range sources) {
  const Axis window = window_along(call, band_axis(call));
  const int64_t before = results.begin + window.pad_before - sources.begin * window.stride;
  const int64_t after = (sources.size() - 1) * window.stride + window.span() - before - results.size();
  Attr sizes = call.attr("output_size");
  sizes.ints[band_axis(call)] = results.size();
  return with_attr(with_paddings(call, before, std::max<int64_t>(after, 0)), sizes);
}

void window_axis_rules(Placement placement, const Call& given, const Call& call, size_t output,
                       AxisRules& rules) {
  const KernelsRole role = call.op->output_meanings[output].role;
  const uint32_t data = inputs_with(call, {KERNELS_ROLE_DATA});
  const uint32_t results = inputs_with(call, {KERNELS_ROLE_RESULT});
  const uint32_t residuals = inputs_with(call, {KERNELS_ROLE_RESIDUAL});
  const uint32_t filters = inputs_with(call, {KERNELS_ROLE_FILTER});
  if (role == KERNELS_ROLE_BIAS) return follow(rules[0], first_of(results), 1);
  if (role == KERNELS_ROLE_FILTER) return;

  // A gradient has the extents of its twin among the inputs already.
  const bool is_data = role == KERNELS_ROLE_DATA;
  if (!is_data && (results | residuals) != 0) {
    for (size_t axis = 0; axis < rules.size(); ++axis)
      follow(rules[axis], first_of(results | residuals), axis);
  } else if (!is_data) {
    follow(rules[0], first_of(data), 0);
    if (filters == 0) {
      follow(rules[1], first_of(data), 1);
    } else if (placement == Placement::transposed) {
      follow(rules[1], first_of(filters), 1, call.attr("groups").integer);
      hold(rules[1], first_of(filters), 1U);  // by default, the groups follow it
    } else {
      follow(rules[1], first_of(filters), 0);
    }
    for (size_t axis = 2; axis < rules.size(); ++axis)
      follow_window(placement, given, call, first_of(data), axis, rules[axis]);
  }

  for (KernelsAxisRule& rule : rules) rule.aligned_inputs = residuals;
  rules[0].aligned_inputs = image_inputs(call);
  if (filters == 0) rules[1].aligned_inputs = image_inputs(call);
  const Attr* kind = pass_attr(call, "window");
  if ((kind != nullptr && kind->text != "sliding") ||
      inputs_with(call, {KERNELS_ROLE_MASK, KERNELS_ROLE_INDICES}) != 0)
    return;
  for (size_t axis = 2; axis < rules.size(); ++axis) {
    read_window(window_along(call, axis - 2), is_data == (placement == Placement::transposed),
                is_data ? results : data, rules[axis]);
  }
}

}  // namespace kernels::ops
