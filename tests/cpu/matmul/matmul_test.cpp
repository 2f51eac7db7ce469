// Products that are larger than the conformance set's, so that they have several tiles, blocks and levels of
// totals.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cpu/harness/comparer.hpp"

namespace cpu_test {
namespace {

Shape matrices(int64_t batch, int64_t rows, int64_t columns, bool is_transposed) {
  return is_transposed ? Shape{batch, columns, rows} : Shape{batch, rows, columns};
}

TEST_CASE("seeded random products agree with the reference") {
  for_each_seed([](Comparer& c) {
    const auto extent = [&] { return c.between(1, c.pick<int64_t>({3, 12, 40, 300, 1200})); };
    int64_t batch = 0, m = 0, n = 0, k = 0;
    do {
      std::tie(batch, m, n, k) = std::tuple{c.pick<int64_t>({1, 1, 3}), extent(), extent(), extent()};
    } while (batch * m * n * k > 3'000'000);
    const DType dtype =
        c.pick({DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float64});
    const bool transposes_x = c.percent(50), transposes_y = c.percent(50);
    c.compare("matmul",
              {c.integers(matrices(batch, m, k, transposes_x), dtype, Layout::NCHW, c.percent(10)),
               c.integers(matrices(c.percent(50) ? batch : 1, k, n, transposes_y), dtype, Layout::NCHW)},
              {{"transpose_x", transposes_x}, {"transpose_y", transposes_y}},
              {.constant_filter = c.percent(40)});
  });
}

TEST_CASE("each method of a product keeps long sums of equal terms accurate") {
  const auto [m, n, transposes_y, method] = GENERATE(table<int64_t, int64_t, bool, std::string>(
      {{1, 3, true, "dot products"}, {2, 17, false, "scaled rows"}, {33, 33, false, "packed panels"}}));
  const int64_t k = m == 33 ? 20'000 : 300'000;
  Comparer c(1);
  const auto constant = [](const Shape& shape) {
    return Comparer::filled(shape, DType::float32, Layout::NCHW, [] { return 0.1; });
  };
  c.compare("matmul", {constant({m, k}), constant(matrices(1, k, n, transposes_y))},
            {{"transpose_y", transposes_y}});
  CHECK_THAT(c.last_plan, Catch::Matchers::ContainsSubstring(method));
}

}  // namespace
}  // namespace cpu_test
