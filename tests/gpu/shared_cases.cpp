#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <random>

#include "gpu/subject.hpp"

namespace kernels::gpu {

using namespace conformance;

TEST_CASE("the conformance set passes with aligned tensors") {
  check_suites(open_subject(), {.seed = 1, .cases = 12}, [](Case& drawn) {
    align(drawn);
    drawn.concurrent = false;
  });
}

TEST_CASE("the corner cases pass") {
  check_suites(open_subject(), {.cases = 10, .mode = {.corners = true}},
               [](Case& drawn) { drawn.concurrent = false; });
}

TEST_CASE("threads share large windows, with or without room for it") {
  const Subject subject = open_subject();
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Options options{.workspace_limit = GENERATE(size_t{0}, size_t{3000}, SIZE_MAX)};
  const Shape x{2, 8, 75, 67};
  const auto check = [&](const char* op, DType dtype, Fill fill, const Attrs& attrs) {
    check_call(subject, op, dtype, layout, {{x, fill}}, attrs, options);
  };
  check("max_pool2d_with_index", DType::float16, Fill::ties, {{"global_pooling", true}});
  check("max_pool2d_with_index", DType::float32, Fill::ties,
        {{"global_pooling", true}, {"mask_dtype", "int64"}});
  check("max_pool2d_with_index", DType::float32, Fill::extremes,
        {{"adaptive", true}, {"kernel_size", {2, 3}}});
  check("max_pool2d_with_index", DType::float64, Fill::lowest,
        {{"kernel_size", {9, 40}}, {"strides", 30}, {"dilations", 2}, {"paddings", {16, 78}}});
  check("pool2d", DType::float32, Fill::positives, {{"pooling_type", "avg"}, {"global_pooling", true}});
  check("lp_pool2d", DType::bfloat16, Fill::reals, {{"kernel_size", 33}, {"strides", 20}, {"paddings", 30}});
  check("lp_pool2d", DType::float32, Fill::positives, {{"global_pooling", true}, {"norm_type", -1.5}});
}

TEST_CASE("int64 masks are written and read in packs of channels") {
  const Subject subject = open_subject();
  const DType dtype = GENERATE(DType::float16, DType::bfloat16, DType::float32, DType::float64);
  const Attrs attrs{{"kernel_size", 3}, {"strides", 2}, {"mask_dtype", "int64"}};
  const Input x{{2, 16, 9, 7}, Fill::ties};
  const Shape out{2, 16, 4, 3};
  check_call(subject, "max_pool2d_with_index", dtype, Layout::NHWC, {x}, attrs);
  check_call(subject, "max_pool2d_with_index_grad", dtype, Layout::NHWC,
             {x, {out, Fill::forward_mask, DType::int64}, {out}}, attrs);
}

TEST_CASE("depthwise convolution works on packs of channels") {
  const Subject subject = open_subject();
  const DType dtype = GENERATE(DType::float16, DType::bfloat16, DType::float32, DType::float64);
  const int64_t kernel = GENERATE(3, 7);
  const Attrs attrs{{"strides", GENERATE(1, 2)}, {"dilations", GENERATE(1, 2)}, {"paddings", kernel - 1}};
  const Input x{{2, 16, 11, 6}};
  const Input filter{{16, 1, kernel, kernel}};
  const Shape out = result_shape(subject, "depthwise_conv2d", {x.shape, filter.shape}, attrs);
  check_call(subject, "depthwise_conv2d", dtype, Layout::NHWC, {x, filter}, attrs);
  check_call(subject, "depthwise_conv2d_grad", dtype, Layout::NHWC, {x, filter, {out}}, attrs);
}

TEST_CASE("long reductions keep their accuracy, with or without room for partial sums") {
  const Subject subject = open_subject();
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Options options{.outputs = {"filter_grad", "bias_grad"},
                        .workspace_limit = GENERATE(size_t{0}, SIZE_MAX)};
  const Input image{{3, 4, 160, 150}, Fill::constant};
  check_call(subject, "depthwise_conv2d_grad", DType::float32, layout, {image, {{4, 1, 3, 1}}, image},
             {{"paddings", {1, 0}}}, options);
}

TEST_CASE("strides, dilations and paddings may be far larger than the tensors") {
  const Subject subject = open_subject();
  const int64_t far = GENERATE((int64_t{1} << 27) + 1, (int64_t{1} << 29) - 3, int64_t{1} << 58);
  const Attrs sparse{{"strides", far}, {"paddings", far}};
  const Attrs spread{{"strides", far - 1}, {"dilations", far}, {"paddings", far}};
  const Input x{{2, 3, 4, 5}};
  const Input filter{{3, 1, 2, 2}};
  check_call(subject, "depthwise_conv2d", DType::float32, Layout::NCHW, {x, filter}, sparse);
  check_call(subject, "depthwise_conv2d", DType::float32, Layout::NCHW, {x, filter}, spread);
  check_call(subject, "depthwise_conv2d_grad", DType::float32, Layout::NHWC, {x, filter, {{2, 3, 3, 3}}},
             sparse);
  check_call(subject, "depthwise_conv2d_grad", DType::float32, Layout::NHWC, {x, filter, {{2, 3, 2, 2}}},
             spread);
  Attrs pooled = spread;
  pooled.insert(pooled.end(), {{"kernel_size", 2}, {"pooling_type", "avg"}, {"exclusive", false}});
  check_call(subject, "pool2d", DType::float32, Layout::NCHW, {x}, pooled);
  check_call(subject, "pool2d_grad", DType::float32, Layout::NCHW, {x, {{2, 3, 2, 2}}, {{2, 3, 2, 2}}},
             pooled);
  Attrs patches = spread;
  patches.emplace_back("kernel_sizes", 2);
  check_call(subject, "unfold", DType::float32, Layout::NCHW, {x}, patches);
  check_call(subject, "unfold_grad", DType::float32, Layout::NCHW, {x, {{2, 12, 4}}}, patches);
}

TEST_CASE("the gradient of fractional pooling finds windows that float32 has misplaced") {
  const Subject subject = open_subject();
  const int64_t kernel = GENERATE(0, 2);
  const Attrs attrs{{"output_size", {1, 20011}},
                    {"kernel_size", {kernel / 2, kernel}},
                    {"random_u", GENERATE(0x1p-24F, 1 - 0x1p-24F)}};
  const Input x{{1, 1, 1, 30013}, Fill::reals};
  const Shape out{1, 1, 1, 20011};
  check_call(subject, "fractional_max_pool2d", DType::float32, Layout::NCHW, {x}, attrs);
  check_call(subject, "fractional_max_pool2d_grad", DType::float32, Layout::NCHW,
             {x, {out, Fill::forward_mask, DType::int32}, {out}}, attrs);
}

TEST_CASE("a warp shares windows that lie far apart") {
  const Subject subject = open_subject();
  const Shape x = GENERATE(Shape{2, 3, 7, 7}, Shape{1, 5, 14, 23}, Shape{2, 1, 90, 1});
  const Attrs window =
      GENERATE(Attrs{{"global_pooling", true}}, Attrs{{"adaptive", true}, {"kernel_size", {1, 3}}});
  const auto check = [&](const char* op, DType dtype, Fill fill, Attrs attrs) {
    attrs.insert(attrs.end(), window.begin(), window.end());
    check_call(subject, op, dtype, Layout::NCHW, {{x, fill}}, attrs);
  };
  for (const Fill fill : {Fill::ties, Fill::extremes, Fill::lowest})
    check("max_pool2d_with_index", DType::float32, fill, {});
  check("pool2d", DType::bfloat16, Fill::reals, {{"pooling_type", "avg"}});
  check("lp_pool2d", DType::float32, Fill::reals, {});
  check("lp_pool2d", DType::float64, Fill::positives, {{"norm_type", 3}});
}

TEST_CASE("a warp merges 2-norms whose squares leave float32's range") {
  const Subject subject = open_subject();
  const Runtime& runtime = subject.runtime;
  const float large = GENERATE(0x1p-140F, 0x1p-60F, 1.0F, 0x1p63F, 0x1p120F);
  const float small = GENERATE(0.0F, 0x1p-149F);
  std::vector<float> values(8 * 8, small);
  for (int i = 0; i < 4; ++i) values[9 * i] = large;  // in four threads' columns
  const Tensor x =
      runtime.copy_to(Tensor(values.data(), DType::float32, {1, 1, 8, 8}), runtime.device(subject.backend));
  const Tensor norm = runtime.copy_to(runtime.op("lp_pool2d")({x}, {{"global_pooling", true}})[0], kHost);
  CHECK(*norm.data<float>() == 2 * large);
}

TEST_CASE("the gradient of a global average crosses planes within a pack") {
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const DType dtype = GENERATE(DType::bfloat16, DType::float32);
  const Shape x{4, 6, 3, 5}, out{4, 6, 1, 1};
  check_call(open_subject(), "pool2d_grad", dtype, layout, {{x}, {out}, {out}},
             {{"pooling_type", "avg"}, {"global_pooling", true}});
}

TEST_CASE("strided patches are exchanged in runs of any length", "[shared memory]") {
  const Subject subject = open_subject();
  const DType dtype = GENERATE(DType::float16, DType::float32, DType::float64, DType::complex64);
  const auto [kernel, stride, padding] =
      GENERATE(table<int, int, int>({{16, 16, 0}, {7, 4, 2}, {3, 2, 1}, {19, 21, 5}, {2, 50, 0}}));
  const Attrs attrs{{"kernel_sizes", {3, kernel}}, {"strides", {2, stride}}, {"paddings", padding}};
  const Shape x{2, 3, 7, 45};
  check_call(subject, "unfold", dtype, Layout::NCHW, {{x}}, attrs);
  check_call(subject, "unfold_grad", dtype, Layout::NCHW,
             {{x}, {result_shape(subject, "unfold", {x}, attrs)}}, attrs);
}

TEST_CASE("norms share large sets among blocks, with or without room for partial sums", "[shared memory]") {
  const Subject subject = open_subject();
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const DType dtype = GENERATE(DType::bfloat16, DType::float32, DType::float64);
  const Options options{.workspace_limit = GENERATE(size_t{1000}, SIZE_MAX)};
  const Input x{{2, 4, GENERATE(148, 149), 121}, Fill::reals};
  check_call(subject, "batch_norm", dtype, layout, {x}, {}, options);
  check_call(subject, "group_norm", dtype, layout, {x, {{4}}, {{4}}}, {{"groups", 2}}, options);
}

// The conformance set's images are small enough for a block to have whole sets.
TEST_CASE("seeded random sweeps agree with the reference, in one launch and in three") {
  const Subject subject = open_subject();
  const int seed = GENERATE(range(0, 36));
  std::mt19937 random(seed);
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const Layout layout = seed % 2 == 0 ? Layout::NCHW : Layout::NHWC;
  const DType dtype = std::array{DType::float32, DType::bfloat16, DType::float64}[seed % 3];
  const int64_t width = pick({1, 3, 4, 10, 300}), groups = width > 10 ? pick({1, 2}) : pick({1, 3, 8, 36});
  const int64_t batch = pick({1, 2, 5}), channels = groups * width, row = pick({7, 12, 16});
  const Shape shape{batch, channels, std::max<int64_t>(pick({5000, 120000}) / (batch * channels * row), 1),
                    row};
  const Input x{shape, Fill::reals}, parameter{{channels}, Fill::reals};
  const DType wide = dtype == DType::bfloat16 ? DType::float32 : dtype;
  const Input mean{{batch, groups}, Fill::reals, wide}, variance{{batch, groups}, Fill::positives, wide};
  const Attrs attrs{{"groups", groups}};
  check_call(subject, "batch_norm", dtype, layout, {x}, {});
  check_call(subject, "group_norm", dtype, layout, {{shape, Fill::offset}, parameter, parameter}, attrs);
  check_call(subject, "group_norm_grad", dtype, layout, {x, parameter, parameter, x, mean, variance, x},
             attrs);
  check_call(subject, "bias_grad", dtype, layout, {{shape}}, {});
}

TEST_CASE("long depthwise windows keep their accuracy") {
  const Subject subject = open_subject();
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Shape filter = GENERATE(Shape{4, 1, 31, 31}, Shape{4, 1, 1, 9000});
  const Input x{{1, 4, filter[2] + 2, filter[3] + 2}, Fill::constant};
  check_call(subject, "depthwise_conv2d", DType::float32, layout, {x, {filter, Fill::constant}}, {});
}

TEST_CASE("our kernels give the same bits at any alignment") {
  const Subject subject = open_subject();
  const Runtime& runtime = subject.runtime;
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Shape shape{3, 8, 20, 24};
  std::vector<float> values(3 * 8 * 20 * 24);
  std::mt19937 random(1);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);

  const auto results = [&](int64_t offset) {
    const Tensor memory =
        runtime.empty({std::ssize(values) + offset}, DType::float32, runtime.device(subject.backend));
    const Tensor image = memory.view(shape, dense_strides(shape, layout), offset);
    runtime.copy(Tensor(values.data(), DType::float32, shape), image);
    std::vector<float> all;
    const auto call = [&](const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                          const Options& options = {}) {
      const std::vector<Tensor> outputs = runtime.op(op)(inputs, attrs, options);
      for (const Tensor& output : outputs) {
        const Tensor copy = runtime.copy_to(output, kHost);
        all.insert(all.end(), copy.data<float>(), copy.data<float>() + copy.size());
      }
      return outputs;
    };
    for (const int dilation : {1, 2}) {
      call("depthwise_conv2d_grad", {image, memory.view({8, 1, 3, 3}, {}, offset), image},
           {{"paddings", dilation}, {"dilations", dilation}},
           {.outputs = {"input_grad", "filter_grad", "bias_grad"}});
    }
    for (const char* type : {"avg", "max"}) {
      const Attrs window{{"pooling_type", type}, {"kernel_size", 3}, {"strides", 1}, {"paddings", 1}};
      call("pool2d_grad", {image, call("pool2d", {image}, window)[0], image}, window);
    }
    const Tensor scale = memory.view({8}, {}, offset);
    const auto normalized = call("instance_norm", {image, scale, scale}, {});
    call("instance_norm_grad", {image, scale, scale, normalized[1], normalized[2], image}, {});
    return all;
  };
  CHECK((results(0) == results(1)));
}

}  // namespace kernels::gpu
