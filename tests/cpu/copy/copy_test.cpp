// Slices, on seeded calls that are large enough to span tiles, bands and threads.
#include <catch2/catch_test_macros.hpp>

#include "cpu/harness/images.hpp"

namespace cpu_test {
namespace {

TEST_CASE("slices of either layout agree with the reference") {
  for_each_seed([](Comparer& c) {
    Image image(c);
    image.dtype = c.pick({image.dtype, image.dtype, DType::int8, DType::complex128});
    Shape axes, starts, ends, strides;
    for (int64_t axis = 0; axis < image.rank + 2; ++axis) {
      if (c.between(0, 2) != 0 && (axis != image.rank + 1 || !axes.empty())) continue;
      const int64_t skip = c.between(0, std::min<int64_t>(image.shape[axis] - 1, 2));
      axes.push_back(axis);
      strides.push_back(c.pick({1, 1, 2, 2, 3, -1, -1, -2}));
      starts.push_back(strides.back() > 0 ? skip : -1 - skip);
      ends.push_back(strides.back() > 0 ? INT64_MAX : INT64_MIN);
    }
    CAPTURE(image.shape, image.dtype, image.layout, axes, starts, strides);
    const Attrs attrs{{"axes", axes}, {"starts", starts}, {"ends", ends}, {"strides", strides}};
    const Tensor x = c.integers(image.shape, image.dtype, image.layout);
    c.compare_exactly("strided_slice_grad", {x, c.like(c.compare_exactly("strided_slice", {x}, attrs)[0])},
                      attrs);

    // The same memory with two axes exchanged.
    Shape shape = x.shape();
    Shape steps = x.strides();
    const int64_t other = c.between(0, image.rank);
    std::swap(shape[other], shape.back());
    std::swap(steps[other], steps.back());
    c.compare_exactly(
        "strided_slice", {x.view(shape, steps)},
        {{"axes", Shape{0}}, {"starts", Shape{0}}, {"ends", Shape{INT64_MAX}}, {"strides", Shape{1}}});
  });
}

TEST_CASE("rows of every length agree with the reference, at every step that has vectors") {
  Comparer c(0);
  for (const DType dtype : {DType::int8, DType::float16, DType::float32, DType::float64}) {
    for (int64_t step = 2; step <= 5; ++step) {
      for (int64_t length = 1; length <= 140; length += length < 70 ? 1 : 7) {
        CAPTURE(dtype, step, length);
        const int64_t start = c.between(0, 2);
        const Attrs attrs{{"axes", Shape{3}},
                          {"starts", Shape{start}},
                          {"ends", Shape{INT64_MAX}},
                          {"strides", Shape{step}}};
        const Tensor x = c.integers({1, 1, 2, start + (length - 1) * step + 1}, dtype, Layout::NCHW);
        c.compare_exactly("strided_slice_grad",
                          {x, c.like(c.compare_exactly("strided_slice", {x}, attrs)[0])}, attrs);
      }
    }
  }
}

}  // namespace
}  // namespace cpu_test
