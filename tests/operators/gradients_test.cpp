// Every gradient and double gradient against central differences of the op that it belongs to, in float64.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

using conformance::Case;
using Named = std::map<std::string, Array>;

constexpr double kStep = 1e-6;

// No two values are within a step of each other or of 0, so no maximum changes hands.
Array spread_values(Random& random, const Shape& shape, bool positive = false) {
  Numbers numbers = Array(DType::float64, shape).numbers();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] =
        (0.25 + (static_cast<double>(i) + 0.1 + 0.8 * random.unit()) / static_cast<double>(numbers.size())) *
        (positive ? 1 : random.pick({1, -1}));
    std::swap(numbers[i], numbers[random.between(0, i)]);
  }
  return {DType::float64, shape, numbers};
}

Named call(const Target& target, const std::string& op, const Named& given, const Attrs& attrs) {
  const KernelsSchema& schema = runtime().schema(op);
  Arrays inputs;
  for (const KernelsTensorSpec& spec : std::span(schema.inputs, schema.num_inputs)) {
    const auto found = given.find(spec.name == std::string("grad_out") ? "out_grad" : spec.name);
    inputs.push_back(found == given.end() ? Array() : found->second);
  }
  Options all;
  for (const KernelsTensorSpec& spec : std::span(schema.outputs, schema.num_outputs)) {
    if (op != "batch_norm") all.outputs.emplace_back(spec.name);  // whose usual outputs are all that it has
  }
  const Arrays outputs = target.call(op, inputs, attrs, all);
  Named results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) results[schema.outputs[i].name] = outputs[i];
  }
  return results;
}

bool is_statistic(const std::string& name) {
  return conformance::mentions(name, "mean") || conformance::mentions(name, "variance");
}

std::string cotangent_name(const std::string& output) {
  return output == "out" || output == "y" ? output + "_grad" : "grad_" + output;
}

// Of duplicate indices only the last has any effect, yet by definition all of them get a gradient.
void keep_survivors(const Array& x, const Array& out, Numbers& direction) {
  const Numbers written = out.numbers();
  const std::set<double> survivors(written.begin(), written.end());
  const Numbers values = x.numbers();
  for (size_t i = 0; i < values.size(); ++i) direction[i] *= static_cast<double>(survivors.count(values[i]));
}

// Checks the gradient of `op`, and returns the tensors that the gradient op took.
Named check_gradient(const Target& target, Random& random, const std::string& op, Named tensors,
                     const Attrs& attrs) {
  const Named outputs = call(target, op, tensors, attrs);
  for (const auto& [name, output] : outputs) {
    tensors[name] = output;
    if (name != "mask" && name != "bias_grad" && !is_statistic(name)) {
      tensors[cotangent_name(name)] = spread_values(random, output.shape);
    }
  }
  for (const auto& [name, gradient] : call(target, runtime().schema(op).gradient, tensors, attrs)) {
    const std::string input = name == "grad_out_grad" ? "out_grad" : name.substr(0, name.size() - 5);
    if (!tensors.contains(input)) continue;
    Numbers direction = spread_values(random, gradient.shape).numbers();
    if (op.starts_with("unpool")) keep_survivors(tensors["x"], tensors["out"], direction);
    const auto moved_by = [&](double step) {
      Named moved = tensors;
      Numbers numbers = moved[input].numbers();
      for (size_t i = 0; i < numbers.size(); ++i) numbers[i] += step * direction[i];
      moved[input] = {DType::float64, moved[input].shape, numbers};
      return call(target, op, moved, attrs);
    };

    double difference = 0;
    double scale = 1;
    const Numbers slopes = gradient.numbers();
    for (size_t i = 0; i < slopes.size(); ++i) difference += slopes[i] * direction[i];
    const Named behind = moved_by(-kStep);
    for (const auto& [output, array] : moved_by(kStep)) {
      if (!tensors.contains(cotangent_name(output))) continue;
      const Numbers weights = tensors[cotangent_name(output)].numbers();
      const Numbers high = array.numbers();
      const Numbers low = behind.at(output).numbers();
      for (size_t i = 0; i < high.size(); ++i) {
        if (high[i] == -HUGE_VAL) continue;  // the maximum of no taps
        difference -= weights[i] * (high[i] - low[i]) / (2 * kStep);
        scale += std::abs(high[i]);
      }
    }
    INFO(name << " of " << runtime().schema(op).gradient);
    CHECK(std::abs(difference) <= 1e-8 * scale);
  }
  return tensors;
}

Named generate_inputs(Random& random, Case drawn) {
  drawn.damage = conformance::Damage::none;
  const Arrays generated = make_inputs(runtime(), drawn);
  const bool needs_positives =
      std::set<std::string>{"lp_pool2d", "log", "sqrt", "rsqrt", "pow"}.contains(drawn.id.op);
  Named tensors;
  for (size_t i = 0; i < generated.size(); ++i) {
    if (!generated[i]) continue;
    const std::string& name = drawn.inputs[i]->name;
    tensors[name] = name == "indices"
                        ? generated[i]
                        : spread_values(random, generated[i].shape, needs_positives || name == "variance");
  }
  return tensors;
}

void check_gradients(const std::string& backend) {
  Random random(1);
  std::set<std::string> covered;
  for (const std::string& op : runtime().ops()) {
    if (runtime().schema(op).gradient_of != nullptr) continue;
    covered.insert(op);
    if (runtime().schema(op).gradient == nullptr) continue;
    for (int64_t index = 0, left = 16; left > 0; ++index) {
      const Case drawn = conformance::generate_case(runtime(), {op, DType::float64, 1, index});
      const auto is_large = [](const auto& operand) { return operand && operand->size() > 3000; };
      if (std::ranges::any_of(drawn.inputs, is_large) || std::ranges::any_of(drawn.outputs, is_large)) {
        continue;
      }
      INFO(describe(drawn));
      const Target target{backend, --left % 2 == 0 ? Layout::NCHW : Layout::NHWC};
      Named tensors = generate_inputs(random, drawn);
      std::string order = op;
      for (; runtime().schema(order).gradient != nullptr; order = runtime().schema(order).gradient) {
        tensors = check_gradient(target, random, order, tensors, drawn.attrs);
        covered.insert({order, runtime().schema(order).gradient});
      }
    }
  }
  CHECK(covered.size() == runtime().ops().size());
}

TEST_ON_EVERY_BACKEND("Gradients match finite differences", check_gradients)

}  // namespace
}  // namespace kernels::tests
