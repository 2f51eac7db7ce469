// The region that oneDNN is given, and layers outside it that its bfloat16 kernels get wrong.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

using Catch::Matchers::ContainsSubstring;

// Empty if oneDNN takes the case when it is named.
std::string refusal(Pass test) {
  test.options.kernel = "cpu.onednn";
  try {
    const Call call(test, filled(test, 1));
  } catch (const kernels::Error& error) {
    return error.what();
  }
  return "";
}

// Reasons of shape come before those of the CPU, so this means the same on every CPU.
TEST_CASE("oneDNN is refused whatever lies outside its region", "[onednn]") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::float16);
  const Axis good{6, 3, 1, 1, 1, 1};
  const auto why = [&](int64_t in, int64_t out, Axis axis, const char* pass = "conv_forward") {
    return refusal({2, in, out, {good, axis}, 1, pass, dtype, Layout::NHWC});
  };
  if (dtype == DType::float32) {
    CHECK(why(16, 16, good).empty());
    CHECK(why(16, 16, {}).empty());
    CHECK(why(64, 16, good).empty());
    CHECK(why(16, 16, {38, 7, 4, 3, 9, 9}).empty());
  }
  CHECK_THAT(why(15, 16, good), ContainsSubstring("even numbers of channels"));
  CHECK_THAT(why(16, 3, good), ContainsSubstring("even numbers of channels"));
  CHECK_THAT(why(16, 16, {5, 3, 1, 1, 1, 1}), ContainsSubstring("twice the window"));
  CHECK_THAT(why(16, 16, {9, 3, 1, 2}), ContainsSubstring("twice the window"));
  CHECK_THAT(why(16, 16, {7, 1, 4}), ContainsSubstring("twice the stride"));
  CHECK_THAT(why(16, 16, {6, 3, 1, 1, 2, 0}), ContainsSubstring("half the window"));
  CHECK_THAT(why(16, 16, {6, 3, 1, 1, 0, 2}), ContainsSubstring("half the window"));
  CHECK_THAT(why(16, 16, {1, 1, 1, 1, 0, 1}), ContainsSubstring("half the window"));
  CHECK_THAT(why(16, 16, {6, 3, 1, 1, 1, -1}), ContainsSubstring("negative"));
  CHECK_THAT(why(16, 16, {40, 8}), ContainsSubstring("kernels to 7"));
  CHECK_THAT(why(16, 16, {40, 3, 5}), ContainsSubstring("strides to 4"));
  CHECK_THAT(why(16, 16, {40, 3, 1, 4}), ContainsSubstring("dilations to 3"));
  CHECK_THAT(why(66, 16, good), ContainsSubstring("576 terms"));
  CHECK_THAT(why(16, 66, good, "conv_input_grad"), ContainsSubstring("576 terms"));
  CHECK_THAT(why(16, 16, good, "conv_filter_grad"), ContainsSubstring("has no part in this call"));
}

// The filter gradient of ones, which must be `taps` for every pair of channels.
void check_filter_grad_of_ones(Pass test, const std::vector<double>& taps) {
  test.pass = "conv_filter_grad";
  test.dtype = DType::bfloat16;
  for (const Layout layout : kLayouts) {
    test.layout = layout;
    CAPTURE(layout);
    const std::vector<double> got = Call(test, filled(test, 1)).run();
    for (size_t i = 0; i < got.size(); ++i) REQUIRE(got[i] == taps[i % taps.size()]);
  }
}

TEST_CASE("bfloat16 filter gradients of small images are right", "[onednn]") {
  check_filter_grad_of_ones({1, 32, 32, {{7, 3, 2, 1, 1, 1}, {1, 3, 2, 1, 1, 1}}},
                            {0, 3, 0, 0, 4, 0, 0, 3, 0});
  check_filter_grad_of_ones({1, 16, 16, {{1, 3, 1, 1, 2, 2}, {4}, {4}}}, {16, 16, 16});
  check_filter_grad_of_ones({1, 16, 16, {{4}, {1, 3, 2, 1, 1, 1}, {4, 3, 1, 1, 1, 1}}},
                            {0, 0, 0, 12, 16, 12, 0, 0, 0});

  const Pass dilated{
      1, 18, 18, {{8, 2, 1, 3}, {38, 7, 1, 3, 9, 9}}, 1, "conv_filter_grad", DType::bfloat16, Layout::NHWC};
  Random random(1);
  CHECK(check(dilated, small_integers(dilated, random)));
}

TEST_CASE("an infinity in one of three bfloat16 channels stays in its pixel", "[onednn]") {
  const Pass test{
      1, 3, 32, {{4}, {4}}, 1, "conv_forward", DType::bfloat16, GENERATE(Layout::NCHW, Layout::NHWC)};
  Values inputs = filled(test, 1);
  inputs[0][10] = INFINITY;
  const std::vector<double> got = Call(test, inputs).run();
  for (size_t i = 0; i < got.size(); ++i) REQUIRE(got[i] == (i % 16 == 10 ? INFINITY : 3));
}

}  // namespace
}  // namespace cpu_test
