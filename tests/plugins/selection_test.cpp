// Which kernel takes a call, and how that is traced.
#include <algorithm>
#include <random>

#include "support.hpp"

namespace kernels::test {
namespace {

Runtime toy_with(std::vector<KernelsKernel> kernels) {
  return runtime_with({table_of("toy", std::move(kernels), {kToy})});
}

// The plugin's kernels that run, in order, for a convolution with a bias.
std::string convolution_by(std::vector<KernelsKernel> kernels, const Options& options = {}) {
  const Kernel conv2d = toy_with(std::move(kernels)).op("conv2d", "toy");
  std::string names;
  for (const Explanation& line :
       conv2d.explain({descriptor({2, 3, 5, 5}), descriptor({4, 3, 2, 2}), descriptor({4})}, {}, options)) {
    if (line.outcome == KERNELS_STEP_CHOSEN) names += (names.empty() ? "" : " ") + line.kernel;
  }
  return names;
}

Plan pooling(const Runtime& runtime, Layout tensors, const Options& options = {},
             Layout key = Layout::ALL_LAYOUT) {
  return runtime.find("pool2d", "toy", key)
      .prepare({descriptor({2, 3, 4, 4}, tensors)}, {{"pooling_type", "avg"}, {"kernel_size", 2}}, options);
}

TEST_CASE("selection goes by layout, priority and exact layout, never by the order of loading") {
  std::mt19937 random(5);
  for (int round = 0; round < 100; ++round) {
    std::vector<KernelsKernel> kernels;
    for (const Layout layout : {Layout::ALL_LAYOUT, Layout::NCHW, Layout::NHWC}) {
      for (const int32_t priority : {INT32_MIN, -1, 0, INT32_MAX}) {
        const char* name = keep(std::string(name_of(layout)) + "/" + std::to_string(priority) + ".").c_str();
        const KernelsKernel kernel = stub(name, "pool_avg", priority, layout);
        if (random() % 3 == 0) kernels.push_back(random() % 3 == 0 ? declining(kernel) : kernel);
      }
    }
    if (kernels.empty()) continue;
    std::shuffle(kernels.begin(), kernels.end(), random);
    const auto middle = kernels.begin() + std::ssize(kernels) / 2;
    const Runtime runtime = runtime_with(
        {table_of("first", {kernels.begin(), middle}, {kToy}), table_of("second", {middle, kernels.end()})});

    for (const Layout tensors : {Layout::NCHW, Layout::NHWC}) {
      const auto rank = [&](const KernelsKernel& kernel) {
        const bool exact = Layout{kernel.layout} == tensors;
        return std::tuple(kernel.prepare == nullptr, kernel.priority >= 0,
                          exact || kernel.layout == KERNELS_ALL_LAYOUT, kernel.priority, exact);
      };
      const KernelsKernel& best = *std::ranges::max_element(kernels, {}, rank);
      CAPTURE(round, tensors);
      if (best.prepare != nullptr) {
        CHECK(error_of([&] { pooling(runtime, tensors); }).status() == KERNELS_DECLINED);
        continue;
      }
      const std::string summary = pooling(runtime, tensors).summary();
      CHECK_THAT(summary, ContainsSubstring(best.name));
      CHECK(summary.starts_with("pack x") == !std::get<2>(rank(best)));
    }
  }
}

TEST_CASE("a named layout or kernel overrides the usual choice") {
  const Runtime runtime =
      toy_with({stub("planar", "pool_avg", 5, Layout::NCHW), stub("low", "pool_avg", 0),
                stub("packed", "pool_avg", 1, Layout::NHWC), declining(stub("unwilling", "pool_avg", 9))});
  CHECK(pooling(runtime, Layout::NCHW).summary() == "pool_avg: planar");
  CHECK(pooling(runtime, Layout::NCHW, {}, Layout::NHWC).summary() == "pack x; pool_avg: packed; unpack out");
  CHECK(pooling(runtime, Layout::NCHW, {.kernel = "low"}).summary() == "pool_avg: low");
  CHECK_THAT(error_of([&] { pooling(runtime, Layout::NCHW, {.kernel = "unwilling"}); }).what(),
             ContainsSubstring("not today"));
}

TEST_CASE("only a decline or the workspace limit moves on to the next kernel") {
  KernelsKernel first = stub("first", "pool_avg", 1);
  first.prepare = [](const KernelsProblem* problem, KernelsPrepared* prepared,
                     KernelsMessage* why) -> KernelsStatus {
    prepared->workspace_bytes = 4096;
    return problem->threads == 2 ? kernels_fail(why, KERNELS_NOT_FOUND, "broken") : KERNELS_OK;
  };
  const Runtime runtime = toy_with({first, stub("second", "pool_avg")});
  CHECK(pooling(runtime, Layout::NCHW).summary() == "pool_avg: first");
  CHECK(pooling(runtime, Layout::NCHW, {.workspace_limit = 4000}).summary() == "pool_avg: second");
  CHECK_THAT(error_of([&] { pooling(runtime, Layout::NCHW, {.threads = 2}); }).what(),
             ContainsSubstring("kernel first: broken"));
}

TEST_CASE("a fused pass gives way only to a willing main part of higher priority") {
  const KernelsKernel fused = stub("fused", "conv_forward_bias");
  const KernelsKernel bias = stub("bias", "bias_add", -1);
  const KernelsKernel better = stub("better", "conv_forward", 1);
  const KernelsKernel equal = stub("equal", "conv_forward", 0);
  CHECK_THAT(error_of([&] { convolution_by({bias}); }).what(),
             ContainsSubstring("Missing passes: conv_forward"));
  CHECK(convolution_by({fused, equal, bias}) == "fused");
  CHECK(convolution_by({fused, better, bias}) == "better bias");
  CHECK(convolution_by({fused, declining(better), equal, bias}) == "fused");
  CHECK(convolution_by({declining(fused), equal, bias}) == "equal bias");
  CHECK(convolution_by({fused, better}) == "fused");
  CHECK(convolution_by({fused, better, bias}, {.kernel = "fused"}) == "fused");

  const KernelsKernel better_bias = stub("better_bias", "bias_add", 100);
  CHECK(convolution_by({fused, equal, better_bias}) == "fused");
  CHECK(convolution_by({fused, better, bias, better_bias}) == "better better_bias");
  CHECK(convolution_by({fused, equal, better_bias}, {.kernel = "better_bias"}) == "equal better_bias");
}

TEST_CASE("an override of a main part is used in the other layout too") {
  const Runtime runtime =
      toy_with({stub("fused", "conv_forward_add_act", -50), stub("plain", "conv_forward", -60),
                stub("planar", "conv_forward", 0, Layout::NCHW), stub("act", "activation", -90)});
  const Plan plan = runtime.op("fused_conv2d_add_act", "toy")
                        .prepare({descriptor({1, 2, 4, 4}, Layout::NHWC), descriptor({2, 2, 1, 1})});
  CHECK_THAT(plan.summary(), ContainsSubstring("conv_forward: planar"));
}

TEST_CASE("no other kernel stands in where the named one declines a pass") {
  const Runtime runtime =
      toy_with({stub("thin", "conv_filter_grad"), declining(stub("thin", "conv_input_grad")),
                stub("other", "conv_input_grad", -1)});
  const Tensor x = descriptor({1, 2, 4, 4});
  const auto plan = [&](const Options& options) {
    return runtime.op("conv2d_grad", "toy").prepare({x, descriptor({2, 2, 1, 1}), x}, {}, options);
  };
  CHECK(plan({}).summary() == "conv_input_grad: other; conv_filter_grad: thin");
  CHECK_THAT(error_of([&] { plan({.kernel = "thin"}); }).what(), ContainsSubstring("thin (not today)"));
}

TEST_CASE("each kernel is asked at most once, and not for a part that it has said it declines alike") {
  static int asked = 0;
  const auto counted = [](KernelsKernel kernel, uint32_t flags = 0) {
    kernel.flags |= flags;
    kernel.prepare = [](const KernelsProblem*, KernelsPrepared*, KernelsMessage* why) {
      return ++asked, kernels_fail(why, KERNELS_DECLINED, "not today");
    };
    return kernel;
  };
  for (const uint32_t flags : {0U, uint32_t{KERNELS_DECLINES_ALIKE}}) {
    asked = 0;
    CHECK(convolution_by({counted(stub("picky", "conv_forward_bias", 9)),
                          counted(stub("picky", "conv_forward", 9), flags),
                          declining(stub("second", "conv_forward_bias", 2)),
                          stub("fused", "conv_forward_bias", 1), stub("bias", "bias_add")}) == "fused");
    CHECK(asked == (flags == 0 ? 2 : 1));
  }
}

TEST_CASE("a backend with only the fused pass gets convolution without a bias too") {
  KernelsKernel fused = stub("fused", "conv_forward_bias");
  fused.run = [](const void*, const KernelsRun* raw, KernelsMessage*) -> KernelsStatus {
    const plugin::Run run(*raw);
    *run.output<float>(0) = *run.input<float>(0) * *run.input<float>(1) + *run.input<float>(2);
    return KERNELS_OK;
  };
  const Tensor x = counting({1, 1, 1, 1}, 3);
  for (const auto& kernels : {std::vector{fused}, {fused, declining(stub("plain", "conv_forward", 1))}}) {
    const Runtime runtime = toy_with(kernels);
    CHECK(runtime.dtypes("conv2d", "toy") == std::vector{DType::float32});
    std::vector<float> dirty(1024, 1000);
    CHECK(elements(runtime.find("conv2d", "toy")(
              {x, x}, {}, {}, {.workspace = dirty.data(), .workspace_bytes = 4096})[0])[0] == 9);
  }
  CHECK(toy_with({fused, stub("plain", "conv_forward", -5)}).op("conv2d", "toy").prepare({x, x}).summary() ==
        "conv_forward: plain");
}

TEST_CASE("a kernel under a public name is tried before the passes") {
  const KernelsKernel whole = stub("whole", "conv2d", -100);
  const KernelsKernel fused = stub("fused", "conv_forward_bias", 100);
  CHECK(convolution_by({whole}) == "whole");
  CHECK(convolution_by({whole, fused}) == "whole");
  CHECK(convolution_by({declining(whole), fused}) == "fused");
  CHECK(convolution_by({whole, fused}, {.kernel = "fused"}) == "fused");
}

TEST_CASE("a kernel under a public name gets its attributes in canonical form") {
  static Shape paddings;
  static Shape input;
  KernelsKernel whole = stub("whole", "conv2d");
  whole.prepare = [](const KernelsProblem* raw, KernelsPrepared*, KernelsMessage*) -> KernelsStatus {
    const plugin::Problem problem(*raw);
    paddings.assign(problem.ints("paddings").begin(), problem.ints("paddings").end());
    input.assign(problem.input(0).shape, problem.input(0).shape + 4);
    return KERNELS_OK;
  };
  toy_with({whole})
      .op("conv2d", "toy")
      .prepare({descriptor({1, 5, 6, 3}), descriptor({4, 3, 2, 3})},
               {{"padding_algorithm", "SAME"}, {"data_format", "NHWC"}});
  CHECK(paddings == Shape{0, 1, 1, 1});
  CHECK(input == Shape{1, 3, 5, 6});
}

TEST_CASE("a kernel is passed over when a call sets an attribute that is newer than it") {
  static constexpr std::array kTensors{plugin::tensor_spec("x", "")};
  static constexpr std::array kAttrs{KernelsAttrSpec{.struct_size = sizeof(KernelsAttrSpec),
                                                     .name = "shift",
                                                     .kind = KERNELS_ATTR_INT,
                                                     .default_value = "0",
                                                     .since_revision = 1}};
  static constexpr KernelsSchema kSchema = plugin::schema("novel", "", kTensors, kTensors, kAttrs);
  const KernelsOp op{sizeof op, &kSchema, [](auto, KernelsShape* outputs, auto) -> KernelsStatus {
                       outputs[0].rank = 0;
                       return KERNELS_OK;
                     }};
  const Runtime runtime = runtime_with({table_of("old", {stub("old", "novel", 1)}, {kToy}, {op})});
  const auto with_shift = [&](int shift) {
    return runtime.op("novel", "toy").prepare({descriptor({2})}, {{"shift", shift}}).summary();
  };
  CHECK_THAT(error_of([&] { with_shift(1); }).what(), ContainsSubstring("older than the attribute shift"));
  KernelsKernel current = stub("current", "novel");
  current.revision = 1;
  runtime.load_plugin(plugin_file(table_of("current", {current})));
  CHECK(with_shift(0) == "novel: old");
  CHECK(with_shift(1) == "novel: current");
}

TEST_CASE("the trace reports each run once, with its kernels, packing and outcome") {
  KernelsKernel failing = stub("failing", "strided_copy");
  failing.dtypes = KERNELS_DTYPE_BIT(KERNELS_INT32);
  failing.run = [](auto, auto, auto why) { return kernels_fail(why, KERNELS_FAILED, "broken"); };
  const Runtime runtime = toy_with({stub("planar", "pool_avg", 0, Layout::NCHW), failing});
  const Tensor x = runtime.zeros({2, 3, 4, 4}, DType::float32, kHost, Layout::NHWC);
  const Tensor integers = runtime.zeros({2}, DType::int32);
  const Plan plan = pooling(runtime, Layout::NHWC);

  std::vector<std::string> events;
  runtime.set_trace(
      [](void* context, const KernelsTrace* event) {
        CHECK((event->seconds > 0 && event->seconds < 60));
        static_cast<std::vector<std::string>*>(context)->push_back(
            std::string(event->op) + "|" + event->backend + "|" + event->call + "|" + event->kernels + "|" +
            std::to_string(event->status));
      },
      &events);
  plan({x});
  runtime.op("pool2d", "toy")({x}, {{"pooling_type", "avg"}, {"kernel_size", 2}});
  CHECK_THROWS(runtime.op("strided_copy", "toy")({integers}));
  runtime.set_trace(nullptr);
  plan({x});

  const std::string pooled =
      "pool2d|toy|pool2d(float32[2,3,4,4] NHWC)|pack x; pool_avg: planar; unpack out|0";
  CHECK(events == std::vector<std::string>{
                      pooled, pooled, "strided_copy|toy|strided_copy(int32[2])|strided_copy: failing|7"});
}

}  // namespace
}  // namespace kernels::test
