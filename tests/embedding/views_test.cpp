// Tensors as engines hold them: at any byte of a mapped file, and as slices of one buffer.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <set>

#include "reliability/samples.hpp"

namespace kernels::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("inputs that are not aligned to their elements give the same bits") {
  const Runtime runtime;
  std::minstd_rand random(1);
  for (const char* backend : {"cpu", "reference"}) {
    for (const Sample& sample : samples(runtime, backend, 9)) {
      INFO(backend << " " << sample.name);
      const size_t expected = sample.call();
      std::vector<Tensor> inputs = sample.inputs;
      for (Tensor& input : inputs) {
        if (input && (&input == inputs.data() || random() % 2 == 0))
          input = misaligned(input, 1 + random() % 15);
      }
      CHECK(digest(sample.kernel(inputs, sample.attrs)) == expected);
      CHECK(digest(sample.kernel.prepare(inputs, sample.attrs, {.constant_filter = true})(inputs)) ==
            expected);
      CHECK(digest(sample.kernel.prepare(inputs, sample.attrs)(sample.inputs)) == expected);
    }
  }
}

TEST_CASE("unaligned data is packed where a plan was told of it, and refused elsewhere") {
  const Runtime runtime;
  const Tensor x = random_tensor(runtime, {2, 3, 4, 5}, DType::float64, Layout::NHWC), odd = misaligned(x, 4);
  const Kernel add = runtime.op("add");
  CHECK_THAT(add.prepare({x, odd}).summary(), ContainsSubstring("pack x1") && !ContainsSubstring("pack x0"));
  CHECK_THROWS_WITH(add.prepare({x, x})({x, odd}), ContainsSubstring("if it is prepared with one"));
  CHECK_THROWS_WITH(add.run({x, x}, {odd}), ContainsSubstring("out is not aligned"));
  CHECK(numbers(runtime, odd) == numbers(runtime, x));
  CHECK(numbers(runtime, odd.view({4, 3}, {-15, 2}, 50)) == numbers(runtime, x.view({4, 3}, {-15, 2}, 50)));
}

TEST_CASE("two channel slices of one buffer do not overlap") {
  const Runtime runtime;
  for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
    const Tensor buffer = random_tensor(runtime, {2, 7, 4, 4}, DType::float32, layout);
    const auto channels = [&](int64_t first, int64_t count) {
      return buffer.view({2, count, 4, 4}, buffer.strides(), first * buffer.strides()[1]);
    };
    const Tensor filter = random_tensor(runtime, {3, 4, 1, 1}, DType::float32);
    const Kernel conv = runtime.op("conv2d");
    const std::vector<double> input = numbers(runtime, channels(0, 4));
    const std::vector<double> expected = numbers(runtime, conv({channels(0, 4), filter})[0]);
    conv.run({channels(0, 4), filter}, {channels(4, 3)});
    CHECK(numbers(runtime, channels(4, 3)) == expected);
    CHECK(numbers(runtime, channels(0, 4)) == input);
    CHECK_THROWS_WITH(conv.run({channels(0, 4), filter}, {channels(3, 3)}),
                      ContainsSubstring("out overlaps input"));
  }
}

TEST_CASE("random views that share an element are always refused") {
  const Runtime runtime;
  const Tensor buffer = runtime.zeros({400}, DType::float32);
  std::minstd_rand random(2);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  int interleaved = 0;
  for (int round = 0; round < 3000; ++round) {
    const Shape shape{between(1, 3), between(1, 3)};
    const int64_t pitch = between(9, 12);
    std::array<std::set<int64_t>, 2> elements;
    std::vector<Tensor> views;
    for (std::set<int64_t>& touched : elements) {
      const Shape strides{pitch * between(1, 2) * (between(0, 3) == 0 ? -1 : 1),
                          between(1, 3) * (between(0, 3) == 0 ? -1 : 1)};
      const int64_t offset = between(190, 210);
      views.push_back(buffer.view(shape, strides, offset));
      for (int64_t i = 0; i < shape[0] * shape[1]; ++i)
        touched.insert(offset + i / shape[1] * strides[0] + i % shape[1] * strides[1]);
    }
    if (std::ranges::any_of(elements[0], [&](int64_t element) { return elements[1].contains(element); })) {
      REQUIRE_THROWS_WITH(runtime.copy(views[0], views[1]), ContainsSubstring("overlaps"));
    } else if (*elements[0].begin() < *elements[1].rbegin() && *elements[1].begin() < *elements[0].rbegin()) {
      interleaved +=
          kernels_copy(runtime.get(), &views[0].dlpack(), &views[1].dlpack(), nullptr) == KERNELS_OK ? 1 : 0;
    }
  }
  CHECK(interleaved > 500);
}

}  // namespace
}  // namespace kernels::testing
