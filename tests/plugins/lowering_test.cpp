// Ops that a plugin defines by lowering them to others.
#include "support.hpp"

namespace kernels::test {
namespace {

using namespace plugin;

constexpr std::array kInputs{tensor_spec("x", "", KERNELS_TENSOR_IMAGE),
                             tensor_spec("filter", "", KERNELS_TENSOR_FILTER)};
constexpr std::array kOutputs{tensor_spec("out", "", KERNELS_TENSOR_IMAGE)};
constexpr KernelsSchema kResidual = schema("residual", "", kInputs, kOutputs);

using Lower = void (*)(const Problem&, const Lowering&);
Lower current = nullptr;
void lower_with_current(const Problem& problem, const Lowering& lowering) { current(problem, lowering); }

Runtime runtime_lowering(Lower lower, const char* parts = "conv2d|add",
                         std::vector<KernelsKernel> kernels = {}) {
  current = lower;
  Runtime runtime({.plugin_path = false});
  runtime.load_plugin(plugin_file(table_of("residual", std::move(kernels), {},
                                           {op<infer_like_first, lower_with_current>(kResidual, parts)})));
  return runtime;
}

// out = x + conv2d(x, filter)
void lower_residual(const Problem& /*problem*/, const Lowering& lowering) {
  const DLTensor* convolved = lowering.temporary(*lowering.output(0));
  lowering.emit("conv2d", {lowering.input(0), lowering.input(1)}, {convolved}, {{"strides", 1}});
  lowering.emit("add", {convolved, lowering.input(0)}, {lowering.output(0)});
}

TEST_CASE("a plugin's op is lowered to its parts, on any backend that has them") {
  const Runtime runtime = runtime_lowering(lower_residual);
  CHECK(runtime.dtypes("residual", "reference") == kFloats.list());
  const Tensor x = counting({1, 2, 1, 2}), filter = counting({2, 2, 1, 1});
  const std::vector<float> expected{8, 12, 18, 26};
  for (const BackendInfo& backend : runtime.backends()) {
    if (backend.device_type != kDLCPU) continue;
    const Kernel residual = runtime.find("residual", backend.name);
    CHECK(elements(residual({x, filter})[0]) == expected);
    const SharedFilter shared(filter);
    CHECK(elements(residual.prepare({x, filter}, {}, {.shared_filter = &shared})({x})[0]) == expected);
    CHECK(residual({descriptor({0, 2, 1, 2}), filter})[0].size() == 0);
  }
}

TEST_CASE("a kernel for a lowered op goes first, unless it declines") {
  KernelsKernel whole = stub("whole", "residual");
  whole.backend = "reference";
  const auto summary = [](const KernelsKernel& kernel) {
    return runtime_lowering(lower_residual, "conv2d|add", {kernel})
        .op("residual", "reference")
        .prepare({descriptor({1, 2, 1, 2}), descriptor({2, 2, 1, 1})})
        .summary();
  };
  CHECK(summary(whole) == "residual: whole");
  CHECK_THAT(summary(declining(whole)), ContainsSubstring("conv_forward: reference"));
}

TEST_CASE("a lowering takes views, also of a shared filter") {
  // Each channel of the output has the other channel's filter.
  const Runtime runtime = runtime_lowering(
      [](const Problem&, const Lowering& lowering) {
        for (const int64_t channel : {0, 1}) {
          lowering.emit(
              "conv2d",
              {lowering.input(0), lowering.view(lowering.input(1), {1, 2, 1, 1}, {}, 2 - 2 * channel)},
              {lowering.view(lowering.output(0), {1, 1, 1, 2}, {}, 2 * channel)});
        }
      },
      "conv2d");
  const Tensor x = counting({1, 2, 1, 2}), filter = counting({2, 2, 1, 1});
  const SharedFilter shared(filter);
  for (const BackendInfo& backend : runtime.backends()) {
    if (backend.device_type != kDLCPU) continue;
    const Kernel swapped = runtime.op("residual", backend.name);
    CHECK(elements(swapped({x, filter})[0]) == std::vector<float>{15, 22, 7, 10});
    CHECK(elements(swapped.prepare({x, filter}, {}, {.shared_filter = &shared})({x})[0]) ==
          std::vector<float>{15, 22, 7, 10});
  }
}

TEST_CASE("a wrong lowering is an error that names the cause") {
  const auto failure = [](Lower lower, const char* parts = "conv2d|add") -> std::string {
    return error_of([&] {
             runtime_lowering(lower, parts)
                 .op("residual", "reference")
                 .prepare({descriptor({1, 2, 1, 2}), descriptor({2, 2, 1, 1})});
           })
        .what();
  };
  CHECK_THAT(failure(lower_residual, "conv2d"), ContainsSubstring("\"add\" is not among its parts"));
  CHECK_THAT(failure(lower_residual, "conv2d|ad"), ContainsSubstring("unknown op \"ad\""));
  CHECK_THAT(failure(lower_residual, "add|residual"), ContainsSubstring("leads back to residual"));
  CHECK_THAT(failure(lower_residual, nullptr), ContainsSubstring("both `lower` and `parts`"));
  CHECK_THAT(failure([](const Problem&, const Lowering&) {}), ContainsSubstring("never writes out"));
  CHECK_THAT(failure([](const Problem&, const Lowering& l) {
               l.emit("add", {l.input(0), l.input(0)}, {l.input(0)});
             }),
             ContainsSubstring("out would overwrite an input of residual"));
  CHECK_THAT(failure([](const Problem&, const Lowering& l) {
               l.emit("conv2d", {l.output(0), l.input(1)}, {l.output(0)});
             }),
             ContainsSubstring("out overlaps input"));
  CHECK_THAT(failure([](const Problem&, const Lowering& l) {
               l.emit("conv2d", {l.input(0), l.input(1)}, {l.output(0)}, {{"paddings", 1}});
             }),
             ContainsSubstring("must have shape [1,2,3,4]"));
  CHECK_THAT(failure([](const Problem&, const Lowering& l) { l.view(l.input(0), {4}, {}, 1); }),
             ContainsSubstring("leaves its base"));
  CHECK_THAT(failure([](const Problem&, const Lowering& l) {
               const DLTensor copy = *l.input(0);
               l.emit("add", {&copy, &copy}, {l.output(0)});
             }),
             ContainsSubstring("not one of the problem's"));
  // A plugin that swallows a failure gets no incomplete plan.
  CHECK_THAT(failure([](const Problem& problem, const Lowering& l) {
               error_of([&] { l.emit("add", {l.input(0)}, {l.output(0)}); });
               lower_residual(problem, l);
             }),
             ContainsSubstring("(y) is missing"));
}

}  // namespace
}  // namespace kernels::test
