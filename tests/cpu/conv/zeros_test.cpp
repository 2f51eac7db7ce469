// The dense kernels skip the zeros of a source that has many. That must show in nothing but their speed.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

// Calls visit(layer) for layers that are wide enough to have their zeros skipped.
template <class Visit>
void for_each_wide_layer(Random& random, const Visit& visit) {
  for (int i = 0; i < 60; ++i) {
    const auto channels = [&] { return random.pick<int64_t>({32, 40, 64, 96, 100, 128, 144, 200, 450}); };
    const auto axis = [&] {
      const int64_t kernel = random.pick<int64_t>({1, 3});
      return Axis{random.between(4, 9), kernel, random.pick<int64_t>({1, 1, 2}), 1, kernel / 2, kernel / 2};
    };
    Pass test{4, channels(), channels(), {axis(), axis()}};
    if (test.group_in * test.group_out > 30000) test.axes = {{4}, {5}};
    test.pass = kPasses[i % kPasses.size()];
    test.layout = kLayouts[random.between(0, 1)];
    const bool has_filter = test.pass != "conv_filter_grad";
    test.options = {.threads = static_cast<int>(random.between(1, 2)),
                    .constant_filter = has_filter && random.between(0, 1) == 0,
                    .kernel = has_filter && i % 3 == 0 ? "cpu.tapwise" : "cpu.direct"};
    INFO("layer " << i);
    visit(test);
  }
}

TEST_CASE("a source of mostly zeros gives exact results, and zero times infinity is NaN", "[algorithms]") {
  Random random(1);
  for_each_wide_layer(random, [&](const Pass& test) {
    Values inputs = small_integers(test, random);
    for (double& value : inputs[0]) value *= random.between(0, 3) == 0 ? 1 : 0;
    for (int64_t count = random.between(0, 2); count > 0; --count) {
      std::vector<double>& input = inputs[random.between(0, 2) == 0 ? 0 : 1];
      input[random.between(0, std::ssize(input) - 1)] = random.pick({INFINITY, -INFINITY, NAN});
    }
    check(test, inputs, &random);
  });
}

// Most of the source meets only zeros in the other input. There it is first dense, and then zero.
TEST_CASE("skipping zeros changes no bit", "[algorithms]") {
  Random random(2);
  for_each_wide_layer(random, [&](const Pass& test) {
    if (test.options.kernel == "cpu.tapwise" && !check(test, filled(test, 1))) return;
    const std::vector<Shape> shapes = test.input_shapes();
    Values inputs = filled(test, 0);
    const auto zero_most = [&](size_t input, size_t axis) {
      int64_t inner = 1;
      for (size_t i = axis + 1; i < shapes[input].size(); ++i) inner *= shapes[input][i];
      for (int64_t i = 0; i < std::ssize(inputs[input]); ++i)
        inputs[input][i] *= i / inner % shapes[input][axis] % 4 == 0 ? 1 : 0;
    };
    for (std::vector<double>& input : inputs) {
      for (double& value : input) value = static_cast<float>(random.between(1, 1 << 20) / 777777.0 - 0.6);
    }
    zero_most(1, test.pass.starts_with("conv_forward") ? 1 : 0);
    const std::vector<double> dense = Call(test, inputs).run();
    zero_most(0, test.pass == "conv_filter_grad" ? 0 : 1);
    REQUIRE((Call(test, inputs).run() == dense));
  });
}

}  // namespace
}  // namespace cpu_test
