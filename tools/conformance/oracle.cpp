#include "conformance/oracle.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

// The slope of hardswish at 3, and the greatest of leaky_relu that is drawn.
constexpr double kSteepestActivation = 1.5;

// The error that a sum may have, as a share of the sum of absolute terms.
double tolerance_of(Accuracy accuracy, const Precision& precision) {
  if (accuracy == Accuracy::exact_sums) return 0;
  if (accuracy == Accuracy::subnormal_sums) return 1.0 / 16;
  return precision.digits > 24 ? 1e-13 : 1e-5;
}

// Empty if `is_right` holds for every number.
template <class IsRight>
std::string report(const Operand& output, const std::vector<double>& got, const std::vector<double>& expected,
                   const IsRight& is_right) {
  std::vector<size_t> wrong;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!is_right(i)) wrong.push_back(i);
  }
  if (wrong.empty()) return {};
  const size_t parts = kComplexes.contains(output.dtype) ? 2 : 1;
  std::ostringstream text;
  text.precision(size_of(output.dtype) / parts == 8 ? 17 : 9);
  text << "wrong result: " << element_name(output, wrong[0] / parts) << " is " << got[wrong[0]]
       << ", expected " << expected[wrong[0]];
  if (wrong.size() > 1) {
    text << "; " << wrong.size() << " of " << got.size() << " are wrong, the last at "
         << element_name(output, wrong.back() / parts);
  }
  return text.str();
}

}  // namespace

std::string element_name(const Operand& operand, size_t position) {
  Shape index(operand.shape.size());
  for (size_t axis = index.size(); axis-- > 0;) {
    index[axis] = static_cast<int64_t>(position) % operand.shape[axis];
    position /= operand.shape[axis];
  }
  return operand.name + to_text(index);
}

Oracle::Oracle(const Runtime& runtime, const Case& drawn, Arrays inputs)
    : runtime_(runtime), case_(drawn), inputs_(std::move(inputs)) {
  if (drawn.tolerance.accuracy == Accuracy::unknown || drawn.damage == Damage::scrambled) return;
  for (Array& input : inputs_) {
    if (!input || drawn.damage != Damage::outside || !kIntegers.contains(input.dtype)) continue;
    std::vector<double> positions = input.numbers();
    const auto is_outside = [&](double at) { return at < 0 || at >= static_cast<double>(drawn.plane); };
    std::ranges::replace_if(positions, is_outside, -1);
    input = {input.dtype, input.shape, positions};
  }
  expected_ = run_reference(false);
}

Arrays Oracle::run_reference(bool absolute) const {
  const auto dtype_for = [&](DType dtype) {
    if (case_.tolerance.is_exact()) return dtype;
    return case_.tolerance.has_coordinates && dtype != DType::float64 ? DType::float32 : widened(dtype);
  };
  Arrays inputs = inputs_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (case_.tolerance.is_exact() || !is_floating(inputs[i].dtype)) continue;
    std::vector<double> numbers = inputs[i].numbers();
    if (absolute && case_.inputs[i]->summed) {
      for (double& number : numbers) number = std::abs(number);
    }
    inputs[i] = {dtype_for(inputs[i].dtype), inputs[i].shape, numbers};
  }
  Arrays outputs;
  for (const auto& output : case_.outputs) {
    outputs.push_back(output ? Array(dtype_for(output->dtype), output->shape) : Array());
  }
  const auto tensors = [](Arrays& arrays) {
    std::vector<Tensor> all;
    for (Array& array : arrays) all.push_back(array.tensor());
    return all;
  };
  Attrs attrs = case_.attrs;
  if (absolute && case_.tolerance.has_activation) {
    std::erase_if(attrs, [](const Attr& attr) { return attr.name == "activation"; });
    attrs.emplace_back("activation", "identity");
  }
  runtime_.op(case_.id.op, "reference").run(tensors(inputs), tensors(outputs), attrs);
  return outputs;
}

std::string Oracle::judge(size_t index, const Array& result) {
  if (expected_.empty() ||
      (result.dtype == expected_[index].dtype && is_same(result.bytes, expected_[index].bytes)))
    return {};
  const bool is_sum = case_.tolerance.accuracy == Accuracy::sums ||
                      case_.tolerance.accuracy == Accuracy::exact_sums ||
                      case_.tolerance.accuracy == Accuracy::subnormal_sums;
  if (is_sum && is_floating(result.dtype)) return judge_sums(index, result);
  if (case_.tolerance.accuracy == Accuracy::scaled) return judge_scaled(index, result);
  if (case_.tolerance.accuracy == Accuracy::unknown) return judge_roughly(index, result);
  const std::vector<double> got = result.numbers();
  const std::vector<double> expected = expected_[index].numbers();
  return report(*case_.outputs[index], got, expected, [&](size_t i) {
    if (case_.tolerance.accuracy == Accuracy::converted && std::isnan(expected[i])) return std::isnan(got[i]);
    if (!case_.tolerance.is_exact()) {
      const bool has_sign = case_.tolerance.accuracy != Accuracy::signed_values ||
                            std::signbit(got[i]) == std::signbit(expected[i]);
      return (got[i] == expected[i] && has_sign) || (std::isnan(got[i]) && std::isnan(expected[i]));
    }
    const size_t size = result.bytes.size() / got.size();
    return std::memcmp(&result.bytes[i * size], &expected_[index].bytes[i * size], size) == 0;
  });
}

std::string Oracle::judge_roughly(size_t index, const Array& result) const {
  const std::vector<double> got = result.numbers();
  const std::vector<double> expected = expected_[index].numbers();
  // Half the digits may be lost to another order of summing; integers get no slack.
  const int digits = std::min(precision_of(result.dtype).digits, precision_of(case_.id.dtype).digits);
  const double tolerance = is_floating(result.dtype) ? std::exp2(-0.5 * digits) : 0;
  const double slack = tolerance * largest_finite(expected);
  return report(*case_.outputs[index], got, expected, [&](size_t i) {
    return std::isfinite(expected[i]) ? std::abs(got[i] - expected[i]) <= slack : !std::isfinite(got[i]);
  });
}

// The error is measured against the result, and against the size of the terms that may cancel in it.
std::string Oracle::judge_scaled(size_t index, const Array& result) const {
  const Operand& output = *case_.outputs[index];
  const std::vector<double> terms = case_.family->error_scales(case_, inputs_, index);
  const Precision precision = precision_of(result.dtype);
  const double tolerance = tolerance_of(case_.tolerance.accuracy, precision_of(case_.id.dtype));
  const std::vector<double> got = result.numbers(), expected = expected_[index].numbers();
  return report(output, got, expected, [&](size_t i) {
    if (!std::isfinite(expected[i])) return !std::isfinite(got[i]);
    const double slack = tolerance * (terms[terms.size() == 1 ? 0 : i] + std::abs(expected[i]));
    return got[i] >= precision.round(expected[i] - slack) && got[i] <= precision.round(expected[i] + slack);
  });
}

// A result is right if it is the rounding of some number within the slack of the exact sum.
std::string Oracle::judge_sums(size_t index, const Array& result) {
  const Precision precision = precision_of(result.dtype);
  const double tolerance = tolerance_of(case_.tolerance.accuracy, precision);
  const double unit = std::ldexp(1, -precision.digits);
  const double subnormal_step = precision.smallest();
  const std::vector<double> got = result.numbers();
  const std::vector<double> expected = expected_[index].numbers();
  const bool is_local = case_.promises_locality();
  // The order of a sum does not decide between an infinity and NaN, unless a part of it overflows in float16.
  const bool keeps_infinities = case_.id.mode.strict && !case_.tolerance.has_powers &&
                                !(case_.tolerance.more_roundings > 0 && result.dtype == DType::float16);

  const auto within = [&](const std::vector<double>& absolute_sums) {
    const double largest_sum = largest_finite(absolute_sums);
    return report(*case_.outputs[index], got, expected, [&](size_t i) {
      if (!std::isfinite(expected[i])) {
        if (!keeps_infinities) return !std::isfinite(got[i]);
        return std::isnan(expected[i]) ? std::isnan(got[i]) : got[i] == expected[i];
      }
      const double terms = std::abs(absolute_sums[i]);
      if (is_local && terms == 0 && expected[i] == 0) return got[i] == 0;
      const bool parts_are_exact = case_.tolerance.accuracy == Accuracy::exact_sums && terms * unit <= 1;
      double slack = tolerance * (is_local ? terms : largest_sum);
      if (case_.tolerance.more_roundings > 0 && !parts_are_exact)
        slack += case_.tolerance.more_roundings * (terms * unit + subnormal_step);
      if (case_.tolerance.has_activation)
        slack = kSteepestActivation * slack + tolerance * std::abs(expected[i]);
      return got[i] >= precision.round(expected[i] - slack) && got[i] <= precision.round(expected[i] + slack);
    });
  };
  if (within(expected).empty()) return {};
  if (absolute_sums_.empty()) absolute_sums_ = run_reference(true);
  return within(absolute_sums_[index].numbers());
}

}  // namespace kernels::conformance
