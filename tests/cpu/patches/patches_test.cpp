// unfold and fold, on seeded calls that are large enough to span tiles, bands and threads.
#include <catch2/catch_test_macros.hpp>

#include "cpu/harness/images.hpp"

namespace cpu_test {
namespace {

TEST_CASE("unfold and fold agree with the reference") {
  for_each_seed([](Comparer& c) {
    Image image(c, 2);
    image.dtype = c.pick({image.dtype, image.dtype, image.dtype, DType::complex64, DType::complex128});
    image.shape[1] = std::min<int64_t>(image.shape[1], 5);
    if (c.between(0, 2) == 0)
      image.shape = {c.between(1, 3), c.between(1, 300), c.between(1, 9), c.between(1, 3)};
    Sliding window(c, image);
    if (c.between(0, 4) == 0) {
      window.strides = window.kernels;
      window.paddings = {0, 0, 0, 0};
      for (size_t i = 0; i < 2; ++i) image.shape[2 + i] -= image.shape[2 + i] % window.kernels[i];
    }
    CAPTURE(image.shape, image.dtype, window.kernels, window.strides, window.dilations, window.paddings);
    const Attrs attrs{{"kernel_sizes", window.kernels},
                      {"strides", window.strides},
                      {"dilations", window.dilations},
                      {"paddings", window.paddings}};
    const Tensor x = c.integers(image.shape, image.dtype, Layout::NCHW);
    c.compare_exactly("unfold_grad", {x, c.like(c.compare_exactly("unfold", {x}, attrs)[0])}, attrs);
  });
}

TEST_CASE("patches that abut are folded right, whatever the padding and the remainder") {
  for_each_seed([](Comparer& c) {
    for (int round = 0; round < 10; ++round) {
      Image image(c, 2);
      image.shape = {c.between(1, 2), c.between(1, 3), c.between(1, 70), c.between(1, 70)};
      const Shape kernels =
          image.per_axis([&](int64_t extent) { return c.between(1, std::min<int64_t>(extent, 18)); });
      const auto pad = [&] { return c.pick<int64_t>({0, 1, c.between(0, 40)}); };
      const Shape paddings{pad(), pad(), pad(), pad()};
      CAPTURE(image.shape, image.dtype, kernels, paddings);
      const Attrs attrs{{"kernel_sizes", kernels}, {"strides", kernels}, {"paddings", paddings}};
      const Tensor x = c.integers(image.shape, image.dtype, Layout::NCHW);
      c.compare_exactly("unfold_grad", {x, c.like(c.compare_exactly("unfold", {x}, attrs)[0])}, attrs);
    }
  });
}

TEST_CASE("windows nearly as large as the image are unfolded right") {
  for_each_seed([](Comparer& c) {
    Image image(c, 2);
    image.shape = {c.between(1, 2), c.between(1, 3), c.between(3, 40), c.between(7, 150)};
    const Shape kernels{image.shape[2] - c.between(0, 2), image.shape[3] - c.between(0, 6)};
    const Attrs attrs{{"kernel_sizes", kernels}, {"strides", c.between(1, 2)}, {"paddings", c.between(0, 1)}};
    CAPTURE(image.shape, image.dtype, kernels);
    c.compare_exactly("unfold", {c.integers(image.shape, image.dtype, Layout::NCHW)}, attrs);
  });
}

TEST_CASE("long rows of patches, which threads share, agree with the reference") {
  for_each_seed([](Comparer& c) {
    const int64_t kernel = c.pick({3, 16, 150, 700});
    const int64_t stride = kernel < 16 ? c.between(1, 3) : c.pick({kernel / 3, kernel});
    const int64_t padding = c.pick<int64_t>({0, kernel - 1});
    const int64_t height = c.between(1, 2);
    const DType dtype = c.pick({DType::bfloat16, DType::float32, DType::float64});
    CAPTURE(kernel, stride, padding, height, dtype);
    const Attrs attrs{{"kernel_sizes", Shape{1, kernel}},
                      {"strides", Shape{1, stride}},
                      {"paddings", Shape{height - 1, padding, 0, padding}}};
    const Tensor x = c.integers({1, 1, height, 12'000 / kernel * stride}, dtype, Layout::NCHW);
    c.compare("unfold_grad", {x, c.like(c.compare_exactly("unfold", {x}, attrs)[0])}, attrs);
  });
}

TEST_CASE("fold keeps bfloat16 subnormals in long rows") {
  Comparer c(0);
  const Tensor x(c.integers({1, 1, 4, 200}, DType::bfloat16, Layout::NCHW));
  const Tensor columns =
      c.filled({1, 2, 3 * 200}, DType::bfloat16, Layout::NCHW, [&] { return c.between(0, 3) * 0x1p-131; });
  c.compare_exactly("unfold_grad", {x, columns}, {{"kernel_sizes", Shape{2, 1}}});
}

}  // namespace
}  // namespace cpu_test
