// Each algorithm against the reference, on seeded random layers of the kind that it takes. Half of them
// hold a few infinities and NaNs.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

class Draw : public Random {
 public:
  Draw() : Random(1) {}

  int64_t one_of(std::initializer_list<int64_t> values) { return pick(values); }

  Axis axis(int64_t most_in, int64_t most_kernel) {
    for (;;) {
      Axis axis{between(1, most_in), between(1, most_kernel), one_of({1, 1, 1, 2, 2, 3, 5}),
                one_of({1, 1, 1, 2, 3, 7})};
      if (axis.kernel == 1) axis.dilation = 1;
      if (between(0, 2) > 0) {
        axis.before = between(0, between(0, 7) == 0 ? 9 : axis.span() / 2);
        axis.after = between(0, 7) == 0 ? between(-3, 9) : between(0, axis.span() / 2);
      }
      if (axis.in + axis.before + axis.after >= axis.span()) return axis;
    }
  }

  std::vector<Axis> axes() {
    if (between(0, 3) == 0) return {axis(6, 3), axis(7, 3), axis(9, 3)};
    if (between(0, 3) == 0) return {{}, axis(300, 9)};
    return {axis(14, 4), axis(20, 5)};
  }
};

// Runs layers until the kernel has taken each pass often enough.
template <class Make>
void try_layers(const std::string& kernel, int per_pass, const Make& make) {
  Draw draw;
  for (const std::string pass : kPasses) {
    if (kernel == "cpu.onednn" && pass == "conv_input_grad_bias") continue;
    if ((kernel == "cpu.pointwise" || kernel == "cpu.tapwise" || kernel == "cpu.onednn") &&
        pass == "conv_filter_grad")
      continue;
    for (int taken = 0, tried = 0; taken < per_pass; ++tried) {
      INFO(kernel << " hardly ever takes " << pass);
      REQUIRE(tried < 100 * per_pass);
      Pass test = make(draw);
      test.pass = pass;
      test.dtype = std::array{DType::float32, DType::float32, DType::float64, DType::bfloat16,
                              DType::float16}[draw.between(0, 4)];
      test.layout = kLayouts[draw.between(0, 1)];
      test.filter_layout = kLayouts[draw.between(0, 1)];
      test.options = {.threads = static_cast<int>(draw.one_of({1, 2, 2, 3, 7})),
                      .constant_filter = pass != "conv_filter_grad" && draw.between(0, 3) == 0,
                      .kernel = kernel};
      Values inputs = small_integers(test, draw);
      for (int64_t count = draw.one_of({0, 0, 1, 3}); count > 0; --count) {
        std::vector<double>& input = inputs[draw.between(0, 1)];
        input[draw.between(0, std::ssize(input) - 1)] =
            std::array{INFINITY, -INFINITY, NAN}[draw.between(0, 2)];
      }
      taken += check(test, inputs, &draw) ? 1 : 0;
    }
  }
}

Pass any_layer(Draw& draw) {
  const auto channels = [&] {
    return draw.between(0, 1) == 0 ? draw.between(1, 40) : draw.one_of({8, 16, 32, 48, 80});
  };
  return {draw.between(1, 3), channels(), channels(), draw.axes(), draw.one_of({1, 1, 1, 2, 3})};
}

TEST_CASE("the direct product is exact", "[algorithms]") { try_layers("cpu.direct", 120, any_layer); }

TEST_CASE("oneDNN is exact, up to the edges of its region", "[onednn]") {
  try_layers("cpu.onednn", 80, [](Draw& draw) {
    const auto axis = [&](int64_t most_kernel) {
      if (draw.between(0, 7) == 0) return Axis{};
      Axis drawn{1, draw.between(1, most_kernel), draw.one_of({1, 1, 2, 3, 4}), draw.one_of({1, 1, 2, 3})};
      if (drawn.kernel == 1) drawn.dilation = 1;
      drawn.in = 2 * std::max(drawn.span(), drawn.stride) + draw.one_of({0, 0, 1, 2, 7});
      drawn.before = draw.between(0, drawn.span() / 2);
      drawn.after = draw.between(0, drawn.span() / 2);
      return drawn;
    };
    const auto channels = [&] { return draw.one_of({2, 4, 6, 16, 18, 32, 34}); };
    return Pass{
        draw.between(1, 2), channels(), channels(),
        draw.between(0, 3) == 0 ? std::vector{axis(2), axis(3), axis(3)} : std::vector{axis(4), axis(7)},
        draw.one_of({1, 1, 1, 2})};
  });
}

TEST_CASE("the pointwise product is exact", "[algorithms]") {
  try_layers("cpu.pointwise", 25, [](Draw& draw) {
    const auto channels = [&] { return draw.between(1, draw.one_of({8, 40, 130})); };
    return Pass{draw.between(1, 2),
                channels(),
                channels(),
                {{draw.between(8, 20)}, {draw.one_of({32, 33, 47, 64})}},
                draw.one_of({1, 1, 2})};
  });
}

TEST_CASE("narrow groups are exact", "[algorithms]") {
  try_layers("cpu.grouped", 50, [](Draw& draw) {
    return Pass{draw.between(1, 3), draw.between(1, 9), draw.between(1, 9), draw.axes(), draw.between(2, 35)};
  });
}

TEST_CASE("narrow groups are exact on the depthwise kernel", "[algorithms]") {
  try_layers("cpu.depthwise", 40, [](Draw& draw) {
    const int64_t width = draw.one_of({2, 2, 4, 8});
    return Pass{draw.between(1, 3), width, width, draw.axes(), draw.between(2, 20)};
  });
}

TEST_CASE("the unfolded product is exact", "[algorithms]") { try_layers("cpu.unfolded", 60, any_layer); }

TEST_CASE("the products along rows are exact", "[algorithms]") {
  try_layers("cpu.rowwise", 60, [](Draw& draw) {
    return Pass{draw.between(1, 3), draw.one_of({1, 1, 2, 7, 30}), draw.between(1, 3), draw.axes(),
                draw.one_of({1, 1, 2, 19})};
  });
}

// Vectors then run down the input's one column, beside which the output's gradient has gaps.
TEST_CASE("a filter gradient along rows is exact on an input of one column", "[algorithms]") {
  Random random(1);
  Pass test{1, 3, 2, {{40}, {1, 2, 1, 1, 1, 1}}};
  test.pass = "conv_filter_grad";
  test.options = {.threads = 1, .kernel = "cpu.rowwise"};
  CHECK(check(test, small_integers(test, random)));
}

TEST_CASE("the tapwise product is exact", "[algorithms]") { try_layers("cpu.tapwise", 50, any_layer); }

TEST_CASE("layers that are large enough to be prefetched are exact", "[algorithms]") {
  try_layers("cpu.direct", 1, [](Draw& draw) {
    return Pass{2, draw.one_of({3, 16}), 2, {{700, 1, draw.between(1, 2)}, {750, 2, 1, 1, 1, 0}}};
  });
}

TEST_CASE("thin results are exact", "[algorithms]") {
  try_layers("cpu.thin", 50, [](Draw& draw) {
    Pass test{draw.between(1, 3), draw.between(1, 4), draw.between(8, 70), draw.axes(),
              draw.one_of({1, 1, 2})};
    if (draw.between(0, 1) == 0) std::swap(test.group_in, test.group_out);
    return test;
  });
}

TEST_CASE("Winograd is near the exact result", "[algorithms]") {
  try_layers("cpu.winograd", 24, [](Draw& draw) {
    const auto axis = [&] {
      const int64_t stride = draw.one_of({1, 1, 1, 2, 2, 3}),
                    dilation = stride == 1 ? draw.one_of({1, 1, 2, 3}) : 1;
      Axis drawn{1, stride == 1 ? draw.one_of({1, 2, 3, 3, 3, 4, 5}) : stride + draw.between(1, 4), stride,
                 dilation};
      if (drawn.kernel == 1) drawn.dilation = 1;
      drawn.in = drawn.span() + draw.between(1, 12) * stride - draw.between(0, 1);
      drawn.before = draw.between(0, 4);
      drawn.after = draw.between(-1, 4);
      if (drawn.in + drawn.before + drawn.after < drawn.span()) drawn.after = 0;
      return drawn;
    };
    const auto channels = [&] {
      return draw.between(0, 1) == 0 ? draw.between(16, 40) : draw.one_of({16, 32, 80});
    };
    Pass test{draw.between(1, 2), channels(), channels(), {axis(), axis()}, draw.one_of({1, 1, 1, 2})};
    if (draw.between(0, 3) == 0) {
      test.batch = test.groups = 1;
      test.axes.insert(test.axes.begin(), {draw.between(3, 5), draw.between(1, 3), 1, 1, draw.between(0, 2),
                                           draw.between(0, 1)});
    }
    return test;
  });
}

TEST_CASE("Winograd takes long pieces of a window that is one line", "[algorithms]") {
  try_layers("cpu.winograd", 24, [](Draw& draw) {
    const int64_t stride = draw.one_of({1, 1, 1, 2});
    Axis line{1, stride * draw.between(4, 12), stride, stride == 1 ? draw.one_of({1, 2, 5}) : 1};
    line.in = line.span() + draw.between(30, 60);
    line.before = draw.between(0, 6);
    line.after = draw.between(0, 6);
    Pass test{
        draw.between(1, 2), draw.between(16, 40), draw.between(16, 40), {{draw.between(1, 3), 1}, line}};
    if (draw.between(0, 1) == 0) std::swap(test.axes[0], test.axes[1]);
    return test;
  });
}

TEST_CASE("Winograd takes both sides of a tile, and transforms a large filter in cache",
          "[algorithms][selection]") {
  const auto [size, channels, plan] = GENERATE(table<int64_t, int64_t, std::string>(
      {{2, 40, "tiles of 2"}, {24, 32, "tiles of 4"}, {7, 250, "filter transformed in cache"}}));
  const Axis same{size, 3, 1, 1, 1, 1};
  Pass test{.batch = 2, .group_in = channels, .group_out = channels, .axes = {same, same}};
  test.pass = GENERATE(kPasses[1], kPasses[3]);
  test.layout = GENERATE(from_range(kLayouts));
  test.options = {.threads = 2, .kernel = "cpu.winograd"};
  Random random(1);
  const Values inputs = small_integers(test, random);
  CHECK_THAT(Call(test, inputs).plan().summary(), Catch::Matchers::ContainsSubstring(plan));
  CHECK(check(test, inputs));
}

}  // namespace
}  // namespace cpu_test
