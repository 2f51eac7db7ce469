// Batch, group and instance norm: their conventions, and the data that is hard for them.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <numeric>
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

using Catch::Matchers::ContainsSubstring;

Target any_target() {
  const std::string backend = GENERATE(from_range(runnable_backends()));
  return {backend, GENERATE(Layout::NCHW, Layout::NHWC)};
}

Array floats(const Shape& shape, const Numbers& numbers) { return {DType::float32, shape, numbers}; }

void check_near(const Array& got, const Numbers& expected, double tolerance = 1e-6) {
  const Numbers numbers = got.numbers();
  REQUIRE(numbers.size() == expected.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (std::abs(numbers[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))) continue;
    FAIL("element " << i << " is " << numbers[i] << ", not " << expected[i]);
  }
}

// The three ops as one: (y, mean, 1 / deviation), with one set for each channel of a single sample.
Arrays normalize(const Target& target, const std::string& op, const Array& x, double epsilon = 1e-5) {
  Attrs attrs{{"epsilon", epsilon}};
  if (op == "group_norm") attrs.emplace_back("groups", x.shape[1]);
  Arrays results = target.call(op, {x}, attrs);
  std::erase_if(results, [](const Array& result) { return !result; });
  Numbers inverse = results[2].numbers();
  for (double& value : inverse) value = op == "group_norm" ? 1 / std::sqrt(value + epsilon) : value;
  return {results[0], results[1], {DType::float64, results[2].shape, inverse}};
}

#define ANY_NORM GENERATE("batch_norm", "group_norm", "instance_norm")

TEST_CASE("batch_norm follows Paddle's conventions", "[normalization]") {
  const Target target = any_target();
  // Channel 0 has mean 4 and variance 5, and channel 1 mean 0 and variance 1.
  const Arrays inputs{floats({2, 2, 2}, {1, 3, -1, 1, 5, 7, 1, -1}), floats({2}, {10, 20}),
                      floats({2}, {12, 0}), floats({2}, {3, 1}), floats({2}, {0, 100})};
  const Attrs attrs{{"epsilon", 4}, {"momentum", 0.75}};
  const double half = std::sqrt(0.2);
  Arrays results = target.call("batch_norm", inputs, attrs);
  check_near(results[0], {-3, -1, 100 - half, 100 + half, 1, 3, 100 + half, 100 - half});
  check_near(results[1], {8.5, 15});
  check_near(results[2], {10.25, 0.25});
  check_near(results[3], {4, 0});
  check_near(results[4], {1.0 / 3, half});
  check_near(target.call("batch_norm", inputs, attrs + Attrs{{"unbiased_variance", true}})[2],
             {9 + 5.0 / 3, 1.0 / 3});

  for (const Attrs& mode :
       {Attrs{{"is_test", true}}, Attrs{{"use_global_stats", true}, {"trainable_statistics", true}}}) {
    results = target.call("batch_norm", inputs, attrs + mode);
    check_near(results[0], {-6.75, -5.25, 89.5, 90.5, -3.75, -2.25, 90.5, 89.5});
    CHECK(results[1].numbers() == inputs[1].numbers());
    CHECK(results[2].numbers() == inputs[2].numbers());
  }
  check_near(
      target.call("batch_norm", inputs, attrs + Attrs{{"is_test", true}, {"trainable_statistics", true}})[3],
      {4, 0});
}

TEST_CASE("group_norm saves the variance, and instance_norm the inverse deviation", "[normalization]") {
  const Target target = any_target();
  const Array x = floats({1, 4, 2}, {1, 3, 5, 7, 0, 0, 2, 2});
  Arrays results = target.call("group_norm", {x}, {{"groups", 2}, {"epsilon", 0}});
  CHECK(results[1].shape == Shape{1, 2});
  check_near(results[1], {4, 1});
  check_near(results[2], {5, 1});
  results = target.call("instance_norm", {x}, {{"epsilon", 0.25}});
  CHECK(results[1].shape == Shape{4});
  check_near(results[2], {std::sqrt(0.8), std::sqrt(0.8), 2, 2});
}

TEST_CASE("a mean of 10,000 deviations costs no accuracy", "[normalization]") {
  const Target target = any_target();
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const int64_t size = GENERATE(6, 20'011);
  Random random(1);
  Numbers numbers(3 * size);
  for (double& number : numbers) number = 1e4 + std::round(3.46 * random.unit() * 1024) / 1024;
  numbers[0] += 50;  // a first element that is far from the others
  Numbers expected, inverses;
  for (auto set = numbers.begin(); set != numbers.end(); set += size) {
    const auto mean_of = [&](const auto& term) {
      return std::transform_reduce(set, set + size, 0.0L, std::plus(), term) / size;
    };
    const long double mean = mean_of([](long double x) { return x; });
    inverses.push_back(1 / std::sqrt(mean_of([&](long double x) { return (x - mean) * (x - mean); }) + 1e-5));
    for (const double x : std::span(set, size)) expected.push_back((x - mean) * inverses.back());
  }
  const Arrays results = normalize(target, ANY_NORM, {dtype, {1, 3, size}, numbers});
  check_near(results[0], expected, dtype == DType::float32 ? 2e-6 : 1e-13);
  check_near(results[2], inverses, dtype == DType::float32 ? 1e-6 : 1e-13);
}

TEST_CASE("constant data, and one value in a set, give the bias exactly", "[normalization]") {
  const Target target = any_target();
  const DType dtype = GENERATE(DType::float16, DType::bfloat16, DType::float32, DType::float64);
  const Array x = filled({1, 3, GENERATE(1, 7, 49, 103, 5000)}, GENERATE(0.1, -12345.678), dtype);
  const Arrays results = normalize(target, ANY_NORM, x);
  CHECK(results[0].numbers() == Numbers(x.count(), 0));
  CHECK(results[1].numbers() == Numbers(3, x.numbers()[0]));
  check_near(results[2], Numbers(3, 1 / std::sqrt(1e-5)));
}

TEST_CASE("one value in a set has no gradient, and no unbiased variance", "[normalization]") {
  const Target target = any_target();
  const Array x = floats({1, 2}, {0.3, -7}), ones = filled({2}, 1);
  const Arrays results = target.call("batch_norm", {x, ones, ones}, {{"unbiased_variance", true}});
  check_near(results[2], {0.9, 0.9});
  const Arrays gradients = target.call("batch_norm_grad", {x, {}, {}, {}, {}, results[3], results[4], {}, x});
  CHECK(gradients[0].numbers() == Numbers{0, 0});
  CHECK(gradients[1].numbers() == Numbers{0, 0});
  CHECK(gradients[2].numbers() == x.numbers());
}

TEST_CASE("one value in a set has no gradient, whatever the scale", "[normalization]") {
  const Target target = any_target();
  const Array x = floats({1, 2, 1, 1}, {0.3, -7}), scale = floats({2}, {0.7, 1.3});
  const Arrays saved = target.call("instance_norm", {x, scale});
  const Array y_grad = floats(x.shape, {100.1, 3.3});
  check_near(target.call("instance_norm_grad", {x, scale, {}, saved[1], saved[2], y_grad})[0], {0, 0}, 0);
}

TEST_CASE("an outlier in a set's first element costs the variance no accuracy", "[normalization]") {
  const Target target = any_target();
  constexpr int64_t kSize = 1 << 16;
  Numbers numbers(kSize);
  for (int64_t i = 0; i < kSize; ++i) numbers[i] = i == 0 ? 300.3 : i % 3 * 0.7;
  const Array x = floats({1, 1, kSize}, numbers);
  const Arrays expected = normalize(Target(), "instance_norm", x);
  check_near(normalize(target, "instance_norm", x)[2], expected[2].numbers(), 2e-6);
}

TEST_CASE("values whose squares leave float32's range are normalised", "[normalization]") {
  const Target target = any_target();
  const double size = GENERATE(1e-25, 1e30);
  const Array x = floats({1, 2, 4}, {size, -size, size, -size, 0, 0, 2 * size, 2 * size});
  check_near(target.call("instance_norm", {x}, {{"epsilon", 0}})[0], {1, -1, 1, -1, -1, -1, 1, 1});
}

TEST_CASE("a NaN or an infinity spoils its own set, and no other", "[normalization]") {
  const Target target = any_target();
  const char* op = ANY_NORM;
  Random random(2);
  Numbers numbers = small_integers(random, {1, 20, 40}).numbers();
  const Numbers before = normalize(target, op, floats({1, 20, 40}, numbers))[0].numbers();
  numbers[GENERATE(40, 79)] = GENERATE(NAN, INFINITY);
  const Numbers after = normalize(target, op, floats({1, 20, 40}, numbers))[0].numbers();
  for (size_t i = 0; i < after.size(); ++i)
    REQUIRE((i / 40 == 1 ? std::isnan(after[i]) : after[i] == before[i]));
}

TEST_CASE("sets of 2^24 elements keep their accuracy, in little workspace", "[normalization]") {
  const Kernel norm = runtime().find("instance_norm", available("cpu"));
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Tensor x = runtime().empty({1, 2, 4096, 4096}, DType::float32, kHost, layout);
  // Each channel takes the two values in turn.
  const std::array<float, 2> values{0.1F, 0.7F};
  for (int64_t i = 0; i < x.size(); ++i) x.data<float>()[i] = values[i / x.strides()[3] % 2];
  const Options options{.threads = GENERATE(1, 3)};
  CHECK(norm.prepare({x}, {}, options).workspace_bytes() < 64 << 10);
  const std::vector<Tensor> saved = norm({x}, {{"epsilon", 0}}, options);
  check_near(fetch(saved[1]), {0.4, 0.4});
  check_near(fetch(saved[2]), {1 / 0.3, 1 / 0.3});
  const Kernel gradient = runtime().find("instance_norm_grad", "cpu");
  const std::vector<Tensor> inputs{x, {}, {}, saved[1], saved[2], x};
  CHECK(gradient.prepare(inputs, {}, options).workspace_bytes() < 64 << 10);
  const std::vector<Tensor> gradients = gradient(inputs, {}, options);
  check_near(fetch(gradients[1]), Numbers(2, 0.3 * (1 << 24)), 1e-5);
  check_near(fetch(gradients[2]), Numbers(2, 0.4 * (1 << 24)), 1e-5);
}

TEST_CASE("running statistics are updated in place, and any momentum shares a plan", "[normalization]") {
  const Target target = any_target();
  const Kernel norm = runtime().find("batch_norm", target.backend);
  const Tensor x = target.place(floats({2, 1, 1, 1}, {1, 3}));
  const Tensor mean = target.place(filled({1}, 10)), variance = target.place(filled({1}, 5));
  const auto step = [&](const Tensor& batch, double momentum) {
    norm.run({batch, mean, variance}, {{}, mean, variance}, {{"momentum", momentum}});
    return Numbers{fetch(mean).numbers()[0], fetch(variance).numbers()[0]};
  };
  CHECK(step(x, 0.5) == Numbers{6, 3});
  const uint64_t misses = kernels_cache_info().misses;
  CHECK(step(x, 0.25) == Numbers{3, 1.5});
  CHECK(kernels_cache_info().misses == misses);
  CHECK(step(target.place(filled({0, 1, 1, 1}, 0)), 0.5) == Numbers{3, 1.5});
}

TEST_CASE("an empty batch keeps the running statistics, and has zero gradients", "[normalization]") {
  const Target target = any_target();
  const Array x = filled({0, 2, 3, 3}, 0), mean = floats({2}, {1, 2}), variance = floats({2}, {3, 4});
  const Arrays results = target.call("batch_norm", {x, mean, variance});
  CHECK(results[1].numbers() == mean.numbers());
  CHECK(results[2].numbers() == variance.numbers());
  const Arrays gradients = target.call("batch_norm_grad", {x, {}, {}, {}, {}, results[3], results[4], {}, x});
  CHECK(gradients[1].numbers() == Numbers{0, 0});
  CHECK(gradients[2].numbers() == Numbers{0, 0});
  CHECK(target.call("group_norm", {x}, {{"groups", 2}})[1].shape == Shape{0, 2});
}

TEST_CASE("16-bit statistics are float32, and gradients follow their parameters", "[normalization]") {
  const Tensor x(nullptr, DType::bfloat16, {2, 4, 3}), narrow(nullptr, DType::bfloat16, {4}),
      wide(nullptr, DType::float32, {4});
  const std::vector<Tensor> saved = runtime().op("instance_norm").infer({x, narrow, wide}, {});
  CHECK(saved[1].dtype() == DType::float32);
  const auto dtypes = [&](const Tensor& scale, const Tensor& bias) {
    const auto gradients =
        runtime().op("instance_norm_grad").infer({x, scale, bias, saved[1], saved[2], x}, {});
    return std::pair(gradients[1].dtype(), gradients[2].dtype());
  };
  CHECK(dtypes(narrow, wide) == std::pair(DType::bfloat16, DType::float32));
  CHECK(dtypes({}, narrow) == std::pair(DType::float32, DType::bfloat16));
}

TEST_CASE("a sequence with its channels last is normalised where it lies", "[normalization]") {
  const Tensor x(nullptr, DType::float32, {2, 50, 8});
  const Plan plan =
      runtime().find("group_norm", available("cpu")).prepare({x}, {{"groups", 2}, {"data_format", "NLC"}});
  CHECK(Tensor(*plan.output(0)).strides() == x.strides());
  CHECK_THAT(plan.summary(), !ContainsSubstring("pack"));
}

TEST_CASE("a bad normalisation names its cause, and leaves the running statistics", "[normalization]") {
  const Target target = any_target();
  const Tensor x = target.place(filled({2, 4, 3, 5}, 1)), mean = target.place(filled({4}, 7)),
               variance = target.place(filled({4}, 8));
  const auto tensor = [&](const Shape& shape, DType dtype = DType::float32) {
    return target.place(filled(shape, 1, dtype));
  };
  const auto why = [&](const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
    const std::vector<Tensor> running{{}, mean, variance};
    const Kernel kernel = runtime().op(op, target.backend);
    return refusal([&] {
      op == std::string("batch_norm") ? kernel.run(inputs, running, attrs) : void(kernel(inputs, attrs));
    });
  };
  CHECK_THAT(why("batch_norm", {x, mean, variance, tensor({3})}),
             ContainsSubstring("scale [3] must have shape [4]"));
  CHECK_THAT(why("batch_norm", {x, mean, variance, tensor({5})}), ContainsSubstring("\"NHWC\" missing?"));
  CHECK_THAT(why("batch_norm", {x, mean, variance, {}, tensor({4}, DType::float64)}),
             ContainsSubstring("bias must be float32"));
  CHECK_THAT(why("batch_norm", {tensor({2, 4}, DType::float64), mean, variance}),
             ContainsSubstring("mean must be float64"));
  CHECK_THAT(why("batch_norm", {tensor({2, 4}, DType::float16), tensor({4}, DType::float16), variance}),
             ContainsSubstring("mean must be float32"));
  CHECK_THAT(why("batch_norm", {tensor({4}), mean, variance}), ContainsSubstring("rank 2 to 5"));
  CHECK_THAT(why("batch_norm", {x, mean, variance}, {{"epsilon", -1}}), ContainsSubstring("epsilon is -1"));
  CHECK_THAT(why("batch_norm", {x, mean}), ContainsSubstring("no variance_out without the input variance"));
  CHECK_THAT(why("batch_norm", {x, mean}, {{"is_test", true}}), ContainsSubstring("variance is missing"));
  CHECK_THAT(why("batch_norm", {x, variance, mean}), ContainsSubstring("overlaps"));
  CHECK_THAT(why("batch_norm_grad", {x, {}, {}, {}, {}, {}, {}, {}, x}),
             ContainsSubstring("saved_mean is missing"));
  for (const int groups : {3, 0, -1, 8}) {
    CHECK_THAT(why("group_norm", {x}, {{"groups", groups}}), ContainsSubstring("must divide the 4 channels"));
  }
  CHECK_THAT(why("instance_norm_grad", {x, {}, {}, mean, variance, x}),
             ContainsSubstring("must have shape [8]"));
  CHECK(fetch(mean).numbers() == Numbers(4, 7));
  CHECK(fetch(variance).numbers() == Numbers(4, 8));
}

}  // namespace
}  // namespace kernels::tests
