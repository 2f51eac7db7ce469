// Training that has diverged: calls full of NaN, infinities or huge values are right, and take little longer.
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <ctime>

#include "operators/support.hpp"

namespace kernels::tests {
namespace {

// Replaces each element with this probability.
Array sprinkled(Random& random, const Shape& shape, DType dtype, double share, const Numbers& outliers) {
  Numbers numbers = small_integers(random, shape).numbers();
  for (double& number : numbers) {
    if (random.unit() < share) number = outliers[random.between(0, std::ssize(outliers) - 1)];
  }
  return {dtype, shape, numbers};
}

bool same(const Array& got, const Array& expected, double tolerance) {
  return std::ranges::equal(got.numbers(), expected.numbers(), [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || (std::isfinite(b) && std::abs(a - b) <= tolerance);
  });
}

TEST_CASE("seeded convolutions with NaN and infinities agree with the reference, in any order of calls") {
  Random random(GENERATE(1, 2, 3));
  for (int round = 0; round < 60; ++round) {
    const Target target{available("cpu"), random.percent(50) ? Layout::NCHW : Layout::NHWC};
    const bool winograd = random.percent(25);
    const DType dtype = winograd || random.percent(50) ? DType::float32
                        : random.percent(50)           ? DType::bfloat16
                                                       : DType::float64;
    const int64_t groups = random.percent(30) ? random.between(2, 17) : 1, batch = random.between(1, 3);
    const int64_t in = groups * random.between(1, groups > 1 ? 3 : 20),
                  out = groups * random.between(1, groups > 1 ? 3 : 20);
    const int64_t taps = random.between(2, 4), stride = winograd ? 1 : random.between(1, 2),
                  padding = random.between(0, taps);
    const int64_t height = random.between(taps, 12), width = random.between(taps, 20);
    const auto extent = [&](int64_t size) { return (size + 2 * padding - taps) / stride + 1; };
    const Attrs attrs{{"strides", stride}, {"paddings", padding}, {"groups", groups}};
    const Options options{.threads = static_cast<int>(random.between(1, 3)),
                          .kernel = winograd ? "cpu.winograd" : ""};
    // The calls share their plans, which remember whether the last run had diverged.
    for (int call = 0; call < 4; ++call) {
      const Numbers outliers =
          std::array<Numbers, 3>{{{NAN}, {INFINITY}, {NAN, INFINITY, -INFINITY}}}[random.between(0, 2)];
      const auto draw = [&](const Shape& shape) {
        return sprinkled(random, shape, dtype, std::array{0.0, 0.0, 0.002, 0.05, 1.0}[random.between(0, 4)],
                         outliers);
      };
      const Arrays inputs{draw({batch, in, height, width}), draw({out, in / groups, taps, taps}),
                          draw({batch, out, extent(height), extent(width)})};
      INFO("round " << round << ", call " << call << ", " << dtype);
      const double tolerance = winograd ? 0.05 : 0;
      const Arrays forward{inputs[0], inputs[1]};
      CHECK(same(target.call("conv2d", forward, attrs, options)[0],
                 Target().call("conv2d", forward, attrs)[0], tolerance));
      const Arrays got = target.call("conv2d_grad", inputs, attrs, options),
                   expected = Target().call("conv2d_grad", inputs, attrs);
      CHECK(same(got[0], expected[0], tolerance));
      CHECK(same(got[1], expected[1], tolerance));
    }
  }
}

Array times(const Array& array, double factor) {
  Numbers numbers = array.numbers();
  for (double& number : numbers) number *= factor;
  return {DType::float32, array.shape, numbers};
}

TEST_CASE("a filter gradient that overflows is an infinity of the right sign") {
  Random random(1);
  const Arrays inputs{times(small_integers(random, {2, 8, 12, 12}), 0x1p66), filled({16, 8, 3, 3}, 1),
                      times(small_integers(random, {2, 16, 12, 12}), 0x1p66)};
  const Target target{available("cpu"), GENERATE(Layout::NCHW, Layout::NHWC)};
  CHECK(same(target.call("conv2d_grad", inputs, {{"paddings", 1}})[1],
             Target().call("conv2d_grad", inputs, {{"paddings", 1}})[1], 0));
}

// The least of several times, on one thread.
double seconds_of(const Target& target, const char* op, const Arrays& arrays, const Attrs& attrs) {
  std::vector<Tensor> inputs;
  for (const Array& array : arrays) inputs.push_back(target.place(array));
  const Plan plan = runtime().op(op, "cpu").prepare(inputs, attrs, {.threads = 1});
  const std::vector<Tensor> outputs = plan.allocate_outputs();
  double least = INFINITY;
  for (int i = 0; i < 25; ++i) {
    const std::clock_t start = std::clock();
    plan.run(inputs, outputs);
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

// The bound leaves room for a busy machine. Summing such results one by one takes ten times as long, or more.
TEST_CASE("a call that has diverged takes little longer than a clean one") {
  constexpr double kMostRatio = 3;
  const Target target{available("cpu"), GENERATE(Layout::NCHW, Layout::NHWC)};
  Random random(1);
  const Shape shape{2, 32, 56, 56};
  const Array clean = times(small_integers(random, shape), 1),
              filter = times(small_integers(random, {32, 32, 3, 3}), 1);
  Numbers last_sample = clean.numbers();
  std::fill(last_sample.begin() + std::ssize(last_sample) / 2, last_sample.end(), NAN);
  const Array ones = filled({32}, 1);
  const auto seconds = [&](const Array& x, const Array& weights) {
    return std::array{seconds_of(target, "conv2d", {x, weights}, {{"paddings", 1}}) +
                          seconds_of(target, "conv2d_grad", {x, weights, x}, {{"paddings", 1}}),
                      seconds_of(target, "batch_norm", {x, ones, ones, ones, ones}, {})};
  };
  const auto usual = seconds(clean, filter);
  for (const Array& x : {sprinkled(random, shape, DType::float32, 2e-4, {NAN}),
                         sprinkled(random, shape, DType::float32, 2e-4, {INFINITY}), filled(shape, NAN),
                         Array(DType::float32, shape, last_sample), times(clean, 1e20)}) {
    const auto diverged = seconds(x, filter);
    CHECK(diverged[0] < kMostRatio * usual[0]);
    CHECK(diverged[1] < kMostRatio * usual[1]);
  }
  CHECK(seconds(filled(shape, NAN), filled(filter.shape, NAN))[0] < kMostRatio * usual[0]);
}

}  // namespace
}  // namespace kernels::tests
