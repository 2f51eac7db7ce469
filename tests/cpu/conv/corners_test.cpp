// Extreme geometry, long sums and values that are not finite.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

constexpr std::array kKernels{"",           "cpu.winograd", "cpu.pointwise", "cpu.grouped",
                              "cpu.thin",   "cpu.direct",   "cpu.tapwise",   "cpu.depthwise",
                              "cpu.onednn", "cpu.unfolded", "cpu.rowwise"};

// Calls visit(case) for the three passes, both layouts, and each kernel by name as well as the default
// choice.
template <class Visit>
void for_each_variant(Pass test, const Visit& visit) {
  for (const char* pass : std::span(kPasses).first(3)) {
    for (const Layout layout : kLayouts) {
      for (const char* kernel : kKernels) {
        test.pass = pass;
        test.layout = layout;
        test.options.kernel = kernel;
        visit(test);
      }
    }
  }
}

TEST_CASE("huge strides, dilations, paddings and counts are exact", "[algorithms]") {
  constexpr int64_t kHuge = int64_t{1} << 58;
  const Axis small{4, 2};
  Random random(1);
  for (const Pass& layer : std::initializer_list<Pass>{
           {2, 3, 16, {small, {5, 2, kHuge}}},
           {2, 16, 3, {{5, 3, 1, kHuge, kHuge, kHuge}, {5, 3, 1, kHuge, kHuge, kHuge}}},
           {2, 8, 8, {{3, 2, kHuge, 1, kHuge, kHuge}, {3, 2, kHuge, 1, kHuge + 1, kHuge}}},
           {1, 2, 2, {{2, 1, kHuge, 1, 5, 0}, small}, 8},
           {1, 16, 16, {{}, {3000, 3, 700, 11}}},
           {1, 1, 34, {{}, {1792, 1024, 256}}},
           {2, 4, 8, {{8, 1, 2}, {8, 1, 2}}},
           {65537, 2, 1, {{}, {2}}},
           {1, 65537, 2, {{}, {2}}},
           {1, 2, 65537, {{}, {2}}},
           {1, 1, 2, {{}, {2}}, 65537},
       }) {
    for_each_variant(layer, [&](const Pass& test) { check(test, small_integers(test, random)); });
  }
}

TEST_CASE("an infinity or a NaN reaches just the results that read it", "[algorithms]") {
  const Axis same{10, 3, 1, 1, 1, 1}, valid{12, 3}, strided{15, 7, 2, 1, 3, 3};
  Random random(1);
  for (const Pass& layer :
       std::initializer_list<Pass>{{2, 17, 19, {same, same}},
                                   {2, 16, 16, {valid, valid}},
                                   {2, 32, 32, {{17, 4, 2, 1, 1, 1}, {16, 4, 2, 1, 1, 1}}},
                                   {1, 5, 7, {{23}, {23}}},
                                   {1, 3, 24, {strided, strided}},
                                   {1, 24, 3, {same, same}},
                                   {1, 3, 3, {same, same}, 15}}) {
    for_each_variant(layer, [&](const Pass& test) {
      for (const size_t input : {0, 1}) {
        Values inputs = small_integers(test, random);
        inputs[input].front() = INFINITY;
        inputs[input][inputs[input].size() / 2 + 13] = -INFINITY;
        inputs[input].back() = NAN;
        check(test, inputs);
      }
    });
  }
}

TEST_CASE("float32 sums of a million equal terms keep their accuracy") {
  for (Pass test : std::initializer_list<Pass>{{1, 2, 2, {{1024}, {1024}}, 1, "conv_filter_grad"},
                                               {64, 2, 2, {{128}, {128}}, 1, "conv_filter_grad"},
                                               {1, 16, 16, {{514, 3}, {1026, 3}}, 1, "conv_filter_grad"},
                                               {1, 2, 1, {{1024, 1024}, {1024, 1024}}, 1, "conv_forward"},
                                               {1, 1, 1 << 20, {{}, {2}}, 1, "conv_input_grad"}}) {
    test.layout = Layout::NHWC;
    test.options.threads = 1;
    Random random(1);
    Values inputs = small_integers(test, random);
    std::ranges::fill(inputs[0], 0.1F);
    std::ranges::fill(inputs[1], 1.1F);
    const std::vector<double> sums = Call(test, inputs).run();
    const int64_t products = test.batch * test.group_in * test.group_out * test.axes[0].out() *
                             test.axes[1].out() * test.axes[0].kernel * test.axes[1].kernel;
    const double sum = double{0.1F} * 1.1F * products / sums.size();
    CAPTURE(test.pass, test.batch, test.group_in);
    for (const double value : sums) REQUIRE(std::abs(value - sum) <= 1e-5 * sum);
  }
}

}  // namespace
}  // namespace cpu_test
