#include "conformance/networks.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "conformance/buffer.hpp"
#include "conformance/network_generator.hpp"

namespace kernels::conformance {
namespace {

Model compile(const Runtime& runtime, DrawnNetwork& network, const std::vector<Array>& inputs, bool is_fixed,
              const CompileOptions& options) {
  const Graph graph(runtime);
  std::vector<Graph::Value> values;
  for (const Array& input : inputs) {
    Shape extents = input.shape;
    for (size_t axis = 0; axis < extents.size() && !is_fixed; ++axis) {
      if (axis != (network.channels_last ? 3 : 1)) extents[axis] = kUnknown;
    }
    values.push_back(graph.input(input.dtype, extents));
  }
  for (DrawnNetwork::Item& item : std::span(network.items).subspan(inputs.size())) {
    std::vector<Graph::Operand> operands;
    operands.reserve(item.inputs.size());
    for (const int input : item.inputs) operands.emplace_back(input < 0 ? Graph::Value() : values[input]);
    values.push_back(item.op.empty() ? graph.constant(item.constant.tensor())
                                     : graph.call_all(item.op, operands, item.attrs).at(item.output));
  }
  std::vector<Graph::Value> outputs;
  outputs.reserve(network.outputs.size());
  for (const int output : network.outputs) outputs.push_back(values[output]);
  return graph.compile(outputs, options);
}

// The error of a whole network, over its largest value, is a few hundred roundings at most.
double tolerance(DType dtype, const std::vector<Array>& values) {
  double largest = 1;
  for (const Array& value : values) largest = std::max(largest, value ? largest_finite(value.numbers()) : 0);
  return largest * std::ldexp(size_of(dtype) == 2 ? 32 : 512, -precision_of(dtype).digits);
}

void compare(const Runtime& runtime, size_t index, const Tensor& output, const Array& expected,
             double bound) {
  Array actual(output.dtype(), output.shape());
  runtime.copy(output, actual.tensor());
  const std::string name = "output " + std::to_string(index);
  if (actual.dtype != expected.dtype || actual.shape != expected.shape)
    throw Finding(name + " has another dtype or shape than op by op");
  const std::vector<double> got = actual.numbers(), wanted = expected.numbers();
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - wanted[i]) <= bound || got[i] == wanted[i] ||
        (std::isnan(got[i]) && std::isnan(wanted[i])))
      continue;
    throw Finding((std::ostringstream()
                   << name << ", element " << i << ": " << got[i] << ", but op by op it is " << wanted[i])
                      .str());
  }
}

// A tensor of this form with gaps, reversed or channels last, whose elements start as NaN.
Tensor odd_tensor(const Runtime& runtime, const Shape& shape, DType dtype, Random& random) {
  Shape strides = dense_strides(shape, random.pick({Layout::NCHW, Layout::NHWC}));
  const int64_t step = random.pick({1, 1, 1, 2, -1});
  for (int64_t& stride : strides) stride *= step;
  const auto count = static_cast<int64_t>(Array(dtype, shape).count());
  const Tensor memory = runtime.empty({2 * count + 1}, dtype);
  std::fill_n(memory.data<uint8_t>(), memory.size() * size_of(dtype), 0xFF);
  return memory.view(shape, strides, step < 0 ? std::max<int64_t>(count - 1, 0) : 0);
}

}  // namespace

Verdict check_network(const Runtime& runtime, const NetworkSpec& spec, const CompileOptions& options,
                      const std::set<std::string>& tested) {
  DrawnNetwork network = draw_network(runtime, spec);
  Random random(spec.seed + 1);
  const bool is_fixed = random.percent(25);
  const RunOptions run{.thread_pool = options.thread_pool};
  std::vector<Shape> sizes{network.size};
  if (!is_fixed)
    sizes.insert(sizes.end(), {{random.pick({1, 1, 0, 2, 5}), random.between(1, 3), random.between(1, 3)},
                               {random.between(1, 2), random.between(4, 24), random.between(3, 8)}});

  std::optional<Model> model;
  Verdict verdict{tested.empty() ? Outcome::passed : Outcome::idle};
  for (const Shape& size : sizes) {
    std::vector<Array> inputs = draw_inputs(network, spec, size, random);
    std::vector<Array> expected;
    try {
      expected = evaluate(runtime, network, inputs);
    } catch (const Error&) {
      expected.clear();  // the model must refuse this size too
    }
    std::vector<Tensor> given;
    for (Array& input : inputs)
      runtime.copy(input.tensor(), given.emplace_back(odd_tensor(runtime, input.shape, input.dtype, random)));
    try {
      if (!model) model = compile(runtime, network, inputs, is_fixed, options);
      std::vector<Tensor> outputs = model->infer(given);
      const Report report = model->explain(given);
      verdict.kernels = report.table;
      if (expected.empty() && size[0] > 0) throw Finding("a size that is refused op by op is accepted");
      for (Tensor& output : outputs) output = odd_tensor(runtime, output.shape(), output.dtype(), random);
      model->run(given, outputs, run);
      for (size_t i = 0; i < outputs.size() && !expected.empty(); ++i)
        compare(runtime, i, outputs[i], expected[network.outputs[i]], tolerance(spec.dtype, expected));
      for (const std::string& kernel : tested) {
        if (std::ranges::any_of(report.steps, [&](const StepReport& step) {
              return step.kernels.find(": " + kernel) != std::string::npos;
            }))
          verdict.outcome = Outcome::passed;
      }
    } catch (const Finding& finding) {
      return {Outcome::failed, finding.what(), verdict.kernels};
    } catch (const Error& error) {
      if (!model || !expected.empty() || error.status() != KERNELS_INVALID_ARGUMENT)
        return {Outcome::failed, std::string("error: ") + error.what(), verdict.kernels};
    }
  }
  return verdict;
}

}  // namespace kernels::conformance
