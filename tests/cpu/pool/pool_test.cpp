// Pooling, on seeded calls that are large enough to span tiles, bands and threads.
#include <catch2/catch_test_macros.hpp>

#include "cpu/harness/images.hpp"

namespace cpu_test {
namespace {

Attrs pooling_window(Comparer& c, const Image& image) {
  const int64_t mode = c.between(0, 7);
  if (mode == 0) return {{"global_pooling", true}};
  if (mode == 1) {
    const auto outputs = [&](int64_t extent) { return c.between(1, c.pick({int64_t{7}, extent + 3})); };
    return {{"adaptive", true}, {"kernel_size", image.per_axis(outputs)}};
  }
  if (mode <= 4 && *std::min_element(image.shape.begin() + 2, image.shape.end()) >= 3) {
    const int64_t kernel = c.between(2, 3);
    if (c.between(0, 4) == 0) {
      Shape upright(image.rank, kernel);
      upright.back() = 1;
      return {{"kernel_size", upright}, {"strides", upright}, {"ceil_mode", true}};
    }
    return {{"kernel_size", kernel},
            {"strides", kernel == 2 ? 2 : c.between(1, 2)},
            {"paddings", c.between(0, kernel - 2)},
            {"ceil_mode", c.between(0, 1) == 1}};
  }
  const Sliding window(c, image);
  return {{"kernel_size", window.kernels},
          {"strides", window.strides},
          {"dilations", window.dilations},
          {"paddings", window.paddings},
          {"ceil_mode", c.between(0, 1) == 1}};
}

void compare_max_pooling(Comparer& c, const Image& image, Attrs attrs) {
  CAPTURE(image.shape, image.dtype, image.layout);
  const Tensor x = c.integers(image.shape, image.dtype, image.layout, c.between(0, 1) == 1);
  const auto found = c.compare_exactly(image.named("max_pool", "_with_index"), {x}, attrs);
  const Tensor out_grad = c.like(found[0]);
  c.compare_exactly(image.named("max_pool", "_with_index_grad"), {x, found[1], out_grad}, attrs);
  const int64_t plane = x.size() / image.shape[0] / image.shape[1];
  const Tensor anywhere = c.filled(out_grad.shape(), c.pick({DType::int32, DType::int64}), image.layout,
                                   [&] { return c.between(-1, plane - 1); });
  c.compare_exactly(image.named("max_pool", "_with_index_grad"), {x, anywhere, out_grad}, attrs);
  attrs.emplace_back("pooling_type", "max");
  c.compare_exactly(image.named("pool"), {x}, attrs);
  c.compare_exactly(image.named("pool", "_grad"), {x, found[0], out_grad}, attrs);
}

TEST_CASE("max pooling keeps the first maximum, its sign and its position") {
  for_each_seed([](Comparer& c) {
    const Image image(c);
    compare_max_pooling(c, image, pooling_window(c, image));
  });
}

TEST_CASE("max pooling is right on many small planes, and on long rows") {
  for_each_seed([](Comparer& c) {
    Image image(c, 2);
    image.layout = Layout::NCHW;
    image.shape = {c.between(1, 3), c.between(1, 900), c.between(1, 7), c.between(1, 7)};
    compare_max_pooling(c, image, pooling_window(c, image));
    image.shape = {c.between(1, 2), c.between(3, 9), c.between(20, 50), c.between(90, 300)};
    compare_max_pooling(c, image, {{"kernel_size", 2}, {"strides", 2}, {"ceil_mode", c.between(0, 1) == 1}});
  });
}

TEST_CASE("average and Lp pooling agree with the reference") {
  for_each_seed([](Comparer& c) {
    const Image image(c);
    CAPTURE(image.shape, image.dtype, image.layout);
    const Tensor x = c.integers(image.shape, image.dtype, image.layout, c.between(0, 3) == 0);
    Attrs attrs = pooling_window(c, image);
    attrs.insert(attrs.end(), {{"exclusive", c.between(0, 1) == 1}, {"pooling_type", "avg"}});
    const Tensor out = c.compare(image.named("pool"), {x}, attrs)[0];
    c.compare(image.named("pool", "_grad"), {x, out, c.like(out)}, attrs);
    if (image.rank == 3) return;
    attrs.back() = {"norm_type", c.pick({2.0, 2.0, 2.0, 1.0, 3.0, 1.5, -2.0})};
    const Tensor bases = c.filled(image.shape, image.dtype, image.layout, [&] { return c.between(0, 8); });
    const Tensor norms = c.compare("lp_pool2d", {bases}, attrs)[0];
    c.compare("lp_pool2d_grad", {bases, norms, c.like(norms)}, attrs);
  });
}

TEST_CASE("large windows of many channels or planes are averaged right") {
  for_each_seed([](Comparer& c) {
    Image image(c, 2);
    image.shape = {1, c.pick({129, 256, 263, 1027, 2050}), c.between(6, 13), c.between(6, 26)};
    CAPTURE(image.shape, image.dtype, image.layout);
    Attrs attrs =
        c.pick<Attrs>({{{"global_pooling", true}},
                       {{"adaptive", true}, {"kernel_size", Shape{1, 2}}},
                       {{"kernel_size", 6}, {"strides", 5}, {"paddings", 3}, {"dilations", Shape{1, 2}}}});
    attrs.emplace_back("pooling_type", "avg");
    c.compare("pool2d", {c.integers(image.shape, image.dtype, image.layout)}, attrs);
  });
  Comparer c(1);
  const Tensor tenths = c.filled({1, 128, 250, 250}, DType::float32, Layout::NHWC, [] { return 0.1; });
  c.compare("pool2d", {tenths}, {{"global_pooling", true}, {"pooling_type", "avg"}});
}

TEST_CASE("global averages of many small planes, and their gradients, are right") {
  for_each_seed([](Comparer& c) {
    Image image(c, 2);
    image.shape = {c.between(1, 3), c.between(1, 70), c.between(1, 15), c.between(1, 15)};
    CAPTURE(image.shape, image.dtype);
    const Tensor x = c.integers(image.shape, image.dtype, Layout::NCHW);
    // The second window covers the plane too, but counts padding.
    const Attrs attrs = c.pick<Attrs>({{{"pooling_type", "avg"}, {"global_pooling", true}},
                                       {{"pooling_type", "avg"},
                                        {"kernel_size", Shape{image.shape[2] + 2, image.shape[3] + 2}},
                                        {"paddings", 1},
                                        {"exclusive", false}}});
    const Tensor out = c.compare("pool2d", {x}, attrs)[0];
    c.compare("pool2d_grad", {x, out, c.integers(out.shape(), image.dtype, Layout::NCHW)}, attrs);
  });
}

TEST_CASE("the gradient of an average over large windows that do not overlap is right") {
  for_each_seed([](Comparer& c) {
    Image image(c, 2);
    image.shape = {c.between(1, 3), c.pick({1, 3, 16, 37}), c.between(7, 20), c.between(20, 90)};
    const Shape window{c.between(2, 7), c.between(16, 20)};
    const Attrs attrs{{"pooling_type", "avg"},
                      {"kernel_size", window},
                      {"strides", Shape{window[0] + c.between(0, 1), window[1] + c.between(0, 3)}},
                      {"paddings", Shape{c.between(0, 1), c.between(0, 8)}},
                      {"exclusive", c.between(0, 1) == 1},
                      {"ceil_mode", c.between(0, 1) == 1}};
    CAPTURE(image.shape, image.dtype, image.layout);
    const Tensor x = c.integers(image.shape, image.dtype, image.layout),
                 out = c.compare("pool2d", {x}, attrs)[0];
    c.compare("pool2d_grad", {x, out, c.integers(out.shape(), image.dtype, image.layout, true)}, attrs);
  });
}

TEST_CASE("3x3 windows are right at every edge, and beside any value") {
  for_each_seed([](Comparer& c) {
    for (int round = 0; round < 6; ++round) {
      Image image(c, 2);
      image.shape = {c.between(1, 2), c.pick({3, 16, 19, 35}), c.between(2, 9), c.between(7, 70)};
      if (round == 0) image.shape[2] = c.between(20, 40);  // so that threads divide an image
      const auto pad = [&] { return image.shape[2] == 2 ? 1 : c.between(0, 1); };
      const Shape paddings = c.between(0, 2) == 0 ? Shape(4, 1) : Shape{pad(), pad(), pad(), pad()};
      const Attrs window{{"kernel_size", 3},
                         {"strides", c.pick({1, 2, 2})},
                         {"paddings", paddings},
                         {"ceil_mode", c.between(0, 1) == 1}};
      CAPTURE(round, image.shape, image.dtype, image.layout, paddings);
      const auto both_ways = [&](const std::string& op, const Tensor& x, Attrs attrs) {
        attrs.insert(attrs.end(), window.begin(), window.end());
        const Tensor out = c.compare(op, {x}, attrs)[0];
        c.compare(op + "_grad", {x, out, c.like(out)}, attrs);
      };
      const Tensor x = c.integers(image.shape, image.dtype, image.layout, c.between(0, 2) == 0);
      const Tensor ties = c.filled(image.shape, image.dtype, image.layout,
                                   [&] { return c.between(0, 5) == 0 ? c.pick({0.0, -0.0}) : -INFINITY; });
      both_ways("pool2d", x, {{"pooling_type", "max"}});
      both_ways("pool2d", ties, {{"pooling_type", "max"}});
      both_ways("pool2d", x, {{"pooling_type", "avg"}, {"exclusive", c.between(0, 1) == 1}});
      both_ways("lp_pool2d", x, {});
    }
  });
}

TEST_CASE("fractional pooling and unpool agree with the reference, for any indices") {
  for_each_seed([](Comparer& c) {
    const Image image(c);
    CAPTURE(image.shape, image.dtype, image.layout);
    const Tensor x = c.integers(image.shape, image.dtype, image.layout, true);
    const int64_t kernel = std::min(c.pick<int64_t>({0, 0, 2, 3}),
                                    *std::min_element(image.shape.begin() + 2, image.shape.end()));
    const auto outputs = [&](int64_t extent) {
      return c.between(1, extent - std::max<int64_t>(kernel - 1, 0));
    };
    const Attrs attrs{{"output_size", image.per_axis(outputs)},
                      {"kernel_size", kernel},
                      {"random_u", c.between(1, 99) / 100.0}};
    const auto found = c.compare_exactly(image.named("fractional_max_pool"), {x}, attrs);
    const Tensor values = c.like(found[0]);
    c.compare_exactly(image.named("fractional_max_pool", "_grad"), {x, found[1], values}, attrs);

    const int64_t plane = x.size() / image.shape[0] / image.shape[1];
    const auto anywhere = [&](DType dtype) {
      return c.filled(values.shape(), dtype, image.layout, [&] { return c.between(-1, plane - 1); });
    };
    c.compare_exactly(image.named("fractional_max_pool", "_grad"), {x, anywhere(DType::int32), values},
                      attrs);
    const Tensor indices = c.between(0, 1) == 0 ? found[1] : anywhere(c.pick({DType::int32, DType::int64}));
    const std::string unpool = image.rank == 2 ? "unpool" : "unpool3d";
    const Attrs size{{"output_size", Shape(image.shape.begin() + 2, image.shape.end())}};
    c.compare_exactly(unpool, {values, indices}, size);
    c.compare_exactly(unpool + "_grad", {values, indices, x, c.like(x)}, size);
  });
}

TEST_CASE("sums of a million equal terms keep their accuracy") {
  Comparer c(1);
  for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
    const auto tenth = [] { return 0.1; };
    const Tensor x = c.filled({1, 2, 1000, 1000}, DType::float32, layout, tenth);
    c.compare("pool2d", {x}, {{"global_pooling", true}, {"pooling_type", "avg"}});
    c.compare("lp_pool2d", {x}, {{"global_pooling", true}});
    const Tensor pixel = c.filled({1, 2, 1, 1}, DType::float32, layout, tenth);
    for (const char* type : {"avg", "max"}) {
      c.compare("pool2d_grad", {pixel, x, x},
                {{"adaptive", true}, {"kernel_size", 1000}, {"pooling_type", type}});
    }
  }
}

TEST_CASE("the 2-norm is right where the squares leave float32's range") {
  Comparer c(1);
  for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
    for (const double scale : {1e-37, 1e-22, 1e19, 1e37}) {
      const Tensor x =
          c.filled({1, 19, 9, 9}, DType::float32, layout, [&] { return scale * c.between(-8, 8); });
      c.compare("lp_pool2d", {x}, {{"kernel_size", 2}});
      const Attrs window{{"kernel_size", 3}, {"strides", 2}};
      const Tensor out = c.compare("lp_pool2d", {x}, window)[0];
      for (const double size : {1e-20, 1e20}) {
        const Tensor out_grad = c.filled(out.shape(), DType::float32, layout, [&] { return size; });
        c.compare("lp_pool2d_grad", {x, out, out_grad}, window);
      }
    }
  }
}

}  // namespace
}  // namespace cpu_test
