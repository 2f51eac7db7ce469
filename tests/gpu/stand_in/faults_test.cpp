// What the plugin does on machines and after failures that only the stand-in can produce.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "gpu/pipeline.hpp"
#include "gpu/stand_in/stand_in.hpp"

namespace kernels::gpu {
namespace {

using Catch::Matchers::ContainsSubstring;
using stand_in::machine;

// One dense layer with its own memory. The stand-in is healthy before and after.
struct DenseLayer {
  Runtime runtime = open_subject_with_cudnn().runtime;
  std::vector<Tensor> inputs;
  Values expected;
  Plan plan;

  explicit DenseLayer(const Options& options = {}) : plan(prepare(options)) { machine() = {}; }
  ~DenseLayer() { machine() = {}; }

  Plan prepare(const Options& options) {
    const Tensor x = numbers(runtime, {2, 16, 9, 9}, 1), filter = numbers(runtime, {16, 16, 3, 3}, 2);
    expected = read(runtime, runtime.op("conv2d", "reference")({x, filter})[0]);
    inputs = {runtime.copy_to(x, runtime.device("gpu"), Layout::NHWC),
              runtime.copy_to(filter, runtime.device("gpu"))};
    return runtime.op("conv2d").prepare(inputs, {}, options);
  }

  // Returns the engines that were tried.
  std::vector<int64_t> run() const {
    machine().executed_engines.clear();
    const std::vector<Tensor> outputs = plan.allocate_outputs();
    plan.run(inputs, outputs);
    CHECK(read(runtime, outputs[0]) == expected);
    return machine().executed_engines;
  }
};

}  // namespace

TEST_CASE("the stand-in defers work, so that a read on another stream comes too early") {
  const Runtime runtime = open_subject().runtime;
  const Pipeline pipeline(runtime, "gpu");
  const auto stream = independent_stream();
  const std::vector<Values> before = pipeline.compute(1);
  pipeline.load(2, stream.get());
  pipeline.run(stream.get());
  CHECK((pipeline.results(nullptr) == before));
  CHECK((pipeline.results(stream.get()) == Pipeline(runtime, "reference").compute(2)));
}

TEST_CASE("an engine that fails to execute gives way to the next, for good") {
  const DenseLayer layer;
  machine().failing_engines = 1;
  const std::vector<int64_t> tried = layer.run();
  REQUIRE(tried.size() == 2);
  CHECK(tried[0] != tried[1]);
  CHECK(layer.run() == std::vector{tried[1]});
}

TEST_CASE("when every engine fails, the direct kernel runs") {
  const DenseLayer layer({.constant_filter = GENERATE(false, true)});
  machine().failing_engines = 1000;
  CHECK(layer.run().size() > 1);
  CHECK(layer.run().empty());
}

TEST_CASE("when every fused engine fails, the sums are followed by an epilogue") {
  const DenseLayer layer;
  const Runtime& runtime = layer.runtime;
  const auto convolve = [&](const char* backend) {
    std::vector<Tensor> inputs{layer.inputs[0], layer.inputs[1], numbers(runtime, {16}, 3)};
    for (Tensor& input : inputs) input = runtime.copy_to(input, runtime.device(backend));
    return read(runtime,
                runtime.op("fused_conv2d_add_act", backend)(inputs, {{"activation", "identity"}})[0]);
  };
  machine().failing_engines = 1000;
  CHECK(convolve("gpu") == convolve("reference"));
  CHECK(!machine().executed_engines.empty());
}

TEST_CASE("a failure that is not the engine's is reported, and costs no engine") {
  const DenseLayer layer;
  const std::vector<int64_t> first = layer.run();
  const std::vector<Tensor> outputs = layer.plan.allocate_outputs();
  machine().failing_launches = 1000;
  CHECK_THROWS_WITH(layer.plan.run(layer.inputs, outputs), ContainsSubstring("launching a kernel"));
  machine().failing_launches = 0;
  CHECK(layer.run() == first);
}

TEST_CASE("a constant filter is reordered once, and any other in each run") {
  const bool constant = GENERATE(false, true);
  const DenseLayer layer({.constant_filter = constant});
  const std::vector<Tensor> outputs = layer.plan.allocate_outputs();
  layer.plan.run(layer.inputs, outputs);
  CHECK(machine().launches == (constant ? 0 : 1));
  CHECK(read(layer.runtime, outputs[0]) == layer.expected);
}

TEST_CASE("a stream of another device, or a device that is not there, is an error") {
  const Runtime runtime = open_subject().runtime;
  const Pipeline pipeline(runtime, "gpu", 1);
  REQUIRE(cudaSetDevice(0) == cudaSuccess);
  CHECK_THROWS_WITH(pipeline.run(independent_stream().get()), ContainsSubstring("invalid resource handle"));
  CHECK_THROWS_WITH(runtime.empty({4}, DType::float32, runtime.device("gpu", 2)),
                    ContainsSubstring("invalid device"));
}

TEST_CASE("dense convolutions pass the conformance set through cuDNN's descriptors") {
  check_suites(open_subject_with_cudnn(), {.ops = "conv2d*", .seed = 5, .cases = 6},
               [](conformance::Case& drawn) {
                 if (drawn.data_seed % 2 == 0) align(drawn);
               });
}

TEST_CASE("matrix products pass the conformance set through cuBLASLt's descriptors") {
  check_suites(open_subject(), {.ops = "matmul*", .kernels = "gpu.cublas", .cases = 60},
               [](conformance::Case& drawn) {
                 if (drawn.data_seed % 2 == 0) align(drawn);
               });
}

}  // namespace kernels::gpu
