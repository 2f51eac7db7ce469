// A float32 sum of a million equal terms, added one by one, is off by a percent.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "samples.hpp"

namespace kernels::testing {
namespace {

TEST_CASE("sums of a million positive terms keep their accuracy") {
  const Runtime runtime;
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Shape space = GENERATE(Shape{1024, 1024}, Shape{1, 1 << 20}, Shape{1 << 20, 1});
  CAPTURE(layout, space);
  constexpr float kTerm = 0.1F;
  constexpr double kCount = 1 << 20;
  const auto filled = [&](const Shape& shape) {
    Tensor tensor = runtime.empty(shape, DType::float32, kHost, layout);
    std::fill_n(tensor.data<float>(), tensor.size(), kTerm);
    return tensor;
  };
  const auto expect = [&](const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                          const char* output, double sum) {
    const Plan plan = runtime.find(op, "cpu").prepare(inputs, attrs, {.outputs = {output}});
    CAPTURE(op, plan.summary());
    double worst = 0;
    for (const double value : numbers(runtime, plan(inputs).back())) {
      worst = std::max(worst, std::abs(value / sum - 1));
    }
    CHECK(worst <= 1e-5);
  };
  const Tensor image = filled({1, 3, space[0], space[1]});
  const Tensor pixel = filled({1, 3, 1, 1});
  const Attrs to_space = {{"kernel_size", space}, {"adaptive", true}};
  Attrs average = to_space;
  average.emplace_back("pooling_type", "avg");
  Attrs maximum = to_space;
  maximum.emplace_back("pooling_type", "max");

  expect("pool2d", {image}, {{"global_pooling", true}, {"pooling_type", "avg"}}, "out", kTerm);
  expect("lp_pool2d", {image}, {{"global_pooling", true}}, "out", kTerm * std::sqrt(kCount));
  expect("pool2d_grad", {pixel, image, image}, average, "x_grad", kTerm * kCount);
  expect("pool2d_grad", {pixel, image, image}, maximum, "x_grad", kTerm * kCount);
  expect("max_pool2d_with_index_grad",
         {pixel, runtime.zeros(image.shape(), DType::int32, kHost, layout), image}, to_space, "x_grad",
         kTerm * kCount);

  const double products = double{kTerm} * kTerm * kCount;
  expect("conv2d_grad", {image, filled({3, 3, 1, 1}), image}, {}, "bias_grad", kTerm * kCount);
  expect("conv2d_grad", {image, filled({3, 3, 1, 1}), image}, {}, "filter_grad", products);
  const Tensor padded = filled({1, 3, space[0] + 2, space[1] + 2});
  expect("conv2d_grad", {padded, filled({3, 3, 3, 3}), image}, {}, "filter_grad", products);
  expect("depthwise_conv2d_grad", {padded, filled({3, 1, 3, 3}), image}, {}, "filter_grad", products);
  expect("depthwise_conv2d", {image, filled({3, 1, space[0], space[1]})}, {}, "out", products);
  expect("conv2d", {image, image}, {}, "out", 3 * products);
}

}  // namespace
}  // namespace kernels::testing
