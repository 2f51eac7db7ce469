// Every window that has register tiles, on seeded random images, in each dtype and layout.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "gpu/subject.hpp"

namespace kernels::gpu {
namespace {

using conformance::Fill;

// A layer whose last two axes have this window. Every third one has a depth too.
struct TiledLayer {
  Shape x;
  Shape kernel;
  Attrs window;
  std::string rank;

  TiledLayer(std::mt19937& random, int64_t size, int64_t stride) {
    const auto between = [&](int64_t low, int64_t high) {
      return low + static_cast<int64_t>(random() % (high - low + 1));
    };
    const bool deep = between(0, 2) == 0;
    x = {between(1, 2), 2 * between(1, deep ? 2 : 9)};
    Shape strides, paddings;
    const auto add_axis = [&](int64_t taps, int64_t step, int64_t longest) {
      kernel.push_back(taps);
      strides.push_back(step);
      const bool usual = between(0, 1) == 0;
      const int64_t before = usual ? (taps - 1) / 2 : between(0, taps - 1),
                    after = usual ? before : between(0, taps - 1);
      paddings.insert(paddings.end(), {before, after});
      x.push_back(between(std::max<int64_t>(taps - before - after, 1), longest));
    };
    if (deep) {
      const int64_t taps = between(1, 3);
      add_axis(taps, between(1, 2), 4);
    }
    add_axis(size, stride, 19);
    add_axis(size, stride, 12);
    window = {{"strides", strides}, {"paddings", paddings}};
    rank = deep ? "3d" : "2d";
  }
};

void check_tiles_are_chosen(const Subject& subject, const std::string& op, DType dtype, Layout layout,
                            const std::vector<Shape>& shapes, const Attrs& attrs) {
  std::vector<Tensor> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) {
    inputs.emplace_back(nullptr, dtype, shape, dense_strides(shape, layout),
                        subject.runtime.device(subject.backend));
  }
  const std::vector<Explanation> lines = subject.runtime.op(op).explain(inputs, attrs);
  CHECK(std::ranges::count(lines, "tiles", &Explanation::detail) == 2);
}

}  // namespace

TEST_CASE("depthwise tiles agree with the reference", "[tiles]") {
  const Subject subject = open_subject();
  const auto [size, stride] = GENERATE(table<int, int>({{3, 1}, {5, 1}, {7, 1}, {3, 2}, {4, 2}, {5, 2}}));
  std::mt19937 random(size * 10 + stride);
  for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      // Values that are not finite send threads down the path that leaves padding out.
      for (const Fill fill : {Fill::integers, Fill::poisoned}) {
        const TiledLayer layer(random, size, stride);
        Shape filter{layer.x[1], 1};
        filter.insert(filter.end(), layer.kernel.begin(), layer.kernel.end());
        Attrs attrs = layer.window;
        attrs.emplace_back("groups", layer.x[1]);
        const std::string op = "conv" + layer.rank;
        const Shape out = result_shape(subject, op, {layer.x, filter}, attrs);
        if (stride == 1 || dtype != DType::float64)
          check_tiles_are_chosen(subject, op + "_grad", dtype, layout, {layer.x, filter, out}, attrs);
        check_call(subject, op, dtype, layout, {{layer.x}, {filter, fill}, {{filter[0]}}}, attrs);
        check_call(subject, op + "_grad", dtype, layout, {{layer.x, fill}, {filter}, {out, fill}}, attrs);
        if (size > 5) continue;  // the others apply an activation before they round
        attrs.emplace_back("activation", std::array{"relu", "relu6"}[random() % 2]);
        check_call(subject, "fused_" + op + "_add_act", dtype, layout,
                   {{layer.x, fill}, {filter}, {{filter[0]}}}, attrs);
      }
    }
  }
}

TEST_CASE("pooling tiles agree with the reference", "[tiles]") {
  const Subject subject = open_subject();
  const auto [size, stride] = GENERATE(table<int, int>({{2, 2}, {3, 2}, {3, 1}}));
  std::mt19937 random(size * 10 + stride);
  for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
      for (const Fill fill : {Fill::ties, Fill::extremes, Fill::lowest}) {
        const TiledLayer layer(random, size, stride);
        const auto with = [&, ceil = random() % 2 == 0](Attrs attrs) {
          attrs.insert(attrs.end(), layer.window.begin(), layer.window.end());
          attrs.insert(attrs.end(), {{"kernel_size", layer.kernel}, {"ceil_mode", ceil}});
          return attrs;
        };
        const std::string pool = "pool" + layer.rank, masked = "max_" + pool + "_with_index";
        const Input x{layer.x, fill};
        const Shape out = result_shape(subject, masked, {x.shape}, with({}));
        for (const DType mask : {DType::int32, DType::int64}) {
          const Attrs attrs = with({{"mask_dtype", name_of(mask)}});
          check_call(subject, masked, dtype, layout, {x}, attrs);
          check_call(subject, masked + "_grad", dtype, layout, {x, {out, Fill::forward_mask, mask}, {out}},
                     attrs);
        }
        check_call(subject, pool, dtype, layout, {{x.shape, Fill::reals}}, with({{"pooling_type", "max"}}));
        const Attrs average = with({{"pooling_type", "avg"}, {"exclusive", random() % 2 == 0}});
        check_call(subject, pool, dtype, layout, {{x.shape}}, average);
        check_call(subject, pool + "_grad", dtype, layout, {{x.shape}, {out}, {out}}, average);
      }
    }
  }
}

}  // namespace kernels::gpu
