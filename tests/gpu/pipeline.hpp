// Small programs for the tests of streams and memory, whose results are the same on every backend.
#pragma once

#include <cuda_runtime_api.h>

#include <catch2/catch_test_macros.hpp>

#include "gpu/subject.hpp"

namespace kernels::gpu {

using Values = std::vector<float>;

// Small integers, so that every backend gives the same sums.
inline Tensor numbers(const Runtime& runtime, const Shape& shape, int seed) {
  const Tensor tensor = runtime.empty(shape, DType::float32);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.data<float>()[i] = static_cast<float>((i * i + seed * i) % 7 - 3);
  return tensor;
}

inline Values read(const Runtime& runtime, const Tensor& tensor, void* stream = nullptr) {
  const Tensor copy = runtime.copy_to(tensor, kHost, Layout::NCHW, stream);
  return {copy.data<float>(), copy.data<float>() + copy.size()};
}

// cuDNN, a two-stage reduction, pooling, a program, resampling and cuBLASLt, each reading the one before. It
// owns all its memory.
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
    const Tensor enlarged = add("nearest_interp", {add("relu6", {pooled}, {})[0]}, {{"scale", 2}})[0];
    const Tensor rows = add("max", {enlarged}, {{"dims", 2}})[0];
    results_ = {gradients[1], pooled, add("matmul", {rows, rows}, {{"transpose_y", true}})[0]};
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
    std::vector<Values> all;
    all.reserve(results_.size());
    for (const Tensor& result : results_) all.push_back(read(runtime_, result, stream));
    return all;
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
inline std::shared_ptr<CUstream_st> independent_stream() {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return {stream, cudaStreamDestroy};
}

}  // namespace kernels::gpu
