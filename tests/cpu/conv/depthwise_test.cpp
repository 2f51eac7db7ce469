// Depthwise convolution and the bias passes, on calls that are large enough to span tiles, rings and threads.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "cpu/harness/comparer.hpp"

namespace cpu_test {
namespace {

using Catch::Matchers::ContainsSubstring;

// Small integers. If `poisoned`, about two of them are not finite.
Tensor values(Comparer& c, const Shape& shape, DType dtype, Layout layout, bool poisoned) {
  const int64_t size = Tensor(nullptr, dtype, shape).size();
  return c.filled(shape, dtype, layout, [&] {
    if (poisoned && c.between(0, size / 2) == 0) return c.pick<double>({INFINITY, NAN});
    return static_cast<double>(c.between(-2, 2));
  });
}

struct Layer {
  Shape image, kernel, strides, dilations, paddings;
  int64_t multiplier = 1;

  // Compares a convolution and its gradients, then the transposed one that leads back to the image.
  void compare(Comparer& c, DType dtype, Layout layout) const {
    CAPTURE(image, kernel, strides, dilations, paddings, multiplier, dtype, layout);
    const int64_t poisoned = c.between(0, 7);
    Shape filter_shape{image[1] * multiplier, 1};
    filter_shape.insert(filter_shape.end(), kernel.begin(), kernel.end());
    const Tensor x = values(c, image, dtype, layout, poisoned == 0);
    const Tensor filter = values(c, filter_shape, dtype, Layout::NCHW, poisoned == 1);
    const Tensor bias = values(c, {filter_shape[0]}, dtype, Layout::NCHW, false);
    const std::string rank = std::to_string(kernel.size()) + "d";
    const Attrs attrs{
        {"strides", strides}, {"dilations", dilations}, {"paddings", paddings}, {"groups", image[1]}};

    const Tensor out = c.compare_exactly("depthwise_conv" + rank + "_bias", {x, filter, bias}, attrs)[0];
    const Tensor out_grad = values(c, out.shape(), dtype, layout, poisoned == 2);
    c.compare_exactly("depthwise_conv" + rank + "_bias_grad", {x, filter, bias, out_grad}, attrs);
    const Tensor input_bias = values(c, {image[1]}, dtype, Layout::NCHW, false);
    const Tensor back =
        c.compare_exactly("conv" + rank + "_transpose", {out_grad, filter, input_bias}, attrs)[0];
    c.compare_exactly("conv" + rank + "_transpose_grad",
                      {out_grad, filter, values(c, back.shape(), dtype, layout, poisoned == 0)}, attrs);
  }
};

Layer generate_layer(Comparer& c) {
  const int64_t rank = c.pick({2, 2, 3});
  Layer layer{.image = {c.between(1, 2), c.pick({1, 3, 4, 7, 8, 17, 35})}};
  if (rank == 2) layer.multiplier = c.pick({1, 1, 1, 2, 3});
  int64_t room = 20'000 / (layer.image[0] * layer.image[1] * layer.multiplier);
  for (int64_t left = rank; left > 0; --left) {
    const int64_t kernel =
        left == 1 ? c.pick({1, 2, 3, 3, 4, 5, 6, 7, 9}) : c.between(1, left == 2 ? 7 / (rank - 1) : 3);
    const int64_t dilation = c.pick({1, 1, 1, 2, 3});
    const int64_t stride = c.pick({1, 1, 1, 2, 2, 3});
    const int64_t span = dilation * (kernel - 1) + 1;
    const auto fair = static_cast<int64_t>(std::pow(room, 1.0 / left));
    const int64_t extent = std::max(span + stride, left == 1 ? fair : c.between(fair / 4, fair));
    room /= extent;
    layer.image.push_back(extent);
    layer.kernel.push_back(kernel);
    layer.strides.push_back(stride);
    layer.dilations.push_back(dilation);
    layer.paddings.insert(layer.paddings.end(), {c.between(0, span), c.between(0, span)});
  }
  return layer;
}

std::string plan_of(const Shape& image, const Shape& filter, Layout layout) {
  const Tensor x(nullptr, DType::float32, image, kernels::dense_strides(image, layout));
  return kernels::Runtime()
      .op("depthwise_conv2d", "cpu")
      .prepare({x, Tensor(nullptr, DType::float32, filter)}, {}, {.threads = 64})
      .summary();
}

TEST_CASE("depthwise layers match the reference") {
  const uint64_t seed = GENERATE(range(0, 80));
  CAPTURE(seed);
  Comparer c(seed);
  const DType dtype =
      c.pick({DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float64});
  const Layout layout = c.pick({Layout::NCHW, Layout::NHWC});
  generate_layer(c).compare(c, dtype, layout);
}

TEST_CASE("depthwise layers that need several chunks, bands or prefetching match the reference") {
  const Layer layer = GENERATE(Layer{{1, 1030, 5, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
                               Layer{{2, 12, 300, 1}, {9, 1}, {1, 1}, {1, 1}, {4, 0}},
                               Layer{{1, 512, 9, 11}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
                               Layer{{1, 9, 3, 45, 140}, {3, 2, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 0}},
                               Layer{{1, 10, 330, 270}, {2, 1}, {2, 2}, {1, 1}, {0, 0}});
  Comparer c(layer.image[1]);
  layer.compare(c, DType::float64, GENERATE(Layout::NCHW, Layout::NHWC));
}

TEST_CASE("neighbouring rows share their sources at every stride and dilation") {
  const int64_t stride = GENERATE(1, 2, 3, 4);
  const int64_t dilation = GENERATE(1, 2, 3);
  Comparer c(stride * 10 + dilation);
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    const int64_t channels = c.pick({16, 19, 40});
    const Shape kernel{c.between(2, 5), c.between(3, 7)};
    const Shape paddings{c.between(0, 4), c.between(0, 4), c.between(0, 3), c.between(0, 3)};
    Layer{{1, channels, c.between(17, 22), c.between(8, 21)}, kernel, {stride, 1}, {dilation, 1}, paddings}
        .compare(c, dtype, Layout::NHWC);
    Layer{{1, channels, 3, c.between(9, 12), 11}, {3, 3, 3}, {1, stride, 1}, {1, dilation, 1}, {1, 1, 1}}
        .compare(c, dtype, Layout::NHWC);
  }
}

TEST_CASE("long filters of one row or one column match the reference") {
  const int64_t taps = GENERATE(14, 15, 31, 56, 57, 75);
  const uint64_t seed = GENERATE(range(0, 4));
  CAPTURE(seed);
  Comparer c(taps * 10 + seed);
  const DType dtype = c.pick({DType::bfloat16, DType::float32, DType::float64});
  const int64_t stride = c.pick({1, 1, 2, 3}), dilation = c.pick({1, 1, 2});
  const int64_t length = dilation * taps + c.between(0, 140);
  const int64_t before = c.between(0, taps), after = c.between(0, taps);
  Layer{{1, 19, 2, length}, {1, taps}, {1, stride}, {1, dilation}, {0, 0, before, after}}.compare(
      c, dtype, c.pick({Layout::NCHW, Layout::NHWC}));
  Layer{{1, 2, length, 35}, {taps, 1}, {stride, 1}, {dilation, 1}, {before, after, 0, 0}}.compare(
      c, dtype, Layout::NCHW);
}

TEST_CASE("a tight workspace_limit takes the room between workers before it takes a worker") {
  const Shape image{8, 96, 14, 14};
  const Tensor x(nullptr, DType::float16, image, kernels::dense_strides(image, Layout::NHWC));
  const Tensor filter(nullptr, DType::float16, {96, 1, 3, 3});
  const kernels::Runtime runtime;
  const auto op = runtime.op("depthwise_conv2d", "cpu");
  kernels::Options options{.threads = 4};
  const size_t roomy = op.prepare({x, filter}, {}, options).workspace_bytes();
  options.workspace_limit = roomy - 1;
  const auto plan = op.prepare({x, filter}, {}, options);
  CHECK(plan.workspace_bytes() < roomy);
  CHECK_THAT(plan.summary(), ContainsSubstring("threads: 4"));
}

TEST_CASE("gradients of millions of equal terms keep their accuracy") {
  const Shape image = GENERATE(Shape{4, 1, 1000, 1000}, Shape{40'000, 2, 5, 5});
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const std::vector<std::string> outputs =
      GENERATE(std::vector<std::string>{"bias_grad"}, std::vector<std::string>{"filter_grad", "bias_grad"});
  CAPTURE(image, layout, dtype, outputs);
  Comparer c(0);
  const Tensor x = c.filled(image, dtype, layout, [] { return 0.1; });
  const Tensor filter = c.filled({image[1], 1, 1, 1}, dtype, Layout::NCHW, [] { return 1.0; });
  const auto sums = kernels::Runtime().op("depthwise_conv2d_grad", "cpu")({x, filter, x}, {},
                                                                          {.outputs = outputs, .threads = 1});
  const auto check = [&](const Tensor& sum, double term) {
    const double expected = term * image[0] * image[2] * image[3];
    if (dtype == DType::float32) {
      CHECK_THAT(*sum.data<float>(), Catch::Matchers::WithinRel(expected, 1e-5));
    } else {
      CHECK_THAT(*sum.data<double>(), Catch::Matchers::WithinRel(expected, 1e-13));
    }
  };
  check(sums[2], 0.1);
  if (outputs.size() == 2) check(sums[1], 0.1 * 0.1);
}

TEST_CASE("the bias passes match the reference") {
  const uint64_t seed = GENERATE(range(0, 30));
  CAPTURE(seed);
  Comparer c(seed);
  const Shape shape{c.between(1, 3), c.pick({1, 3, 16, 64, 65, 130}), c.between(1, 30), c.between(1, 30)};
  const DType dtype = c.pick({DType::float16, DType::bfloat16, DType::float32, DType::float64});
  const Tensor x = values(c, shape, dtype, c.pick({Layout::NCHW, Layout::NHWC}), seed % 4 == 0);
  c.compare_exactly("bias_add", {x, values(c, {shape[1]}, dtype, Layout::NCHW, false)}, {});
  c.compare_exactly("bias_grad", {x}, {});
  c.compare_exactly("add", {x, c.like(x)}, {});
}

TEST_CASE("bias gradients of several chunks of channels, or pieces of planes, match the reference") {
  const Shape shape = GENERATE(Shape{7, 9001, 1, 1}, Shape{1, 3, 150, 151}, Shape{3, 301, 7, 7});
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const uint64_t seed = GENERATE(range(0, 4));
  CAPTURE(shape, layout, seed);
  Comparer c(seed);
  c.compare_exactly("bias_grad", {values(c, shape, c.pick({DType::float32, DType::float64}), layout, false)},
                    {});
}

TEST_CASE("a large multiplier goes to another kernel, unless this one is named") {
  const Tensor x(nullptr, DType::float32, {1, 2, 9, 9});
  const Tensor filter(nullptr, DType::float32, {64, 1, 3, 3});
  const kernels::Runtime runtime;
  const auto op = runtime.op("conv2d", "cpu");
  CHECK_THAT(op.prepare({x, filter}, {{"groups", 2}}).summary(), !ContainsSubstring("cpu.depthwise"));
  CHECK_THAT(op.prepare({x, filter}, {{"groups", 2}}, {.kernel = "cpu.depthwise"}).summary(),
             ContainsSubstring("cpu.depthwise"));
}

TEST_CASE("explain shows which way the vectors run, and how many threads get work") {
  CHECK_THAT(plan_of({1, 32, 112, 112}, {32, 1, 3, 3}, Layout::NCHW),
             ContainsSubstring("along rows") && ContainsSubstring("threads: 64"));
  CHECK_THAT(plan_of({1, 32, 112, 112}, {32, 1, 3, 3}, Layout::NHWC),
             ContainsSubstring("across channels") && ContainsSubstring("threads: 64"));
  CHECK_THAT(plan_of({1, 16, 7, 7}, {16, 1, 3, 3}, Layout::NCHW),
             ContainsSubstring("across channels") && ContainsSubstring("threads: 1"));
}

}  // namespace
}  // namespace cpu_test
