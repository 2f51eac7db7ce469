// Literal values: the cases that other libraries have got wrong, and the table of fractional windows.
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>
#include <numeric>
#include "operators/contract_cases.hpp"
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

Array row(const Numbers& numbers, DType dtype = DType::float32) {
  return {dtype, {1, 1, 1, std::ssize(numbers)}, numbers};
}
Array ones(const Shape& shape, DType dtype = DType::float32) { return filled(shape, 1, dtype); }

// Equal to six places.
Numbers rounded(Numbers numbers) {
  for (double& number : numbers) number = std::round(number * 1e6) / 1e6;
  return numbers;
}

// A test that compares long vectors directly would print them whole.
bool all_equal(const Array& array, double value) {
  return array.count() > 0 && array.numbers() == Numbers(array.count(), value);
}

void check_max_pooling(const Target& target) {
  const Attrs two_by_two{{"kernel_size", 2}};
  for (const Numbers& window : {Numbers{kNaN, 1, 2, 3}, Numbers{1, 2, 3, kNaN}}) {
    const Array x(DType::float32, {1, 1, 2, 2}, window);
    CHECK(std::isnan(target.values("pool2d", {x}, two_by_two + Attrs{{"pooling_type", "max"}}).at(0)));
    const Arrays results = target.call("max_pool2d_with_index", {x}, two_by_two);
    CHECK(std::isnan(results[0].numbers().at(0)));
    CHECK(results[1].numbers() == Numbers{std::isnan(window[0]) ? 0.0 : 3.0});
  }
  const Arrays lowest = target.call("max_pool2d_with_index", {filled({1, 1, 2, 2}, -HUGE_VAL)}, two_by_two);
  CHECK(lowest[0].numbers() == Numbers{-HUGE_VAL});
  CHECK(lowest[1].numbers() == Numbers{0});

  const Arrays dilated = target.call("max_pool2d_with_index", {row({1, 9, 2, 8, 3, 7, 4, 6, 5})},
                                     {{"kernel_size", {1, 2}}, {"paddings", {0, 1}}, {"dilations", {1, 2}}});
  CHECK(dilated[0].numbers() == Numbers{9, 2, 9, 3, 8, 4, 7, 5, 6});
  CHECK(dilated[1].numbers() == Numbers{1, 2, 1, 4, 3, 6, 5, 8, 7});

  const Attrs no_real_tap{{"kernel_size", {1, 2}}, {"paddings", {0, 1}}, {"dilations", {1, 2}}};
  const Arrays missed = target.call("max_pool2d_with_index", {row({5})}, no_real_tap);
  CHECK(missed[0].numbers() == Numbers{-HUGE_VAL});
  CHECK(missed[1].numbers() == Numbers{-1});
  CHECK(target.values("pool2d", {row({5})}, no_real_tap + Attrs{{"pooling_type", "avg"}}) == Numbers{0});
  CHECK(target.values("lp_pool2d", {row({5})}, no_real_tap + Attrs{{"norm_type", -1.0}}) == Numbers{0});

  const auto bad_mask = [&] {
    const Array mask(DType::int32, {1, 2, 1, 1}, {5, 0});
    return target.values("max_pool2d_with_index_grad", {ones({1, 2, 2, 2}), mask, ones({1, 2, 1, 1})},
                         two_by_two);
  };
  if (runtime().device(target.backend).device_type == kDLCPU) {
    CHECK(refusal(bad_mask).find('5') != std::string::npos);
  } else {
    CHECK(bad_mask() == Numbers{0, 0, 0, 0, 1, 0, 0, 0});
  }
}

void check_summed_pooling(const Target& target) {
  const Attrs average{{"pooling_type", "avg"}};
  const Attrs ceiling = average + Attrs{{"ceil_mode", true}};
  CHECK(target.call("pool2d", {ones({1, 1, 6, 7})}, ceiling + Attrs{{"kernel_size", 1}, {"strides", 2}})[0]
            .shape == Shape{1, 1, 3, 4});
  const Attrs overhang{
      {"kernel_size", {1, 7}}, {"strides", {1, 3}}, {"paddings", {0, 3}}, {"exclusive", false}};
  CHECK(rounded(target.values("pool2d", {ones({1, 1, 1, 9})}, ceiling + overhang)) ==
        rounded({4.0 / 7, 1, 6.0 / 7, 0.5}));

  const Attrs adaptive = average + Attrs{{"adaptive", true}};
  const Array three = ones({1, 1, 1, 3});
  CHECK(rounded(target.values("pool2d_grad", {ones({1, 1, 1, 5}), three, three},
                              adaptive + Attrs{{"kernel_size", {1, 3}}})) ==
        rounded({0.5, 5.0 / 6, 1.0 / 3, 5.0 / 6, 0.5}));
  CHECK(target.values("pool3d", {ones({1, 1, 16, 16, 32}, DType::bfloat16)},
                      adaptive + Attrs{{"kernel_size", {1, 1, 2}}}) == Numbers{1, 1});

  const Arrays at_zero{row({0, 0}), row({0}), row({3})};
  CHECK(target.values("lp_pool2d_grad", at_zero, {{"kernel_size", {1, 2}}, {"norm_type", 2}}) ==
        Numbers{0, 0});
  CHECK(target.values("lp_pool2d_grad", at_zero, {{"kernel_size", {1, 2}}, {"norm_type", 1}}) ==
        Numbers{3, 3});
  CHECK(rounded(target.values("lp_pool2d", {row({3, -4})}, {{"kernel_size", {1, 2}}})) == Numbers{5});
  CHECK(target.values("lp_pool2d", {row({3, -4})}, {{"kernel_size", {1, 2}}, {"norm_type", HUGE_VAL}}) ==
        Numbers{3});
}

// The maximum of a rising row is a window's last element, and that of a falling row its first.
Numbers fractional_bounds(const Target& target, int64_t in, int64_t out, int64_t kernel, double u) {
  const Attrs attrs{
      {"output_size", {1, out}}, {"kernel_size", {kernel > 0 ? 1 : 0, kernel}}, {"random_u", u}};
  Numbers rising(in);
  std::iota(rising.begin(), rising.end(), 1);
  const Numbers firsts =
      target.call("fractional_max_pool2d", {row({rising.rbegin(), rising.rend()})}, attrs)[1].numbers();
  const Numbers ends = target.values("fractional_max_pool2d", {row(rising)}, attrs);
  Numbers bounds;
  for (int64_t i = 0; i < out; ++i) bounds.insert(bounds.end(), {firsts[i], ends[i]});
  return bounds;
}

void check_fractional_windows(const Target& target) {
  CHECK(fractional_bounds(target, 7, 5, 0, 0.3) == Numbers{0, 1, 1, 3, 3, 4, 4, 6, 6, 7});
  CHECK(fractional_bounds(target, 10, 3, 0, 0.5) == Numbers{0, 4, 4, 7, 7, 10});
  CHECK(fractional_bounds(target, 10, 4, 3, 0.7) == Numbers{0, 3, 2, 5, 5, 8, 7, 10});
  CHECK(fractional_bounds(target, 12, 4, 2, 0.9) == Numbers{0, 2, 4, 6, 7, 9, 10, 12});
  CHECK(fractional_bounds(target, 9, 1, 4, 0.5) == Numbers{5, 9});

  const auto drawn_after_seed = [&](uint64_t seed) {
    runtime().set_seed(seed);
    std::vector<Numbers> draws(8);
    for (Numbers& bounds : draws) bounds = fractional_bounds(target, 37, 23, 2, 0);
    return draws;
  };
  const std::vector<Numbers> draws = drawn_after_seed(1);
  CHECK(draws != std::vector(draws.size(), draws[0]));
  CHECK(draws == drawn_after_seed(1));
  CHECK(draws != drawn_after_seed(2));
}

void check_convolution(const Target& target) {
  CHECK(target.values("conv2d", {row({1, 2, 3, 4, 5}), row({1, 10})},
                      {{"dilations", {1, 2}}, {"padding_algorithm", "SAME"}}) == Numbers{20, 31, 42, 53, 4});
  const Attrs one_more{{"output_padding", {0, 1}}};
  CHECK(target.values("conv2d_transpose", {row({1, 2}), row({1, 10, 100})},
                      one_more + Attrs{{"strides", {1, 2}}, {"paddings", {0, 1}}}) ==
        Numbers{10, 102, 20, 200});
  CHECK(target.values("conv2d_transpose", {row({1, 2}), row({1, 10})},
                      one_more + Attrs{{"dilations", {1, 2}}}) == Numbers{1, 2, 10, 20, 0});

  const Array plane = ones({1, 1, 40, 40}, DType::bfloat16);
  CHECK(target.call("conv2d_grad", {plane, row({1}, DType::bfloat16), plane}, {}, {.outputs = {"bias_grad"}})
            .at(2)
            .numbers() == Numbers{1600});
  const Array filter = ones({8, 4, 1, 1});
  CHECK(all_equal(target
                      .call("conv2d_grad", {ones({2, 4, 8, 8}), filter, ones({2, 8, 4, 4})}, {{"strides", 2}},
                            {.outputs = {"filter_grad"}})
                      .at(1),
                  32));

  Numbers identity(size_t{64} * 64);
  for (size_t c = 0; c < 64; ++c) identity[c * 65] = 1;
  const double finer_than_tf32 = 1 + 0x1p-12;
  CHECK(all_equal(target.call("conv2d", {filled({2, 64, 8, 8}, finer_than_tf32),
                                         {DType::float32, {64, 64, 1, 1}, identity}})[0],
                  finer_than_tf32));
}

void check_changed_filter(const Target& target) {
  const Tensor x = target.place(ones({1, 32, 16, 16}));
  const Tensor filter = target.place(ones({32, 32, 3, 3}));
  const Kernel conv2d = runtime().find("conv2d", target.backend);
  const Plan plan = conv2d.prepare({x, filter});
  for (const double weight : {1, 2}) {
    runtime().copy(filled(filter.shape(), weight).tensor(), filter);
    CHECK(all_equal(fetch(conv2d({x, filter})[0]), 288 * weight));
    CHECK(all_equal(fetch(plan({x, filter})[0]), 288 * weight));
  }
}

void check_empty_tensors(const Target& target) {
  const Arrays gradients =
      target.call("conv2d_grad", {ones({0, 2, 5, 5}), ones({3, 2, 3, 3}), ones({0, 3, 3, 3})}, {},
                  {.outputs = {"input_grad", "filter_grad", "bias_grad"}});
  CHECK(gradients[0].shape == Shape{0, 2, 5, 5});
  CHECK(all_equal(gradients[1], 0));
  CHECK(all_equal(gradients[2], 0));
  const Array no_channels = ones({2, 0, 3, 3});
  CHECK(all_equal(target.call("conv2d", {no_channels, ones({4, 0, 2, 2})})[0], 0));
  CHECK(all_equal(target.call("conv2d", {no_channels, ones({4, 0, 2, 2}), filled({4}, 7)})[0], 7));
  CHECK(all_equal(target.call("conv2d_transpose", {no_channels, ones({0, 4, 2, 2}), filled({4}, 7)})[0], 7));
}

// A GPU's grid has at most 65,535 blocks along its second and third axes.
void check_long_axes(const Target& target) {
  for (const Shape& shape : {Shape{65537, 1, 2, 2}, Shape{1, 65537, 2, 2}}) {
    const Array x = ones(shape);
    const Array pooled = ones({shape[0], shape[1], 1, 1});
    const Array mask = filled(pooled.shape, 0, DType::int32);
    const Array per_channel = ones({shape[1], 1, 2, 2});
    const auto sums_to = [&](double per_plane, const std::string& op, const Arrays& inputs,
                             const Attrs& attrs) {
      const Numbers values = target.values(op, inputs, attrs);
      INFO(op);
      CHECK(std::accumulate(values.begin(), values.end(), 0.0) == per_plane * 65537);
    };
    sums_to(4, "conv2d", {x, ones({1, shape[1], 2, 2})}, {});
    sums_to(4, "depthwise_conv2d", {x, per_channel}, {});
    sums_to(4, "depthwise_conv2d_grad", {x, per_channel, pooled}, {});
    sums_to(4, "depthwise_conv2d_transpose", {pooled, per_channel}, {});
    for (const char* type : {"max", "avg"}) {
      sums_to(1, "pool2d", {x}, {{"kernel_size", 2}, {"pooling_type", type}});
      sums_to(1, "pool2d_grad", {x, pooled, pooled}, {{"kernel_size", 2}, {"pooling_type", type}});
    }
    sums_to(2, "lp_pool2d", {x}, {{"kernel_size", 2}});
    sums_to(1, "max_pool2d_with_index_grad", {x, mask, pooled}, {{"kernel_size", 2}});
    sums_to(1, "fractional_max_pool2d", {x}, {{"output_size", 1}});
    sums_to(1, "unpool", {pooled, mask}, {{"output_size", 2}});
    sums_to(1, "unpool_grad", {pooled, mask, x, x}, {{"output_size", 2}});
    sums_to(4, "unfold", {x}, {{"kernel_sizes", 2}});
    sums_to(4, "fold", {ones({shape[0], shape[1] * 4, 1})}, {{"kernel_sizes", 2}, {"output_sizes", 2}});
    sums_to(2, "strided_slice", {x}, {{"axes", {3}}, {"starts", {1}}, {"ends", {2}}, {"strides", {1}}});
  }
}

void check_rearrangements(const Target& target) {
  CHECK(!refusal([&] {
           target.call("fold", {ones({1, 12, 12})},
                       {{"output_sizes", {4, 5}}, {"kernel_sizes", 2}, {"dilations", 8}});
         }).empty());
  const auto slice = [&](int64_t start, int64_t end, int64_t step) {
    return target.values("strided_slice", {row({1, 2, 3, 4})},
                         {{"axes", {3}}, {"starts", {start}}, {"ends", {end}}, {"strides", {step}}});
  };
  CHECK(slice(-1, INT64_MAX, -1).empty());
  CHECK(slice(-1, INT64_MIN, -1) == Numbers{4, 3, 2, 1});
  CHECK(slice(0, 4, 1'000'000'000) == Numbers{1});

  const Array last = target.call("strided_slice_raw", {row({1, 2, 3, 4})},
                                 {{"axes", {3}},
                                  {"starts", {-1}},
                                  {"ends", {0}},
                                  {"strides", {1}},
                                  {"infer_flags", {-1}},
                                  {"decrease_axis", {3}}})[0];
  CHECK(last.shape == Shape{1, 1, 1});
  CHECK(last.numbers() == Numbers{4});
  CHECK(target.values("unpool", {row({1, 2, 3, 4}), row({2, -1, 2, 0}, DType::int64)},
                      {{"output_size", {1, 3}}}) == Numbers{4, 0, 3});
}

void check_known_cases(const std::string& backend) {
  const Target target{backend, GENERATE(Layout::NCHW, Layout::NHWC)};
  INFO(name_of(target.layout));
  SECTION("max pooling") { check_max_pooling(target); }
  SECTION("average and Lp pooling") { check_summed_pooling(target); }
  SECTION("fractional windows") { check_fractional_windows(target); }
  SECTION("convolution") { check_convolution(target); }
  SECTION("a filter changed in place") { check_changed_filter(target); }
  SECTION("empty tensors") { check_empty_tensors(target); }
  SECTION("65,537 samples or channels") { check_long_axes(target); }
  SECTION("fold, slices and unpool") { check_rearrangements(target); }
}

TEST_ON_EVERY_BACKEND("Known cases", check_known_cases)
TEST_ON_EVERY_BACKEND("Cases of the accuracy contract", check_contract_cases)

}  // namespace
}  // namespace kernels::tests
