#include "operators/contract_cases.hpp"

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

using Catch::Matchers::WithinRel;

Array with(const Array& array, size_t position, double value) {
  Numbers numbers = array.numbers();
  numbers.at(position) = value;
  return {array.dtype, array.shape, numbers};
}

Array random_positives(const Shape& shape, uint64_t seed) {
  Random random(seed);
  Numbers numbers = filled(shape, 0).numbers();
  for (double& number : numbers) number = 0.25 + random.unit();
  return {DType::float32, shape, numbers};
}

Numbers part(const Array& array, int64_t first, int64_t count) {
  const Numbers numbers = array.numbers();
  return {numbers.begin() + first, numbers.begin() + first + count};
}

int64_t count_changes(const Array& before, const Array& after) {
  const Numbers old = before.numbers();
  const Numbers now = after.numbers();
  int64_t changes = 0;
  for (size_t i = 0; i < old.size(); ++i) changes += old[i] == now[i] ? 0 : 1;
  return changes;
}

// With `groups` = `channels` the layer is depthwise. Its vectors run along the rows of wide planes.
void check_padding(const Target& target, int64_t channels, int64_t groups, int64_t side) {
  CAPTURE(channels, groups, side);
  const Attrs attrs{{"paddings", 1}, {"groups", groups}};
  const Array image = filled({1, channels, side, side}, 1);
  const Array filter = filled({channels, channels / groups, 3, 3}, 1);
  const auto inner = static_cast<double>((side - 1) * (side - 1));
  const auto edge = static_cast<double>(side * (side - 1));
  const double inf = HUGE_VAL;

  const Array from_gradient = target.call("conv2d_grad", {image, filter, with(image, 0, inf)}, attrs)[1];
  CHECK(part(from_gradient, 0, 9) == Numbers{inner, edge, inner, edge, inf, inf, inner, inf, inf});
  const Array from_input =
      target.call("conv2d_grad", {with(image, side * side - 1, inf), filter, image}, attrs)[1];
  CHECK(part(from_input, 0, 9) == Numbers{inner, edge, inner, edge, inf, inf, inner, inf, inf});

  const auto group = static_cast<double>(filter.shape[1]);
  const Array out = target.call("conv2d", {image, with(filter, 0, -inf)}, attrs)[0];
  CHECK(part(out, 0, 2) == Numbers{4 * group, 6 * group});
  CHECK(part(out, side, 2) == Numbers{6 * group, -inf});
  const Array input_grad = target.call("conv2d_grad", {image, with(filter, 0, -inf), image}, attrs)[0];
  CHECK(part(input_grad, side * (side - 1) - 2, 2) == Numbers{-inf, 6 * group});
  CHECK(part(input_grad, side * side - 2, 2) == Numbers{6 * group, 4 * group});
}

// The outlier is in the first channel's corner, where four windows and four taps hold it.
void check_depthwise_outlier(const Target& target, int64_t side, double outlier) {
  CAPTURE(side, outlier);
  // Times 3e38, the second element overflows.
  const Array x = with(random_positives({2, 8, side, side}, 1), 1, 2);
  const Array filter = random_positives({8, 1, 3, 3}, 2);
  const Array out_grad = random_positives(x.shape, 3);
  const auto gradients = [&](const Array& input, const Array& gradient) {
    return target.call("depthwise_conv2d_bias_grad", {input, filter, {}, gradient}, {{"paddings", 1}});
  };
  const Arrays plain = gradients(x, out_grad);
  const Arrays by_gradient = gradients(x, with(out_grad, 0, outlier));
  CHECK(count_changes(plain[0], by_gradient[0]) == 4);
  CHECK(count_changes(plain[1], by_gradient[1]) == 4);
  CHECK(count_changes(plain[2], by_gradient[2]) == 1);
  const Arrays by_input = gradients(with(x, 0, outlier), out_grad);
  CHECK(count_changes(plain[0], by_input[0]) == 0);
  CHECK(count_changes(plain[1], by_input[1]) == 4);
  CHECK(count_changes(plain[2], by_input[2]) == 0);
}

// One window holds the first element, and four of its taps are real.
void check_lp_outlier(const Target& target, double p, double outlier) {
  CAPTURE(p, outlier);
  const Attrs attrs{{"kernel_size", 3}, {"strides", 2}, {"paddings", 1}, {"norm_type", p}};
  const Array x = random_positives({2, 32, 16, 16}, 1);
  const Array spoiled_x = with(x, 0, outlier);
  const Array out = target.call("lp_pool2d", {x}, attrs)[0];
  const Array spoiled_out = target.call("lp_pool2d", {spoiled_x}, attrs)[0];
  CHECK(count_changes(out, spoiled_out) == 1);

  const Array out_grad = with(random_positives(out.shape, 2), 0, 0x1p-40);
  const Array x_grad = target.call("lp_pool2d_grad", {x, out, out_grad}, attrs)[0];
  const Array spoiled_grad = target.call("lp_pool2d_grad", {spoiled_x, spoiled_out, out_grad}, attrs)[0];
  CHECK(part(x_grad, 18, 14000) == part(spoiled_grad, 18, 14000));
  if (std::isnan(outlier)) {
    CHECK(count_changes(x_grad, spoiled_grad) == 4);
  } else {
    CHECK_THAT(spoiled_out.numbers()[0], WithinRel(outlier, 1e-5));
    CHECK_THAT(spoiled_grad.numbers()[0], WithinRel(0x1p-40, 1e-5));
  }
}

void check_small_norms(const Target& target) {
  const Array x = filled({1, 32, 9, 9}, 0x1p-140);
  CHECK(target.values("lp_pool2d", {x}, {{"kernel_size", 3}, {"strides", 2}}) == Numbers(512, 3 * 0x1p-140));
}

// The largest result of each call is 0.7, added up many times.
void check_equal_terms(const Target& target, DType dtype) {
  CAPTURE(dtype);
  const double term = filled({1}, 0.7, dtype).numbers()[0];
  const auto expect = [&](const Numbers& sums, double terms) {
    CHECK_THAT(std::ranges::max(sums), WithinRel(terms * term, dtype == DType::float64 ? 1e-13 : 1e-5));
  };
  const auto ones = [&](const Shape& shape) { return filled(shape, 1, dtype); };
  const auto equal = [&](const Shape& shape) { return filled(shape, term, dtype); };

  expect(target.values("depthwise_conv2d", {equal({1, 16, 64, 64}), ones({16, 1, 64, 64})}), 4096);
  expect(target.values("depthwise_conv2d", {equal({1, 2, 4000, 3}), ones({2, 1, 4000, 1})}), 4000);
  const Array wide = equal({1, 1, 64, 4096});
  const Attrs dilated{{"dilations", {8, 1}}, {"paddings", {4, 0}}};
  expect(target.call("depthwise_conv2d_grad", {wide, ones({1, 1, 2, 1}), ones(wide.shape)}, dilated)[1]
             .numbers(),
         60 * 4096);
  const Attrs average{{"pooling_type", "avg"}, {"global_pooling", true}};
  expect(target.values("pool2d", {wide}, average), 1);

  // The middle of a row wins all 4,000 windows.
  const Attrs maximum{{"pooling_type", "max"}, {"kernel_size", {1, 4000}}, {"strides", 1}};
  const Array peak = with(filled({1, 1, 1, 7999}, 0, dtype), 3999, 1);
  expect(target.values("pool2d_grad", {peak, ones({1, 1, 1, 4000}), equal({1, 1, 1, 4000})}, maximum), 4000);
  expect(target.values("fold", {equal({1, 1024, 1024})}, {{"kernel_sizes", 32}, {"output_sizes", 63}}), 1024);
}

}  // namespace

void check_contract_cases(const std::string& backend) {
  const Target target{backend, GENERATE(Layout::NCHW, Layout::NHWC)};
  INFO(name_of(target.layout));
  SECTION("padding holds no terms") {
    for (const int64_t side : {4, 7, 37}) {
      check_padding(target, 1, 1, side);
      check_padding(target, 16, 16, side);
      // cuDNN takes a dense layer on a GPU, and may spread a NaN.
      if (backend != "gpu") check_padding(target, 2, 1, side);
    }
  }
  SECTION("an outlier in a depthwise gradient changes no other result") {
    for (const int64_t side : {7, 37}) {
      for (const double outlier : {3e38, HUGE_VAL, std::nan("")})
        check_depthwise_outlier(target, side, outlier);
    }
  }
  SECTION("an outlier in Lp pooling changes no other result") {
    for (const double p : {2.0, 1.5}) {
      for (const double outlier : {1e30, std::nan("")}) check_lp_outlier(target, p, outlier);
    }
  }
  SECTION("a 2-norm of subnormal numbers is not flushed") { check_small_norms(target); }
  SECTION("long sums of equal terms keep their accuracy") {
    check_equal_terms(target, DType::float32);
    check_equal_terms(target, DType::float64);
  }
}

}  // namespace kernels::tests
