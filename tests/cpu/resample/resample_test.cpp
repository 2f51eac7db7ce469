// Images that are larger than the conformance set's, so that a plane has several tiles.
#include <catch2/catch_test_macros.hpp>

#include "cpu/harness/comparer.hpp"

namespace cpu_test {
namespace {

TEST_CASE("seeded random resamplings of large planes agree with the reference") {
  for_each_seed([](Comparer& c) {
    const DType dtype =
        c.pick({DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float64});
    const Layout layout = c.pick({Layout::NCHW, Layout::NHWC});
    const auto extent = [&] { return c.between(1, c.pick<int64_t>({20, 160})); };
    const Tensor x = c.integers({1, c.pick<int64_t>({1, 2, 3, 9}), extent(), extent()}, dtype, layout);
    const std::string op = c.pick({"nearest_interp", "bilinear_interp"});
    const Attrs attrs{{"out_h", extent()},
                      {"out_w", extent()},
                      {"align_corners", c.percent(50)},
                      {"align_mode", c.between(0, 1)}};
    const Tensor out = c.compare(op, {x}, attrs)[0];
    c.compare(op + "_grad", {x, c.like(out)}, attrs);
  });
}

}  // namespace
}  // namespace cpu_test
