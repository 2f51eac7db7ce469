#include "conformance/outliers.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>
#include "conformance/random.hpp"

namespace kernels::conformance {
namespace {

// Often at an end of each axis, where windows hang over the padding.
size_t generate_position(Random& random, const Operand& operand) {
  const bool at_corner = random.percent(40);
  size_t position = 0;
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int64_t last = operand.strides[axis] == 0 ? 0 : operand.shape[axis] - 1;
    const int64_t index = at_corner ? last * random.between(0, 1) : random.between(0, last);
    position = position * operand.shape[axis] + index;
  }
  return position;
}

Replacements generate_replacements(const Case& drawn, const Arrays& inputs) {
  Random random(~drawn.data_seed);
  const size_t input = drawn.outliers->input;
  const std::vector<double> numbers = inputs[input].numbers();
  // Sums of the first overflow, and squares of the second.
  const double largest = precision_of(drawn.id.dtype).largest();
  const double huge = random.pick({0.88 * largest, std::pow(largest, 0.78)});
  Replacements replacements{input};
  for (int64_t left = random.pick({1, 1, 1, 2, 3, 8}); left > 0; --left) {
    const size_t position = generate_position(random, *drawn.inputs[input]);
    // Another sign would change that of the product with a zero.
    replacements.values[position] = drawn.outliers->huge ? std::copysign(huge, numbers[position])
                                                         : random.pick({kNaN, kInfinity, -kInfinity});
  }
  return replacements;
}

// Inputs on which the reference's result changes wherever a huge value is a term. The values themselves will
// not do: two of them can cancel, and a negative power of one vanishes.
Arrays tracing_inputs(const Runtime& runtime, const Case& drawn, Replacements replacements, Arrays inputs) {
  if (!drawn.outliers->huge || !drawn.inputs[replacements.input]->summed) return inputs;
  if (!drawn.tolerance.is_convolution) {
    for (auto& [position, value] : replacements.values) value = kNaN;
    return make_inputs(runtime, drawn, replacements);
  }
  // These are finite, so they leave no trace under a zero tap.
  Random random(drawn.data_seed);
  Array& input = inputs[replacements.input];
  std::vector<double> numbers = input.numbers();
  for (const auto& [position, value] : replacements.values) {
    numbers[position] = (1 + random.unit()) * std::max(0x1p200, std::abs(value) / 2);
  }
  input = {DType::float64, input.shape, numbers};
  return inputs;
}

bool is_filter(const Operand& operand) { return operand.has_role(KERNELS_ROLE_FILTER); }
bool is_image(const Operand& operand) { return operand.shape.size() > 1 && !is_filter(operand); }

int64_t index_along(const Operand& operand, size_t axis, size_t position) {
  for (size_t i = operand.shape.size(); --i > axis;) position /= operand.shape[i];
  return static_cast<int64_t>(position % operand.shape[axis]);
}

// Along such an axis, one outlier stands at every index.
bool is_broadcast(const Operand& operand, size_t axis) {
  return operand.strides[axis] == 0 && operand.shape[axis] > 1;
}

// Whether a tap may meet the channel of an image's element. Groups are not told apart on the filter's second
// axis.
bool may_meet(const Case& drawn, const Operand& filter, size_t tap, const Operand& image, size_t element) {
  const size_t channel_axis = drawn.has_channels_last() ? image.shape.size() - 1 : 1;
  if (is_broadcast(filter, 0) || is_broadcast(filter, 1) || is_broadcast(image, channel_axis)) return true;
  const int64_t channel = index_along(image, channel_axis, element);
  return channel == index_along(filter, 0, tap) || channel % filter.shape[1] == index_along(filter, 1, tap);
}

}  // namespace

OutlierOracle::OutlierOracle(const Runtime& runtime, const Case& drawn, const Oracle& plain)
    : case_(drawn),
      plain_(plain),
      replacements_(generate_replacements(drawn, plain.inputs())),
      inputs_(make_inputs(runtime, drawn, replacements_)),
      oracle_(runtime, drawn, tracing_inputs(runtime, drawn, replacements_, inputs_)) {}

// A kernel may spoil a result that does not hold a NaN or an infinity, and compute it again in another order.
// Padding does so in the channels that a tap joins. Winograd's transforms spread such a value over its tile,
// and only the other samples are known to lie outside that.
bool OutlierOracle::may_round_differently(const Operand& output, size_t position) const {
  const Operand& input = *case_.inputs[replacements_.input];
  const auto any_outlier = [&](const auto& is_near) {
    return std::ranges::any_of(replacements_.values, [&](const auto& value) { return is_near(value.first); });
  };
  if (!case_.promises_locality()) {
    return !is_image(input) || !is_image(output) || is_broadcast(input, 0) || any_outlier([&](size_t at) {
      return index_along(input, 0, at) == index_along(output, 0, position);
    });
  }
  if (!case_.tolerance.is_convolution || case_.outliers->huge) return false;
  return any_outlier([&](size_t at) {
    return (is_filter(input) && is_image(output) && may_meet(case_, input, at, output, position)) ||
           (is_image(input) && is_filter(output) && may_meet(case_, output, position, input, at));
  });
}

std::string OutlierOracle::judge(size_t index, const Array& result, const Array& plain_result) {
  const bool huge = case_.outliers->huge;
  // A sum that holds a huge term may overflow on the way.
  if (!huge) {
    const std::string fault = oracle_.judge(index, result);
    if (!fault.empty()) return fault + ", once " + describe(case_, *case_.outliers);
  }
  const Operand& output = *case_.outputs[index];
  const std::vector<double> expected = oracle_.expected(index).numbers();
  const std::vector<double> plain_expected = plain_.expected(index).numbers();
  const std::vector<double> got = result.numbers();
  const size_t size = size_of(result.dtype);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::memcmp(&result.bytes[i * size], &plain_result.bytes[i * size], size) == 0) continue;
    const bool is_reached =
        expected[i] != plain_expected[i] || std::signbit(expected[i]) != std::signbit(plain_expected[i]);
    // An activation may give an infinity the result that a finite sum has too, up to its rounding.
    if (case_.tolerance.has_activation && precision_of(result.dtype).round(expected[i]) == got[i]) continue;
    if (is_reached || may_round_differently(output, i)) continue;
    std::ostringstream text;
    text.precision(size == sizeof(double) ? 17 : 9);
    text << "not local: " << element_name(output, i) << " goes from " << plain_result.numbers()[i] << " to "
         << got[i] << " once " << describe(case_, *case_.outliers) << " that its terms do not hold";
    return text.str();
  }
  return {};
}

}  // namespace kernels::conformance
