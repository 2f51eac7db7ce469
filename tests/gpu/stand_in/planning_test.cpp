// The real cuDNN plans for an H100 that is only described. That shows what it accepts, not what it computes.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <ctime>

#include "cudnn/arithmetic.hpp"
#include "gpu/subject.hpp"

using namespace kernels;
using Catch::Matchers::ContainsSubstring;

namespace {

constexpr const char* kBackend = "gpu";

Runtime open_runtime() { return gpu::open_subject_with_cudnn().runtime; }

// What cuDNN said to each pass of a 3x3 convolution's gradients, or of the convolution itself.
std::vector<Explanation> plan_layer(const char* op, const Shape& shape, DType dtype, Layout layout,
                                    const Options& options) {
  const Runtime runtime = open_runtime();
  const Tensor image(nullptr, dtype, shape, dense_strides(shape, layout), runtime.device(kBackend));
  std::vector<Tensor> inputs{image, Tensor(nullptr, dtype, {shape[1], shape[1], 3, 3}, {}, image.device())};
  if (std::string_view(op).ends_with("_grad")) inputs.push_back(image);
  std::vector<Explanation> lines = runtime.op(op).explain(inputs, {{"paddings", 1}}, options);
  std::erase_if(lines, [](const Explanation& line) { return line.kernel != "gpu.cudnn"; });
  REQUIRE(!lines.empty());
  return lines;
}

}  // namespace

TEST_CASE("every convolution of the conformance set is planned, by cuDNN wherever it can") {
  const Runtime runtime = open_runtime();
  const DLDevice device = runtime.device(kBackend);
  int planned = 0;
  int declined = 0;
  for (const conformance::Suite& suite :
       conformance::plan_suites(runtime, {.backend = kBackend, .ops = "*conv*"})) {
    if (!suite.kernel.empty()) continue;
    for (conformance::Tally tally; const auto id = suite.next(tally);
         tally.add(conformance::Outcome::passed)) {
      const conformance::Case drawn = conformance::generate_case(runtime, *id);
      Options options = drawn.options;
      options.constant_filter = false;
      INFO(conformance::describe(drawn));
      const auto lines = runtime.find(id->op, kBackend, drawn.layout, id->dtype)
                             .explain(conformance::descriptors(drawn.inputs, device), drawn.attrs, options,
                                      conformance::descriptors(drawn.outputs, device));
      for (const Explanation& line : lines) {
        if (line.kernel != "gpu.cudnn" || line.outcome == KERNELS_STEP_NOT_TRIED) continue;
        ++(line.outcome == KERNELS_STEP_CHOSEN ? planned : declined);
        if (line.outcome == KERNELS_STEP_DECLINED)
          CHECK_THAT(line.detail, ContainsSubstring("output_padding"));
        CHECK_THAT(line.detail, !ContainsSubstring("TF32") && !ContainsSubstring("nondeterministic"));
        CHECK_THAT(line.detail, !ContainsSubstring("Winograd") && !ContainsSubstring("FFT"));
      }
    }
  }
  INFO(planned << " passes planned, " << declined << " declined");
  CHECK(planned > 20 * declined);
}

TEST_CASE("TF32 and nondeterministic engines are used only on request") {
  const Shape shape{32, 64, 56, 56};
  const auto details = [&](const Options& options) {
    std::string all;
    for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
      for (const char* op : {"conv2d", "conv2d_grad"}) {
        for (const Explanation& line : plan_layer(op, shape, DType::float32, layout, options))
          all += line.detail + '\n';
      }
    }
    return all;
  };
  CHECK_THAT(details({}), !ContainsSubstring("TF32") && !ContainsSubstring("nondeterministic"));
  CHECK_THAT(details({.allow_tf32 = true}),
             ContainsSubstring("TF32") && !ContainsSubstring("nondeterministic"));
  CHECK_THAT(details({.deterministic = false}),
             !ContainsSubstring("TF32") && ContainsSubstring("nondeterministic"));
}

// cuDNN's heuristics for this card rank other engines first, so no plan shows the rule.
TEST_CASE("Winograd and FFT engines are admitted only on request") {
  using Notes = std::vector<cudnnBackendNumericalNote_t>;
  const auto describe = [](const Notes& notes, bool allow_winograd) {
    return gpu::cudnn::describe_arithmetic(notes, DType::float32, {.winograd = allow_winograd})
        .value_or("ruled out");
  };
  const Notes winograd{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6};
  CHECK(describe(winograd, false) == "ruled out");
  CHECK(describe(winograd, true) == ", Winograd");
  CHECK(describe({CUDNN_NUMERICAL_NOTE_FFT}, false) == "ruled out");
  CHECK(describe({CUDNN_NUMERICAL_NOTE_FFT}, true) == ", FFT");
  CHECK(describe({CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, true) == "ruled out");
}

TEST_CASE("16-bit layers get tensor cores") {
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  for (const Explanation& line : plan_layer("conv2d_grad", {32, 64, 56, 56}, dtype, Layout::NHWC, {})) {
    CHECK(line.outcome == KERNELS_STEP_CHOSEN);
    CHECK_THAT(line.detail, ContainsSubstring("tensor cores; reorders the filter"));
  }
}

TEST_CASE("a grouped filter gradient is planned without compiling an engine") {
  const Runtime runtime = open_runtime();
  const auto plan = [&](int64_t side) {
    const Shape shape{64, 128, side, side};
    const Tensor x(nullptr, DType::bfloat16, shape, dense_strides(shape, Layout::NHWC),
                   runtime.device(kBackend));
    const Tensor filter(nullptr, DType::bfloat16, {128, 4, 3, 3}, {}, x.device());
    const auto start = std::clock();
    runtime.op("conv2d_grad").prepare({x, filter, x}, {{"paddings", 1}, {"groups", 32}});
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  plan(28);               // this one loads cuDNN's code
  CHECK(plan(56) < 0.5);  // seconds of CPU time; compiling takes over one
}

TEST_CASE("a workspace limit binds cuDNN") {
  const size_t limit = GENERATE(0, 200000);
  const auto lines =
      plan_layer("conv2d", {32, 64, 56, 56}, DType::float16, Layout::NCHW, {.workspace_limit = limit});
  CHECK(lines[0].outcome == KERNELS_STEP_CHOSEN);
  CHECK(lines[0].workspace_bytes <= limit);
}

TEST_CASE("cuDNN never sees a tensor of 2^31 elements") {
  const auto lines = plan_layer("conv2d_grad", {1024, 64, 256, 256}, DType::float16, Layout::NHWC, {});
  REQUIRE(lines.size() == 2);
  CHECK_THAT(lines[0].detail, ContainsSubstring("4 slices"));
  CHECK(lines[1].outcome == KERNELS_STEP_DECLINED);
}
