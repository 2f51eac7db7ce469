// A slice of the channels, or a band of rows, is read and written where it lies. The comparer checks the
// results on such views in all the other tests.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "conformance/family.hpp"
#include "cpu/harness/comparer.hpp"

namespace cpu_test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("no convolution, pooling or norm copies an image for its outer strides") {
  Random random(1);
  int64_t views = 0;
  for (const std::string& op : runtime().ops()) {
    const std::string_view family = runtime().schema(op).family;
    if (family != "convolution" && family != "pooling" && family != "normalization") continue;
    if (op.starts_with("layer_norm")) continue;  // it has no images
    for (int64_t index = 0; index < 40; ++index) {
      conformance::Case drawn = conformance::generate_case(runtime(), {op, DType::float32, 0, index});
      const auto summary = [&] {
        return runtime()
            .op(op, "cpu")
            .prepare(descriptors(drawn.inputs, kernels::kHost), drawn.attrs, {},
                     descriptors(drawn.outputs, kernels::kHost))
            .summary();
      };
      // Zeros are filled in one piece, and planes of one element count as the channels of one pixel.
      const auto has_one_pixel = [](const auto& operand) {
        return operand && operand->shape.size() > 2 &&
               conformance::product({operand->shape.begin() + 2, operand->shape.end()}) == 1;
      };
      if (conformance::mentions(summary(), "pack ") || conformance::mentions(summary(), "fill_zero") ||
          std::ranges::any_of(drawn.inputs, has_one_pixel) ||
          std::ranges::any_of(drawn.outputs, has_one_pixel))
        continue;
      const std::string dense = describe(drawn);
      cut_from_larger_images(random, drawn);
      views += describe(drawn) != dense;
      INFO(describe(drawn));
      CHECK_THAT(summary(), !ContainsSubstring("pack "));
    }
  }
  CHECK(views > 500);
}

}  // namespace
}  // namespace cpu_test
