#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <random>

#include "gpu/subject.hpp"

namespace kernels::gpu {

using namespace conformance;

void check_suites(const Subject& subject, Selection selection, const std::function<void(Case&)>& adjust) {
  selection.backend = subject.backend;
  selection.mode.strict = true;
  const std::vector<Suite> suites = plan_suites(subject.runtime, selection);
  REQUIRE(!suites.empty());
  for (const Suite& suite : suites) {
    Tally tally;
    while (const std::optional<CaseId> id = suite.next(tally)) {
      Case drawn = draw_case(subject.runtime, *id);
      adjust(drawn);
      const Verdict verdict = check_case(subject.runtime, suite.backend, suite.kernel, drawn);
      tally.add(verdict.outcome);
      if (verdict.outcome == Outcome::declined && (!suite.kernel.empty() || id->op.starts_with("fused"))) {
        continue;  // the backend has no activations
      }
      INFO(describe(drawn) << " by " << verdict.kernels << ": " << verdict.message);
      CHECK(verdict.outcome == Outcome::passed);
    }
    INFO(suite.name());
    CHECK(tally.passed > 0);
  }
}

void align(Case& drawn) {
  for (Operands* operands : {&drawn.inputs, &drawn.outputs}) {
    for (auto& operand : *operands) {
      if (operand) operand->misalignment = 0;
    }
  }
}

namespace {

struct Input {
  Shape shape;
  Fill fill = Fill::integers;
  DType dtype = DType::any;  // unless it is the call's
};

// A call of chosen sizes, for what the generator's are too small to reach.
void check_call(const Subject& subject, const std::string& op, DType dtype, Layout layout,
                const std::vector<Input>& inputs, const Attrs& attrs, const Options& options = {}) {
  Case call{.id = {.op = op, .dtype = dtype, .mode = {.strict = true}},
            .attrs = attrs,
            .options = options,
            .forward_attrs = attrs};
  const KernelsSchema& schema = subject.runtime.schema(op);
  for (const Input& input : inputs) {
    const DType type = input.dtype == DType::any ? dtype : input.dtype;
    call.inputs.emplace_back(Operand{schema.inputs[call.inputs.size()].name, type, input.shape,
                                     dense_strides(input.shape, layout), 0, input.fill});
  }
  if (op.find("max_pool") != std::string::npos && !op.ends_with("_grad")) call.accuracy = Accuracy::values;
  for (const Tensor& out : subject.runtime.op(op).infer(descriptors(call.inputs, kHost), attrs, options)) {
    const char* name = schema.outputs[call.outputs.size()].name;
    call.outputs.emplace_back();
    if (out) call.outputs.back() = Operand{name, out.dtype(), out.shape(), out.strides()};
  }
  call.options.outputs.clear();
  const Verdict verdict = check_case(subject.runtime, subject.backend, "", call);
  INFO(describe(call) << " by " << verdict.kernels << ": " << verdict.message);
  CHECK(verdict.outcome == Outcome::passed);
}

}  // namespace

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

TEST_CASE("rows of whole packs are pooled with any of the usual windows") {
  const Subject subject = open_subject();
  const DType dtype = GENERATE(DType::float16, DType::bfloat16, DType::float32, DType::float64);
  const int64_t stride = GENERATE(1, 2);
  const int64_t kernel = GENERATE(1, 2, 3, 4);
  const int64_t before = GENERATE_COPY(range<int64_t>(0, std::min<int64_t>(kernel, 2)));
  const int64_t after = GENERATE_COPY(range<int64_t>(0, kernel));
  const Attrs window{{"kernel_size", {2, kernel}},
                     {"strides", {1, stride}},
                     {"dilations", {4, 1}},
                     {"paddings", {3, 2, before, after}},
                     {"ceil_mode", after == 0}};
  const Input x{{2, 1, 3, 32}, kernel % 2 == 0 ? Fill::lowest : Fill::extremes};
  const Shape out =
      subject.runtime.op("max_pool2d_with_index").infer({Tensor(nullptr, dtype, x.shape)}, window)[0].shape();
  for (const DType mask : {DType::int32, DType::int64}) {
    Attrs masked = window;
    masked.emplace_back("mask_dtype", name_of(mask));
    check_call(subject, "max_pool2d_with_index", dtype, Layout::NCHW, {x}, masked);
    check_call(subject, "max_pool2d_with_index_grad", dtype, Layout::NCHW,
               {x, {out, Fill::forward_mask, mask}, {out}}, masked);
  }
  Attrs average = window;
  average.insert(average.end(),
                 {{"pooling_type", "avg"}, {"exclusive", size_of(dtype) == 4 || dtype == DType::float16}});
  check_call(subject, "pool2d", dtype, Layout::NCHW, {{x.shape}}, average);
  check_call(subject, "pool2d_grad", dtype, Layout::NCHW, {{x.shape}, {out}, {out}}, average);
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
  const Shape out =
      subject.runtime.op("depthwise_conv2d")
          .infer({Tensor(nullptr, dtype, x.shape), Tensor(nullptr, dtype, filter.shape)}, attrs)[0]
          .shape();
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

TEST_CASE("our kernels give the same bits at any alignment") {
  const Subject subject = open_subject();
  const Runtime& runtime = subject.runtime;
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Shape shape{3, 8, 20, 24};
  std::vector<float> values(3 * 8 * 20 * 24);
  std::mt19937 random(1);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);

  const auto gradients = [&](int64_t offset) {
    const Tensor memory =
        runtime.empty({std::ssize(values) + offset}, DType::float32, runtime.device(subject.backend));
    const Tensor image = memory.view(shape, dense_strides(shape, layout), offset);
    runtime.copy(Tensor(values.data(), DType::float32, shape), image);
    std::vector<float> all;
    for (const Tensor& result : runtime.op("depthwise_conv2d_grad")(
             {image, memory.view({8, 1, 3, 3}, {}, offset), image}, {{"paddings", 1}},
             {.outputs = {"input_grad", "filter_grad", "bias_grad"}})) {
      const Tensor copy = runtime.copy_to(result, kHost);
      all.insert(all.end(), copy.data<float>(), copy.data<float>() + copy.size());
    }
    return all;
  };
  CHECK((gradients(0) == gradients(1)));
}

}  // namespace kernels::gpu
