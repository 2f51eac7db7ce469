// What only a GPU can show. Without one, every case is skipped.
#include <cuda_runtime_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <future>

#include "gpu/subject.hpp"

namespace kernels::gpu {

Subject open_subject() {
  const Runtime runtime({.plugin_path = false});
  if (const Availability gpu = runtime.probe("gpu"); !gpu.available) SKIP(gpu.message);
  return {runtime, "gpu"};
}

namespace {

using Values = std::vector<float>;

// Small integers, so that every backend gives the same sums.
Tensor numbers(const Runtime& runtime, const Shape& shape, int seed) {
  const Tensor tensor = runtime.empty(shape, DType::float32);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.data<float>()[i] = static_cast<float>((i * i + seed * i) % 7 - 3);
  return tensor;
}

Values read(const Runtime& runtime, const Tensor& tensor, void* stream = nullptr) {
  const Tensor copy = runtime.copy_to(tensor, kHost, Layout::NCHW, stream);
  return {copy.data<float>(), copy.data<float>() + copy.size()};
}

// cuDNN, a two-stage reduction and pooling, each reading the one before. It owns all its memory.
class Pipeline {
 public:
  Pipeline(const Runtime& runtime, const std::string& backend, int32_t index = 0)
      : runtime_(runtime), backend_(backend), device_(runtime.device(backend, index)) {
    const Tensor filter = runtime.copy_to(numbers(runtime, {16, 16, 3, 3}, 1), device_);
    const Tensor depthwise = runtime.copy_to(numbers(runtime, {16, 1, 3, 3}, 2), device_);
    input_ = runtime.zeros({4, 16, 24, 24}, DType::float32, device_, Layout::NHWC);
    const Tensor convolved = add("conv2d", {input_, filter}, {{"paddings", 1}})[0];
    const auto gradients = add("depthwise_conv2d_grad", {input_, depthwise, convolved}, {{"paddings", 1}});
    const Tensor pooled =
        add("fractional_max_pool2d", {gradients[0]}, {{"output_size", 17}, {"random_u", 0.3}})[0];
    results_ = {gradients[1], pooled};
    runtime.synchronize(device_);
  }

  void load(int seed, void* stream) const {
    runtime_.copy(numbers(runtime_, input_.shape(), seed), input_, stream);
  }

  void run(void* stream) const {
    for (const Step& step : steps_) {
      step.plan.run(step.inputs, step.outputs, {stream, step.workspace.data(), step.plan.workspace_bytes()});
    }
  }

  std::vector<Values> results(void* stream) const {
    return {read(runtime_, results_[0], stream), read(runtime_, results_[1], stream)};
  }

  std::vector<Values> compute(int seed, void* stream = nullptr) const {
    load(seed, stream);
    run(stream);
    return results(stream);
  }

 private:
  struct Step {
    Plan plan;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    Tensor workspace;
  };

  std::vector<Tensor> add(const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs) {
    const Plan plan = runtime_.op(op, backend_).prepare(inputs, attrs);
    const Shape bytes{static_cast<int64_t>(plan.workspace_bytes()) + 1};
    steps_.push_back({plan, inputs, plan.allocate_outputs(), runtime_.empty(bytes, DType::uint8, device_)});
    return steps_.back().outputs;
  }

  Runtime runtime_;
  std::string backend_;
  DLDevice device_;
  Tensor input_;
  std::vector<Step> steps_;
  std::vector<Tensor> results_;
};

// It does not wait for the default stream, so work that strays there is not put in order by luck.
std::shared_ptr<CUstream_st> independent_stream() {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return {stream, cudaStreamDestroy};
}

}  // namespace

// Short enough to finish under compute-sanitizer.
TEST_CASE("a few cases of every op pass", "[brief]") {
  check_suites(open_subject(), {.seed = 3, .cases = 4}, [](conformance::Case& drawn) {
    if (drawn.data_seed % 2 == 0) align(drawn);
  });
}

TEST_CASE("two streams run at once", "[streams]") {
  const Runtime runtime = open_subject().runtime;
  const auto start = [&](int seed) {
    return std::async(std::launch::async,
                      [seed, stream = independent_stream(), pipeline = Pipeline(runtime, "gpu"),
                       expected = Pipeline(runtime, "reference").compute(seed)] {
                        int wrong = 0;
                        for (int round = 0; round < 50; ++round) {
                          pipeline.load(0, stream.get());
                          pipeline.run(stream.get());
                          wrong += pipeline.compute(seed, stream.get()) == expected ? 0 : 1;
                        }
                        return wrong;
                      });
  };
  auto first = start(3);
  auto second = start(4);
  CHECK(first.get() == 0);
  CHECK(second.get() == 0);
}

TEST_CASE("plans are captured in a graph, and replayed on new data", "[streams]") {
  const Runtime runtime = open_subject().runtime;
  const Pipeline pipeline(runtime, "gpu");
  const auto stream = independent_stream();
  pipeline.compute(0, stream.get());  // the first run loads code

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK_NOTHROW(pipeline.run(stream.get()));
  REQUIRE(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&replay, graph, 0) == cudaSuccess);
  for (const int seed : {3, 4}) {
    pipeline.load(seed, stream.get());
    REQUIRE(cudaGraphLaunch(replay, stream.get()) == cudaSuccess);
    CHECK((pipeline.results(stream.get()) == Pipeline(runtime, "reference").compute(seed)));
  }
  CHECK(cudaGraphExecDestroy(replay) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
}

TEST_CASE("running out of memory is reported as that, and harms nothing") {
  const Runtime runtime = open_subject().runtime;
  KernelsStatus status = KERNELS_OK;
  try {
    runtime.empty({int64_t{1} << 42}, DType::uint8, runtime.device("gpu"));
  } catch (const Error& error) {
    status = error.status();
  }
  CHECK(status == KERNELS_OUT_OF_MEMORY);
  CHECK((Pipeline(runtime, "gpu").compute(3) == Pipeline(runtime, "reference").compute(3)));
}

TEST_CASE("the caller's device stays current") {
  const Runtime runtime = open_subject().runtime;
  int count = 0;
  REQUIRE(cudaGetDeviceCount(&count) == cudaSuccess);
  if (count < 2) SKIP("needs two GPUs");
  REQUIRE(cudaSetDevice(0) == cudaSuccess);
  CHECK((Pipeline(runtime, "gpu", 1).compute(3) == Pipeline(runtime, "reference").compute(3)));
  int current = -1;
  REQUIRE(cudaGetDevice(&current) == cudaSuccess);
  CHECK(current == 0);
}

TEST_CASE("a forked child is told why it cannot use the GPU") {
  const Pipeline pipeline(open_subject().runtime, "gpu");
  const pid_t child = fork();
  if (child == 0) {
    try {
      pipeline.run(nullptr);
    } catch (const Error& error) {
      _exit(std::strstr(error.what(), "forked") != nullptr ? 0 : 1);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace kernels::gpu
