// One element of an input is moved by two steps in either direction. That gives four slopes of each output
// element, which enclose its derivative under curvature, under noise, and on either side of a kink. Weighted
// by the output's gradient, those ranges add up to the range that the input's gradient must lie in.
#include "conformance/finite_differences.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <sstream>
#include "conformance/custom_ops.hpp"
#include "conformance/trial.hpp"

namespace kernels::conformance {
namespace {

constexpr int kDraws = 200;
constexpr int64_t kPreferredElements = 4096;
constexpr int kRandomProbes = 4;
// Two kinks within one step can hide a slope, so a mismatch counts only if it recurs at this many points
// nearby.
constexpr int kConfirmations = 2;

using Numbers = std::vector<double>;
using Values = std::map<std::string, Array>;  // by the tensor's name

// The step that suits a dtype, which is also the relative error that its gradients may have.
double step_of(DType dtype) {
  if (dtype == DType::bfloat16) return 0x1p-3;
  if (dtype == DType::float16) return 0x1p-4;
  return dtype == DType::float32 ? 0x1p-7 : 0x1p-10;
}

double ulp_of(DType dtype) { return std::ldexp(1, 1 - precision_of(dtype).digits); }

DType coarser(DType a, DType b) { return ulp_of(a) > ulp_of(b) ? a : b; }

bool is_finite(const Numbers& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

// A planned call, which finds its inputs by name and converts them to its own dtypes.
class Call {
 public:
  Call(const Runtime& runtime, const std::string& backend, Case call, const Options& options)
      : site_{runtime, runtime.device(backend), nullptr, Placement::guarded, std::byte{0xFF}},
        case_(std::move(call)),
        plan_(runtime.op(case_.id.op, backend)
                  .prepare(descriptors(case_.inputs, site_.device), case_.attrs, options,
                           descriptors(case_.outputs, site_.device))) {}

  const Case& call() const { return case_; }

  Values operator()(const Values& values) const {
    Arrays inputs;
    for (const auto& input : case_.inputs) {
      Array& array = inputs.emplace_back(input ? values.at(input->name) : Array());
      if (input && array.dtype != input->dtype) array = {input->dtype, array.shape, array.numbers()};
    }
    const Trial trial(site_, case_, inputs);
    trial.run(plan_);
    Arrays results = trial.results();
    Values outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i]) outputs[case_.outputs[i]->name] = std::move(results[i]);
    }
    return outputs;
  }

 private:
  Site site_;
  Case case_;
  Plan plan_;
};

// The forward call in the most precise dtype that the backend has for it.
Call most_precise(const Runtime& runtime, const std::string& backend, const Call& own) {
  const DType dtype = own.call().id.dtype;
  for (const DType wider : {DType::float64, DType::float32}) {
    if (!kFloats.contains(dtype) || size_of(wider) <= size_of(dtype)) break;
    Case call = own.call();
    call.id.dtype = wider;
    for (Operands* operands : {&call.inputs, &call.outputs}) {
      for (auto& operand : *operands) {
        if (operand && operand->dtype == dtype) operand->dtype = wider;
      }
    }
    try {
      return {runtime, backend, call, {}};
    } catch (const Error&) {
      continue;
    }
  }
  return own;
}

// What finite differences say of one element of a gradient.
struct Estimate {
  double lowest = 0;
  double highest = 0;
  double terms = 0;     // the sum of their sizes
  double rounding = 0;  // of the forward op's results, over the step

  double middle() const { return (lowest + highest) / 2; }
};

class Comparison {
 public:
  Comparison(const Runtime& runtime, const std::string& backend, const Options& options,
             const GradientCall& call)
      : runtime_(runtime),
        gradient_(runtime, backend, call.gradient, options),
        forward_(runtime, backend, call.forward, {}),
        precise_(most_precise(runtime, backend, forward_)) {}

  // Returns whether any element could be compared.
  bool conduct(Random& random) {
    // Logarithms, roots and their like have a narrower domain.
    for (const bool in_unit_interval : {false, true}) {
      points_.clear();
      in_unit_interval_ = in_unit_interval;
      if (std::ranges::all_of(point(0).outputs,
                              [](const auto& output) { return is_finite(output.second.numbers()); })) {
        return probe_gradients(random);
      }
    }
    return false;
  }

 private:
  struct Point {
    Values inputs;   // of both ops
    Values outputs;  // of the precise forward call
    Values gradients;
  };

  // Point 0 is drawn, and the others lie within 5% of it.
  const Point& point(int index) {
    if (points_.contains(index)) return points_.at(index);
    Random jitter(index);
    Point made;
    const Arrays drawn = make_inputs(runtime_, forward_.call());
    for (size_t i = 0; i < drawn.size(); ++i) {
      if (!drawn[i]) continue;
      Numbers numbers = drawn[i].numbers();
      for (double& number : numbers) {
        if (!is_floating(drawn[i].dtype)) break;
        number = in_unit_interval_ ? 0.15 + 0.65 * std::abs(number) : 2 * number;
        if (index > 0) number *= 0.95 + 0.1 * jitter.unit();
      }
      made.inputs[forward_.call().inputs[i]->name] = {drawn[i].dtype, drawn[i].shape, numbers};
    }
    made.outputs = precise_(made.inputs);
    made.inputs.merge(forward_(made.inputs));
    // What is still missing are the gradients of the outputs.
    const Arrays seeds = make_inputs(runtime_, gradient_.call());
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (seeds[i]) made.inputs.emplace(gradient_.call().inputs[i]->name, seeds[i]);
    }
    made.gradients = gradient_(made.inputs);
    return points_[index] = std::move(made);
  }

  bool probe_gradients(Random& random) {
    bool compared = false;
    for (const auto& gradient : gradient_.call().outputs) {
      if (!gradient || gradient->size() == 0) continue;
      // A sparse gradient is mostly zeros, so its largest element is among those probed.
      const Numbers claimed = point(0).gradients.at(gradient->name).numbers();
      const auto largest =
          std::ranges::max_element(claimed, {}, [](double number) { return std::abs(number); });
      std::set<int64_t> elements{0, gradient->size() - 1, largest - claimed.begin()};
      for (int i = 0; i < kRandomProbes; ++i) elements.insert(random.between(0, gradient->size() - 1));
      for (const int64_t element : elements) compared |= probe(*gradient, element);
    }
    return compared;
  }

  // Returns whether the element could be compared.
  bool probe(const Operand& gradient, size_t element) {
    std::ostringstream finding;
    for (int index = 0; index <= kConfirmations; ++index) {
      const Point& at = point(index);
      const std::optional<Estimate> expected = estimate(at, gradient.meaning.primal, element);
      if (!expected) return false;
      const Numbers claimed = at.gradients.at(gradient.name).numbers();
      if (std::abs(claimed[element] - expected->middle()) <= slack(at, *expected, gradient, claimed))
        return true;
      if (index > 0) continue;
      finding << "wrong gradient: " << element_name(gradient, element) << " is " << claimed[element]
              << ", but finite differences give " << expected->middle() << ", for "
              << describe(forward_.call());
    }
    throw Finding(finding.str());
  }

  // A gradient may cancel to much less than the numbers that it is computed from.
  double slack(const Point& at, const Estimate& expected, const Operand& gradient,
               const Numbers& claimed) const {
    const DType dtype = coarser(gradient.dtype, gradient_.call().id.dtype);
    double largest_seed = 0;
    for (const auto& [name, output] : at.outputs)
      largest_seed = std::max(largest_seed, largest_finite(seed_of(at, name)));
    return 1.5 * (expected.highest - expected.lowest) + 4 * expected.rounding +
           step_of(dtype) * std::max(expected.terms, largest_finite(claimed)) +
           4 * ulp_of(coarser(dtype, DType::float32)) * largest_seed;
  }

  // The gradient that is given for a forward output; nothing if the gradient op takes none.
  Numbers seed_of(const Point& at, const std::string& output) const {
    for (const std::optional<Operand>& input : gradient_.call().inputs) {
      if (input && input->meaning.is_gradient != 0 && output == input->meaning.primal &&
          is_floating(input->dtype))
        return at.inputs.at(input->name).numbers();
    }
    return {};
  }

  // Nothing if a step leaves the op's domain.
  std::optional<Estimate> estimate(const Point& at, const std::string& input, size_t element) const {
    const Operand& operand = *find_operand(precise_.call().inputs, input);
    DType dtype = coarser(operand.dtype, precise_.call().id.dtype);
    for (const auto& [name, output] : at.outputs) dtype = coarser(dtype, output.dtype);
    const double step = step_of(dtype);

    Values inputs = at.inputs;
    Numbers numbers = inputs.at(input).numbers();
    const double origin = numbers[element];
    std::vector<std::pair<double, Values>> moves;
    for (const double share : {-1.0, -0.5, 0.5, 1.0}) {
      numbers[element] = precision_of(operand.dtype).round(origin + share * step);
      inputs[input] = {operand.dtype, operand.shape, numbers};
      moves.emplace_back(numbers[element] - origin, precise_(inputs));
    }

    Estimate sum;
    for (const auto& [name, output] : at.outputs) {
      const Numbers seed = seed_of(at, name);
      const Numbers base = output.numbers();
      Numbers lowest(seed.size(), HUGE_VAL);
      Numbers highest(seed.size(), -HUGE_VAL);
      for (const auto& [distance, outputs] : moves) {
        const Numbers moved = outputs.at(name).numbers();
        for (size_t i = 0; i < seed.size(); ++i) {
          const double term = seed[i] * (moved[i] - base[i]) / distance;
          if (!std::isfinite(term)) return std::nullopt;
          lowest[i] = std::min(lowest[i], term);
          highest[i] = std::max(highest[i], term);
        }
      }
      // Results that did not move may each have lost a change to rounding.
      const double lost = ulp_of(dtype) * largest_finite(base) / step;
      for (size_t i = 0; i < seed.size(); ++i) {
        sum.lowest += lowest[i];
        sum.highest += highest[i];
        sum.terms += std::abs(lowest[i] + highest[i]) / 2;
        // With two arguments, hypot would tie the programs to glibc 2.35.
        sum.rounding = std::hypot(sum.rounding, seed[i] * lost, 0.0);
      }
    }
    return sum;
  }

  const Runtime& runtime_;
  Call gradient_;
  Call forward_;
  Call precise_;
  bool in_unit_interval_ = false;
  std::map<int, Point> points_;
};

int64_t largest_size(const Case& call) {
  int64_t largest = 0;
  for (const Operands* operands : {&call.inputs, &call.outputs}) {
    for (const auto& operand : *operands) largest = std::max(largest, operand ? operand->size() : 0);
  }
  return largest;
}

bool has_complex_tensor(const Case& call) {
  const auto is_complex = [](const auto& operand) { return operand && kComplexes.contains(operand->dtype); };
  return std::ranges::any_of(call.inputs, is_complex) || std::ranges::any_of(call.outputs, is_complex);
}

}  // namespace

std::string check_gradient(const Runtime& runtime, const std::string& backend, const std::string& kernel,
                           const Case& drawn) {
  Random random(drawn.data_seed);
  std::string reason;
  for (int draw = 0; draw < kDraws; ++draw) {
    std::optional<GradientCall> generated;
    try {
      generated = generate_gradient_call(runtime, random, drawn.id);
    } catch (const Error& error) {
      return error.what();
    }
    GradientCall& call = *generated;
    if (has_complex_tensor(call.forward)) return "a tensor is complex";
    if (draw < kDraws / 2 && largest_size(call.forward) > kPreferredElements) continue;
    call.forward.data_seed = random.bits();
    call.gradient.data_seed = random.bits();
    std::optional<Comparison> comparison;
    try {
      comparison.emplace(runtime, backend, Options{.threads = drawn.options.threads, .kernel = kernel}, call);
    } catch (const Error& error) {
      if (error.status() == KERNELS_NOT_FOUND) return error.what();
      if (error.status() != KERNELS_DECLINED && !is_refused_by_part(error)) throw;
      reason = error.what();
      continue;
    }
    try {
      return comparison->conduct(random) ? "" : call.forward.id.op + " gave no finite results to compare";
    } catch (const Error& error) {
      // An op may refuse values outside its domain.
      if (error.status() != KERNELS_INVALID_ARGUMENT) throw;
      return error.what();
    }
  }
  return reason;
}

}  // namespace kernels::conformance
