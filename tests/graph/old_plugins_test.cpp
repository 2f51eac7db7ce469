// Graphs on plugins that were built for the released ABIs: a device, and a backend on the host with an op of
// its own.
#include <catch2/generators/catch_generators.hpp>

#include "conformance/networks.hpp"
#include "support.hpp"

namespace kernels::testing {
namespace {

std::string old_plugin(const std::string& abi, const char* kind) {
  return ABI_FOLDER "/libabi_" + abi + "_" + kind + ".so";
}

const CompileOptions kOnDevice{.backends = {"old_device", "cpu"}};

TEST_CASE_METHOD(Fixture, "values cross to an old device only at the borders") {
  runtime.load_plugin(old_plugin(GENERATE("1_0", "1_1"), "device"));
  const Value normed =
      graph.call("batch_norm", {conv(x, 8, 3), random({8}), filled({8}, 2)}, {{"is_test", true}});
  const Value y = conv(conv(unary("tanh", conv(normed, 8, 1) + x), 8, 3, {}, 8), 4, 1);
  const Report report = check({y}, {random({2, 8, 5, 6})}, kOnDevice);
  CHECK(column(report, &StepReport::op) == Names{"copy to device", "conv2d", "conv2d", "add", "copy to host",
                                                 "tanh", "conv2d", "strided_copy", "copy to device", "conv2d",
                                                 "copy to host"});
  CHECK(report.steps[3].backend == "old_device");
  CHECK(report.steps[5].backend == "cpu");
  CHECK_THAT(report.steps[5].declined, ContainsSubstring("old_device has no tanh for float32"));
  CHECK_THAT(report.steps[6].declined, ContainsSubstring("needs one group"));
  CHECK_THROWS_WITH(graph.compile({unary("exp", x)}, {.backends = {"old_device"}}),
                    ContainsSubstring("exp on old_device: no kernel"));
  CHECK_THROWS_WITH(
      graph.compile({conv(x, 8, 3, {}, 8)}, {.backends = {"old_device"}})({random({1, 8, 3, 3})}),
      ContainsSubstring("needs one group"));
}

TEST_CASE_METHOD(Fixture, "tensors on a device stay there, and a lone cheap node does not go there") {
  runtime.load_plugin(old_plugin("1_1", "device"));
  const Tensor image = random({1, 8, 4, 4}), there = runtime.copy_to(image, runtime.device("old_device"));
  const Model model = graph.compile({conv(x, 8, 3) + x}, kOnDevice);
  CHECK(model.explain({there}).steps.size() == 1);
  const Tensor out = model({there})[0];
  CHECK(out.device().device_type == kDLExtDev);
  CHECK(numbers(runtime, out) == numbers(runtime, model({image})[0]));

  const Report lone = check({x + x}, {image}, kOnDevice);
  CHECK(column(lone, &StepReport::backend) == Names{"cpu"});
  CHECK_THAT(lone.steps[0].declined, ContainsSubstring("not worth the copies to old_device"));
  CHECK(graph.compile({x + x}, kOnDevice).explain({there}).steps[0].backend == "old_device");
}

TEST_CASE_METHOD(Fixture, "KERNELS_BACKENDS is the default list") {
  runtime.load_plugin(old_plugin("1_0", "device"));
  const std::shared_ptr<void> unset(nullptr, [](void*) { unsetenv("KERNELS_BACKENDS"); });
  setenv("KERNELS_BACKENDS", " Old_Device, cpu", 1);
  CHECK(check({conv(x, 8, 1)}, {random({1, 8, 2, 2})}).steps[1].backend == "old_device");
  setenv("KERNELS_BACKENDS", "acme", 1);
  CHECK_THROWS_WITH(graph.compile({x}), ContainsSubstring("KERNELS_BACKENDS: unknown backend \"acme\""));
}

TEST_CASE_METHOD(Fixture, "an old plugin's own op is a node, under a name that we now have too") {
  runtime.load_plugin(old_plugin(GENERATE("1_0", "1_1"), "plugin"));
  const Value y = unary("relu", graph.call("scale", {x}, {{"factor", 3}, {"random_u", 0.5}})) * 2;
  const Model model = graph.compile({y}, {.backends = {"old", "cpu"}});
  CHECK(numbers(runtime, model({filled({1, 8, 1, 1}, 1)})[0]) == std::vector(8, 7.0));
  CHECK(column(model.explain({filled({1, 8, 1, 1}, 1)}), &StepReport::backend) == Names{"old", "cpu"});
}

TEST_CASE("random networks are right between an old device and the CPU") {
  const Runtime runtime;
  runtime.load_plugin(old_plugin(GENERATE("1_0", "1_1"), "device"));
  int on_device = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const conformance::Verdict verdict =
        conformance::check_network(runtime, {.seed = seed}, kOnDevice, {"old.conv"});
    INFO("network " << seed << ": " << verdict.message << '\n' << verdict.kernels);
    REQUIRE(verdict.outcome != conformance::Outcome::failed);
    on_device += verdict.outcome == conformance::Outcome::passed ? 1 : 0;
  }
  CHECK(on_device > 40);
}

}  // namespace
}  // namespace kernels::testing
