// The accuracy contract of docs/use/operators.md, on cases that fast algorithms tend to break.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

using Catch::Matchers::ContainsSubstring;

Pass same_3x3(int64_t batch, int64_t in, int64_t out, int64_t extent, Layout layout) {
  const Axis same{extent, 3, 1, 1, 1, 1};
  return {batch, in, out, {same, same}, 1, "conv_forward", DType::float32, layout};
}

Values uniform(const Pass& test, float low) {
  Random random(1);
  Values values = filled(test, 0);
  for (std::vector<double>& input : values)
    std::ranges::generate(input, [&] { return static_cast<float>(low + (1 - low) * random.unit()); });
  return values;
}

TEST_CASE("Winograd runs only when it is allowed or named") {
  Pass test = same_3x3(8, 64, 64, 28, Layout::NCHW);
  test.pass = GENERATE(kPasses[0], kPasses[1], kPasses[2]);
  const auto kernels_with = [&](const kernels::Options& options) {
    test.options = options;
    return Call(test, filled(test, 1)).plan().summary();
  };
  CHECK_THAT(kernels_with({}), !ContainsSubstring("cpu.winograd"));
  CHECK_THAT(kernels_with({.allow_winograd = true}), ContainsSubstring("cpu.winograd"));
  CHECK_THAT(kernels_with({.kernel = "cpu.winograd"}), ContainsSubstring("cpu.winograd"));
}

TEST_CASE("an identity filter returns its input beside a huge pixel") {
  const Pass test = same_3x3(1, 32, 32, 16, GENERATE(Layout::NCHW, Layout::NHWC));
  Values inputs = filled(test, 1);
  std::ranges::fill(inputs[1], 0);
  for (size_t channel = 0; channel < 32; ++channel) {
    inputs[0][channel * 256 + 119] = 1e8;
    inputs[1][channel * 33 * 9 + 4] = 1;
  }
  CHECK((Call(test, inputs).run() == inputs[0]));
}

TEST_CASE("terms that are not negative give no negative result") {
  const Pass test = same_3x3(8, 32, 32, 8, GENERATE(Layout::NCHW, Layout::NHWC));
  Values inputs = uniform(test, 0);
  for (size_t i = 0; i < inputs[0].size(); ++i) inputs[0][i] *= i % 64 == 27 ? 1 : 0;
  for (size_t centre = 4; centre < inputs[1].size(); centre += 9) inputs[1][centre] = 0;
  const std::vector<double> got = Call(test, inputs).run();
  CHECK(std::ranges::min(got) == 0);
  for (size_t pixel = 27; pixel < got.size(); pixel += 64) REQUIRE(got[pixel] == 0);
}

TEST_CASE("a filter masked to earlier pixels does not see a later one") {
  const Pass test = same_3x3(1, 32, 32, 16, GENERATE(Layout::NCHW, Layout::NHWC));
  Values inputs = uniform(test, -1);
  for (size_t i = 0; i < inputs[1].size(); ++i) inputs[1][i] *= i % 9 < 4 ? 1 : 0;
  const std::vector<double> before = Call(test, inputs).run();
  constexpr size_t kPixel = 9 * 16 + 9;
  for (size_t i = kPixel; i < inputs[0].size(); i += 256) inputs[0][i] = 1000;
  const std::vector<double> after = Call(test, inputs).run();
  for (size_t i = 0; i < before.size(); ++i) REQUIRE((i % 256 > kPixel || after[i] == before[i]));
}

TEST_CASE("padding holds no terms", "[algorithms]") {
  Pass test = same_3x3(1, 2, GENERATE(2, 16), 4, GENERATE(Layout::NCHW, Layout::NHWC));
  test.dtype = GENERATE(DType::float32, DType::bfloat16, DType::float16, DType::float64);
  Values inputs = filled(test, 1);
  inputs[1][0] = -INFINITY;
  const std::vector<double> out = Call(test, inputs).run();
  CHECK(std::vector(out.begin(), out.begin() + 6) == std::vector<double>{8, 12, 12, 8, 12, -INFINITY});

  test.pass = "conv_filter_grad";
  inputs = filled(test, 1);
  inputs[1][0] = INFINITY;
  const std::vector<double> taps = Call(test, inputs).run();
  CHECK(std::vector(taps.begin(), taps.begin() + 9) ==
        std::vector<double>{9, 12, 9, 12, INFINITY, INFINITY, 9, INFINITY, INFINITY});
}

TEST_CASE("a NaN in one sample changes no bit of another") {
  Pass test = same_3x3(4, 32, 32, 16, Layout::NHWC);
  test.options.kernel = GENERATE("cpu.winograd", "cpu.direct", "cpu.onednn");
  Values inputs = uniform(test, -1);
  const std::vector<double> before = Call(test, inputs).run();
  inputs[0][100] = NAN;
  const std::vector<double> after = Call(test, inputs).run();
  CHECK(std::ranges::count_if(after, [](double value) { return std::isnan(value); }) == 9 * 32);
  CHECK(std::equal(before.begin() + std::ssize(before) / 4, before.end(),
                   after.begin() + std::ssize(after) / 4));
}

TEST_CASE("an infinite tap changes no bit of another channel") {
  Pass test = same_3x3(1, 32, 32, 16, GENERATE(Layout::NCHW, Layout::NHWC));
  test.options.kernel = GENERATE("cpu.direct", "cpu.onednn");
  Values inputs = uniform(test, 0);
  const std::vector<double> before = Call(test, inputs).run();
  inputs[1][0] = INFINITY;
  const std::vector<double> after = Call(test, inputs).run();
  // The first row and column of channel 0 meet that tap over the padding.
  CHECK(std::ranges::count(after, INFINITY) == 15 * 15);
  CHECK(std::abs(after[0] - before[0]) <= 1e-5 * before[0]);
  CHECK(std::equal(before.begin() + 16 * 16, before.end(), after.begin() + 16 * 16));
}

TEST_CASE("sums of equal terms stay within 1e-5, whatever the value") {
  Pass test = GENERATE(same_3x3(1, 512, 16, 4, Layout::NHWC), same_3x3(1, 512, 16, 6, Layout::NHWC),
                       same_3x3(1, 64, 16, 6, Layout::NHWC));
  test.options.constant_filter = true;
  for (int step = 0; step < 40; ++step) {
    const float value = 0.1F + 0.00237F * static_cast<float>(step);
    const Values inputs = filled(test, value);
    const double sum = 9.0 * test.group_in * value * value;
    REQUIRE(std::abs(Call(test, inputs).run()[test.axes[1].in + 1] - sum) <= 1e-5 * sum);
  }
}

}  // namespace
}  // namespace cpu_test
