#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <kernels/graph.hpp>

#include "reliability/samples.hpp"

namespace kernels::testing {

using Catch::Matchers::ContainsSubstring;
using Value = Graph::Value;
using Names = std::vector<std::string>;

inline const Shape kAnyImage{kUnknown, 8, kUnknown, kUnknown};

// A runtime with a graph that has one input, an image of eight channels.
struct Fixture {
  Runtime runtime;
  Graph graph{runtime};
  Value x = graph.input(DType::float32, kAnyImage, "image");
  // No two random tensors are equal, or the graph might take them for one constant.
  mutable size_t draws = 0;

  Tensor random(const Shape& shape, Layout layout = Layout::NCHW) const {
    return random_tensor(runtime, shape, DType::float32, layout, draws++);
  }
  Tensor filled(const Shape& shape, float number) const {
    Tensor tensor = runtime.empty(shape, DType::float32);
    std::fill_n(tensor.data<float>(), tensor.size(), number);
    return tensor;
  }
  Value conv(const Value& input, int64_t out, int64_t kernel, Attrs attrs = {}, int64_t groups = 1) const {
    attrs.insert(attrs.end(), {{"paddings", kernel / 2}, {"groups", groups}});
    return graph.call("conv2d", {input, random({out, input.shape()[1] / groups, kernel, kernel})}, attrs);
  }
  Value unary(const char* op, const Value& input) const { return graph.call(op, {input}); }
  Value bottleneck(const Value& input, int64_t wide) const {
    return conv(unary("tanh", conv(unary("tanh", conv(input, wide, 1)), wide, 3, {}, wide)), 8, 1);
  }

  // Checks a model against the same graph on the reference with no stage, and returns how it ran.
  Report check(const std::vector<Value>& outputs, const std::vector<Tensor>& inputs,
               const CompileOptions& options = {}) const {
    const Model model = graph.compile(outputs, options);
    const std::vector<Tensor> actual = model(inputs, {.thread_pool = options.thread_pool});
    const std::vector<Tensor> expected =
        graph.compile(outputs, {.backends = {"reference"}, .skipped_stages = KERNELS_ALL_STAGES})(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      REQUIRE(actual[i].shape() == expected[i].shape());
      const std::vector<double> got = numbers(runtime, actual[i]), wanted = numbers(runtime, expected[i]);
      double largest = 1e-3, error = 0;
      for (size_t k = 0; k < got.size(); ++k) {
        largest = std::fmax(largest, std::isinf(wanted[k]) ? 0 : std::abs(wanted[k]));
        const bool is_same = got[k] == wanted[k] || (std::isnan(got[k]) && std::isnan(wanted[k]));
        error += is_same ? 0 : std::max(std::abs(got[k] - wanted[k]) - error, 0.0);
      }
      CHECK(error <= 3e-5 * largest);
    }
    return model.explain(inputs);
  }
};

// One field of each step.
inline Names column(const Report& report, std::string StepReport::* field) {
  Names found;
  for (const StepReport& step : report.steps) found.push_back(step.*field);
  return found;
}

}  // namespace kernels::testing
