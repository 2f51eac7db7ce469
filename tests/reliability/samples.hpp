// Calls that between them reach every family of kernels.
#pragma once

#include <kernels/graph.hpp>

namespace kernels::testing {

// Whether KERNELS_SOAK asks for the long form of a test.
bool soaking();

// Seeded values in [-1, 1].
Tensor random_tensor(const Runtime& runtime, const Shape& shape, DType dtype, Layout layout = Layout::NCHW,
                     size_t seed = 0);
// A copy of a dense tensor that starts this many bytes past an aligned address, as in a mapped file.
Tensor misaligned(const Tensor& tensor, size_t bytes);
// In row-major order.
std::vector<double> numbers(const Runtime& runtime, const Tensor& tensor);
// A digest of the bytes of dense tensors.
size_t digest(const std::vector<Tensor>& tensors);

// The inputs of a gradient op, picked by name from what its forward op was given and gave.
std::vector<Tensor> gradient_inputs(const KernelsSchema& gradient, const std::vector<Tensor>& inputs,
                                    const std::vector<Tensor>& outputs, const Tensor& out_grad);

struct Sample {
  std::string name;
  Kernel kernel;
  std::vector<Tensor> inputs;
  Attrs attrs;

  Plan prepare(int threads = 0) const { return kernel.prepare(inputs, attrs, {.threads = threads}); }
  size_t call(int threads = 0) const { return digest(kernel(inputs, attrs, {.threads = threads})); }
};

// Each op and its gradient, on images of 16 x `side` x `side`. From a side of 40, kernels use several
// threads.
std::vector<Sample> samples(const Runtime& runtime, const std::string& backend, int64_t side,
                            DTypeSet dtypes = {DType::bfloat16, DType::float32, DType::float64});

// A small network with a norm, a gate, a concatenation and chains, for images of 16 channels of any size.
Model sample_model(const Runtime& runtime, const CompileOptions& options);

}  // namespace kernels::testing
