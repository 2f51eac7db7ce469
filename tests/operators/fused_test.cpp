// The fused convolutions: each activation over its whole range, and each kernel's epilogue.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

using Catch::Matchers::ContainsSubstring;
using Function = double (*)(double);

const std::map<std::string, Function> kActivations{
    {"identity", [](double x) { return x; }},
    {"relu", [](double x) { return std::max(x, 0.0); }},
    {"relu6", [](double x) { return std::clamp(x, 0.0, 6.0); }},
    {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", [](double x) { return std::tanh(x); }},
    {"leaky_relu", [](double x) { return x < 0 ? x / 4 : x; }},
    {"swish", [](double x) { return x / (1 + std::exp(-x)); }},
    {"hardswish", [](double x) { return x * (std::clamp(x + 3, 0.0, 6.0) / 6); }},
    {"gelu", [](double x) { return x * (std::erfc(-x * std::sqrt(0.5)) / 2); }}};

TEST_CASE("each activation follows its formula, from the least numbers to NaN", "[fused]") {
  const Target target{GENERATE(from_range(runnable_backends()))};
  const DType dtype = GENERATE(DType::float32, DType::float64);
  Numbers numbers{0, 3, -3, 6, NAN, INFINITY, -INFINITY};
  for (int i = -2000; i <= 2000; ++i) numbers.push_back(i * 0.00977);
  for (int i = -300; i <= 300; ++i) numbers.insert(numbers.end(), {std::pow(1.33, i), -std::pow(1.33, i)});
  const Array x(dtype, {1, 1, 1, std::ssize(numbers)}, numbers);
  numbers = x.numbers();
  for (const auto& [name, function] : kActivations) {
    const Attrs attrs{{"activation", name}, {"fuse_alpha", 0.25}};
    const Numbers got = target.values("fused_conv2d_add_act", {x, filled({1, 1, 1, 1}, 1, dtype)}, attrs);
    CHECK(Array(dtype, x.shape, target.values("activation", {x}, attrs)).numbers()[1] == got[1]);
    for (size_t i = 0; i < got.size(); ++i) {
      const double expected = function(numbers[i]), unit = dtype == DType::float32 ? 4e-7 : 1e-15;
      // Rounding x moves exp(x) by a share that grows with x, and gelu's small values are right beside x.
      const double size = std::min(std::abs(numbers[i]), 800.0);
      const double slack =
          unit * (name == "gelu" ? size + std::abs(expected) : std::abs(expected) * (1 + size / 4));
      if (got[i] == expected || (std::isnan(got[i]) && std::isnan(expected))) continue;
      if (std::abs(got[i] - expected) <= slack + (dtype == DType::float32 ? 1e-36 : 1e-300)) continue;
      FAIL(name << " of " << numbers[i] << " is " << got[i] << ", not " << expected << " in " << dtype);
    }
  }
}

struct Layer {
  const char* kernel;
  int64_t groups, in, out, taps;
  Layout layout;
};

// With an infinite corner tap, which spoils the sums at the padding, and an infinite pixel, which spoils a
// tile of Winograd's. Those sums are repaired before the residual is overwritten.
TEST_CASE("every convolution kernel fuses, also into the residual's memory", "[fused]") {
  const Layer layer = GENERATE(values<Layer>({{"cpu.direct", 1, 16, 32, 3, Layout::NHWC},
                                              {"cpu.direct", 1, 5, 40, 3, Layout::NCHW},
                                              {"cpu.direct", 1, 96, 24, 1, Layout::NHWC},
                                              {"cpu.direct", 1, 16, 40, 3, Layout::NHWC},
                                              {"cpu.unfolded", 1, 5, 8, 3, Layout::NCHW},
                                              {"cpu.rowwise", 1, 16, 3, 3, Layout::NCHW},
                                              {"cpu.pointwise", 1, 8, 24, 1, Layout::NCHW},
                                              {"cpu.grouped", 8, 2, 2, 3, Layout::NHWC},
                                              {"cpu.tapwise", 1, 16, 32, 3, Layout::NHWC},
                                              {"cpu.tapwise", 1, 5, 3, 3, Layout::NCHW},
                                              {"cpu.depthwise", 16, 2, 2, 3, Layout::NHWC},
                                              {"cpu.thin", 1, 16, 3, 3, Layout::NCHW},
                                              {"cpu.depthwise", 32, 1, 1, 3, Layout::NHWC},
                                              {"cpu.depthwise", 3, 1, 1, 3, Layout::NCHW},
                                              {"cpu.winograd", 1, 16, 32, 3, Layout::NHWC},
                                              {"cpu.onednn", 1, 16, 32, 1, Layout::NHWC},
                                              {"cpu.onednn", 1, 16, 32, 1, Layout::NCHW}}));
  const bool is_onednn = layer.kernel == std::string("cpu.onednn"),
             transposed = GENERATE(false, true) && !is_onednn;
  const Target target{available("cpu"), layer.layout};
  if (std::ranges::count(runtime().kernels(), layer.kernel, &KernelInfo::name) == 0) SKIP("it is not built");
  const char* op = transposed ? "fused_conv2d_transpose_add_act" : "fused_conv2d_add_act";
  Random random(3);
  const auto integers = [&](const Shape& shape, int64_t infinite = -1) {
    Numbers numbers = small_integers(random, shape).numbers();
    if (infinite >= 0) numbers[infinite] = INFINITY;
    return Array(DType::float32, shape, numbers);
  };
  const int64_t in = layer.groups * layer.in, out = layer.groups * layer.out;
  const Arrays inputs{
      integers({2, in, 20, 37}, 100),
      integers({transposed ? in : out, transposed ? layer.out : layer.in, layer.taps, layer.taps},
               GENERATE(-1, 0)),
      integers({out}), integers({2, out, 20, 37})};
  const Attrs attrs{{"paddings", layer.taps / 2},
                    {"groups", layer.groups},
                    {"activation", is_onednn ? "leaky_relu" : "relu"},
                    {"fuse_alpha", 0.5}};
  INFO(op << " on " << layer.kernel);
  const Numbers expected = Target().values(op, inputs, attrs);
  std::vector<Tensor> tensors;
  for (const Array& input : inputs) tensors.push_back(target.place(input));
  const Kernel fused = runtime().find(op, "cpu");
  if (is_onednn && runtime().probe("cpu").message == "baseline") SKIP("oneDNN needs AVX2");
  const Plan plan = fused.prepare(tensors, attrs, {.threads = 2, .kernel = layer.kernel});
  CHECK_THAT(plan.summary(), ContainsSubstring(std::string("add_act: ") + layer.kernel));
  const double tolerance = layer.kernel == std::string("cpu.winograd") ? 0.01 : 0;
  for (const Tensor& output : {plan.allocate_outputs()[0], tensors[3]}) {
    plan.run(tensors, {output});
    const Numbers got = fetch(output).numbers();
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] != expected[i] && !(std::abs(got[i] - expected[i]) <= tolerance) &&
          !(std::isnan(got[i]) && std::isnan(expected[i])))
        FAIL(i << ": " << got[i] << " for " << expected[i]);
    }
  }
}

TEST_CASE("results that no tap reaches get the bias, the residual and the activation", "[fused]") {
  const Target target{GENERATE(from_range(runnable_backends()))};
  const Array x(DType::float32, {1, 2, 1, 2}, {1, 2, 1, 2}),
      residual(DType::float32, {1, 1, 1, 3}, {-9, 4, 0});
  const Arrays inputs{x, filled({2, 1, 1, 1}, 1), filled({1}, 1), residual};
  CHECK(target.values("fused_conv2d_transpose_add_act", inputs, {{"strides", 2}}) == Numbers{0, 5, 5});
  const Arrays without_channels{filled({1, 0, 1, 3}, 0), filled({1, 0, 1, 1}, 0), filled({1}, 1), residual};
  CHECK(target.values("fused_conv2d_add_act", without_channels) == Numbers{0, 5, 1});
}

TEST_CASE("a bad fused convolution names its cause", "[fused]") {
  const Tensor x = Target().place(filled({1, 2, 4, 4}, 1)), filter = Target().place(filled({2, 2, 3, 3}, 1));
  const Kernel fused = runtime().op("fused_conv2d_add_act", "reference");
  CHECK_THAT(refusal([&] { fused({x, filter, {}, x}); }),
             ContainsSubstring("residual_data [1,2,4,4] must have shape [1,2,2,2]"));
  CHECK_THAT(refusal([&] { fused({x, filter}, {{"activation", "silu"}}); }), ContainsSubstring("swish"));
  CHECK_THAT(refusal([&] { fused.run({x, filter, {}, x}, {x}, {{"paddings", 1}}); }),
             ContainsSubstring("overlaps input"));
}

}  // namespace
}  // namespace kernels::tests
