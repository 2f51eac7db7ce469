// Streams, graphs, memory and cuDNN's execution. These run on a card, and on the stand-in for CUDA.
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstring>
#include <future>

#include "gpu/pipeline.hpp"

namespace kernels::gpu {

using Catch::Matchers::ContainsSubstring;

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

TEST_CASE("a fractional pooling that draws its own u is not captured", "[streams]") {
  const Runtime runtime = open_subject().runtime;
  const auto stream = independent_stream();
  const Tensor x = runtime.copy_to(numbers(runtime, {1, 2, 9, 9}, 1), runtime.device("gpu"));
  const Plan plan = runtime.op("fractional_max_pool2d").prepare({x}, {{"output_size", 5}});
  const std::vector<Tensor> outputs = plan.allocate_outputs();
  const Tensor workspace =
      runtime.empty({static_cast<int64_t>(plan.workspace_bytes())}, DType::uint8, x.device());
  runtime.synchronize(x.device());
  const auto run = [&] { plan.run({x}, outputs, {stream.get(), workspace.data(), plan.workspace_bytes()}); };
  CHECK_NOTHROW(run());

  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK_THROWS_WITH(run(), ContainsSubstring("draws its own u cannot be captured"));
  REQUIRE(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  runtime.synchronize(x.device(), stream.get());
}

TEST_CASE("cuDNN gets filters of either order, and tensors of any alignment") {
  const Runtime runtime = open_subject_with_cudnn().runtime;
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC),
               filter_order = GENERATE(Layout::NCHW, Layout::NHWC);
  const int64_t image_offset = GENERATE(0, 1), filter_offset = GENERATE(0, 1);
  const auto results = [&](const char* backend) {
    const auto place = [&](const Shape& shape, Layout order, int64_t offset) {
      const Tensor values = numbers(runtime, shape, 3);
      const Tensor placed = runtime.empty({values.size() + offset}, DType::float32, runtime.device(backend))
                                .view(shape, dense_strides(shape, order), offset);
      runtime.copy(values, placed);
      return placed;
    };
    const auto image = [&] { return place({2, 8, 6, 5}, layout, image_offset); };
    const auto filter = [&] { return place({8, 8, 3, 3}, filter_order, filter_offset); };
    std::vector<Values> all;
    const auto run = [&](const char* op, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& outputs, bool constant) {
      const Plan plan =
          runtime.op(op, backend).prepare(inputs, {{"paddings", 1}}, {.constant_filter = constant}, outputs);
      if (backend == std::string_view("gpu")) CHECK_THAT(plan.summary(), ContainsSubstring("gpu.cudnn"));
      plan.run(inputs, outputs);
      for (const Tensor& output : outputs) {
        if (output) all.push_back(read(runtime, output));
      }
    };
    for (const bool constant : {false, true}) {
      run("conv2d", {image(), filter()}, {image()}, constant);
      run("conv2d_grad", {image(), filter(), image()}, {image(), filter(), {}}, constant);
    }
    return all;
  };
  CHECK((results("gpu") == results("reference")));
}

TEST_CASE("cuDNN's gradients are right with unequal padding") {
  const Subject subject = open_subject_with_cudnn();
  const DType dtype = GENERATE(DType::bfloat16, DType::float32, DType::float64);
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const Attrs attrs{{"strides", 3}, {"paddings", GENERATE(Shape{1, 1, 1, 0}, Shape{0, 2, 0, 3})}};
  const Shape x{1, 5, 38, 8}, filter{127, 5, 3, 4};
  check_call(subject, "conv2d_grad", dtype, layout,
             {{x}, {filter}, {result_shape(subject, "conv2d", {x, filter}, attrs)}}, attrs);
}

TEST_CASE("a dense layer with a bias, a residual and ReLU is right in place and at any alignment") {
  const Runtime runtime = open_subject_with_cudnn().runtime;
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const std::string activation = GENERATE("identity", "relu");
  const bool has_residual = GENERATE(false, true);
  const int64_t bias_offset = GENERATE(0, 1);
  const auto results = [&](const std::string& backend) {
    const DLDevice device = runtime.device(backend);
    const auto place = [&](const Shape& shape) {
      return runtime.copy_to(numbers(runtime, shape, 3), device, layout);
    };
    const Tensor bias = runtime.copy_to(numbers(runtime, {17}, 1), device).view({16}, {}, bias_offset);
    const Tensor out = place({2, 16, 6, 5});
    const std::vector inputs{place({2, 8, 6, 5}), place({16, 8, 3, 3}), bias, has_residual ? out : Tensor()};
    const Plan plan = runtime.op("fused_conv2d_add_act", backend)
                          .prepare(inputs, {{"paddings", 1}, {"activation", activation}}, {}, {out});
    // Whether ReLU is fused depends on what the best engine does with a NaN.
    if (backend == "gpu" && activation == "identity")
      CHECK_THAT(plan.summary(), ContainsSubstring("; fused"));
    plan.run(inputs, {out});
    return read(runtime, out);
  };
  CHECK(results("gpu") == results("reference"));
}

TEST_CASE("a NaN passes through a fused ReLU") {
  const Runtime runtime = open_subject_with_cudnn().runtime;
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const bool allow_tf32 = GENERATE(false, true);
  const Tensor x = numbers(runtime, {2, 32, 8, 8}, 1);
  *x.data<float>() = NAN;
  const auto place = [&](const Tensor& tensor) {
    return runtime.copy_to(tensor, runtime.device("gpu"), layout);
  };
  const std::vector inputs{place(x), place(numbers(runtime, {32, 32, 1, 1}, 2)),
                           place(numbers(runtime, {32}, 3))};
  const Tensor out =
      runtime.op("fused_conv2d_add_act")(inputs, {{"activation", "relu"}}, {.allow_tf32 = allow_tf32})[0];
  CHECK(std::isnan(read(runtime, out)[0]));
}

TEST_CASE("the layers of multi-scale training all stay in the plan cache") {
  const Runtime runtime = open_subject_with_cudnn().runtime;
  // Twelve plans of cuDNN's exceed the host's bound, but not the devices'.
  const size_t usual = kernels_cache_info().limit_bytes;
  kernels_set_cache_limit(1 << 20);
  const auto count_new_plans = [&] {
    const uint64_t before = kernels_cache_info().misses;
    const Tensor filter = runtime.zeros({8, 8, 1, 1}, DType::float32, runtime.device("gpu"));
    for (int64_t side = 1; side <= 12; ++side)
      runtime.op("conv2d")({runtime.zeros({1, 8, side, side}, DType::float32, filter.device()), filter});
    return kernels_cache_info().misses - before;
  };
  CHECK(count_new_plans() >= 12);
  CHECK(count_new_plans() == 0);
  kernels_set_cache_limit(1 << 16);
  CHECK(kernels_cache_info().bytes <= 17 << 16);
  CHECK(count_new_plans() >= 12);
  kernels_set_cache_limit(usual);
}

// The stride makes the work small, and leaves most of the input unread.
TEST_CASE("cuDNN gets a batch of 2^31 elements in slices") {
  const Runtime runtime = open_subject_with_cudnn().runtime;
  const DLDevice device = runtime.device("gpu");
  constexpr int64_t kSide = 1 << 13, kStride = 1 << 12;
  const Tensor x = runtime.empty({4, 8, kSide, kSide}, DType::float32, device);
  const Tensor sampled = numbers(runtime, {4, 8, 2, 2}, 1), filter = numbers(runtime, {8, 8, 1, 1}, 2);
  runtime.op("strided_copy", "gpu")
      .run({runtime.copy_to(sampled, device)},
           {x.view(sampled.shape(), {x.strides()[0], x.strides()[1], kStride * kSide, kStride})});
  const std::vector<Tensor> inputs{x, runtime.copy_to(filter, device)};
  const Plan plan =
      runtime.op("conv2d").prepare(inputs, {{"strides", kStride}}, {.workspace_limit = 1 << 20});
  CHECK_THAT(plan.summary(), ContainsSubstring("2 slices"));
  const std::vector<Tensor> outputs = plan.allocate_outputs();
  plan.run(inputs, outputs);
  CHECK(read(runtime, outputs[0]) == read(runtime, runtime.op("conv2d", "reference")({sampled, filter})[0]));
}

namespace {

// The layers whose constant filter is copied by a kernel of ours, for cuDNN, and by the runtime.
struct ConstantLayer {
  Shape filter;
  int64_t groups;
  Layout layout;
};

ConstantLayer any_constant_layer() {
  return GENERATE(ConstantLayer{{4, 1, 3, 3}, 4, Layout::NHWC}, ConstantLayer{{4, 4, 3, 3}, 1, Layout::NHWC},
                  ConstantLayer{{4, 1, 3, 3}, 4, Layout::NCHW}, ConstantLayer{{4, 4, 3, 3}, 1, Layout::NCHW});
}

}  // namespace

TEST_CASE("a constant filter is copied after the stream that wrote it, and outlives the pending runs") {
  const Runtime runtime = open_subject().runtime;
  const DLDevice device = runtime.device("gpu");
  const auto stream = independent_stream();
  const ConstantLayer layer = any_constant_layer();
  const Attrs attrs{{"groups", layer.groups}};
  const Tensor x = numbers(runtime, {1, 4, 5, 5}, 1), filter = numbers(runtime, layer.filter, 2);
  const Tensor loaded = runtime.copy_to(filter, device);
  const std::vector<Tensor> inputs{runtime.copy_to(x, device, layer.layout),
                                   runtime.empty(filter.shape(), DType::float32, device)};
  const Tensor out = runtime.empty({1, 4, 3, 3}, DType::float32, device, layer.layout);
  runtime.synchronize(device);
  runtime.copy(loaded, inputs[1], stream.get());
  runtime.op("conv2d")
      .prepare(inputs, attrs, {.constant_filter = true}, {out})
      .run(inputs, {out}, {stream.get()});
  // The plan is gone. Whatever it has freed is now used again.
  runtime.zeros(filter.shape(), DType::float32, device);
  runtime.synchronize(device);
  CHECK(read(runtime, out, stream.get()) ==
        read(runtime, runtime.op("conv2d", "reference")({x, filter}, attrs)[0]));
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
