#include "samples.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <random>

#include "conformance/numbers.hpp"

namespace kernels::testing {
namespace {

struct Layer {
  const char* op;
  Shape filter;
  Attrs attrs;
};

std::vector<Layer> layers() {
  return {{"conv2d", {32, 16, 3, 3}, {{"paddings", 1}}},
          {"conv2d", {24, 16, 1, 1}, {}},
          {"conv2d", {16, 4, 3, 2}, {{"groups", 4}, {"strides", 2}, {"dilations", 2}}},
          {"conv2d_transpose", {16, 16, 4, 4}, {{"strides", 2}, {"paddings", 1}}},
          {"depthwise_conv2d_bias", {16, 1, 3, 3}, {{"paddings", 1}}},
          {"pool2d", {}, {{"kernel_size", 3}, {"strides", 2}, {"pooling_type", "max"}}},
          {"pool2d", {}, {{"kernel_size", 3}, {"adaptive", true}, {"pooling_type", "avg"}}},
          {"fractional_max_pool2d", {}, {{"output_size", 5}, {"random_u", 0.4}}},
          {"unfold", {}, {{"kernel_sizes", 3}}},
          {"strided_slice", {}, {{"axes", {3}}, {"starts", {-1}}, {"ends", {0}}, {"strides", {-2}}}}};
}

}  // namespace

bool soaking() { return std::getenv("KERNELS_SOAK") != nullptr; }

Tensor random_tensor(const Runtime& runtime, const Shape& shape, DType dtype, Layout layout, size_t seed) {
  std::vector<double> values(static_cast<size_t>(Tensor(nullptr, dtype, shape).size()));
  std::minstd_rand generator(values.size() + 7919 * seed);
  std::generate(values.begin(), values.end(),
                [&] { return static_cast<double>(generator() % 2001) / 1000 - 1; });
  return runtime.copy_to(conformance::Array(dtype, shape, values).tensor(), kHost, layout);
}

Tensor misaligned(const Tensor& tensor, size_t bytes) {
  const size_t size = static_cast<size_t>(tensor.size()) * size_of(tensor.dtype());
  const auto memory = std::make_shared<std::vector<char>>(bytes + size);
  std::copy_n(tensor.data<char>(), size, memory->data() + bytes);
  return {memory->data() + bytes, tensor.dtype(), tensor.shape(), tensor.strides(), kHost, 0, memory};
}

std::vector<double> numbers(const Runtime& runtime, const Tensor& tensor) {
  conformance::Array dense(tensor.dtype(), tensor.shape());
  runtime.copy(tensor, dense.tensor());
  return dense.numbers();
}

size_t digest(const std::vector<Tensor>& tensors) {
  size_t result = 0;
  for (const Tensor& tensor : tensors) {
    const std::string_view bytes(tensor.data<char>(),
                                 static_cast<size_t>(tensor.size()) * size_of(tensor.dtype()));
    result = result * 31 + std::hash<std::string_view>()(bytes);
  }
  return result;
}

std::vector<Tensor> gradient_inputs(const KernelsSchema& gradient, const std::vector<Tensor>& inputs,
                                    const std::vector<Tensor>& outputs, const Tensor& out_grad) {
  const std::map<std::string, Tensor> by_name = {
      {"x", inputs[0]}, {"input", inputs[0]}, {"filter", inputs.back()}, {"indices", inputs.back()},
      {"bias", {}},     {"out", outputs[0]},  {"mask", outputs.back()},  {"out_grad", out_grad}};
  std::vector<Tensor> picked;
  picked.reserve(gradient.num_inputs);
  for (const KernelsTensorSpec& spec : std::span(gradient.inputs, gradient.num_inputs)) {
    picked.push_back(by_name.at(spec.name));
  }
  return picked;
}

std::vector<Sample> samples(const Runtime& runtime, const std::string& backend, int64_t side,
                            DTypeSet dtypes) {
  std::vector<Sample> all;
  for (const DType dtype : dtypes.list()) {
    for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
      for (const auto& [op, filter, attrs] : layers()) {
        const std::string name =
            std::to_string(all.size()) + " " + op + " " + name_of(dtype) + " " + name_of(layout);
        std::vector<Tensor> inputs;
        inputs.push_back(random_tensor(runtime, {side / 12 + 1, 16, side, side}, dtype, layout));
        if (!filter.empty()) inputs.push_back(random_tensor(runtime, filter, dtype));
        const Kernel forward = runtime.find(op, backend);
        const Kernel gradient = runtime.find(forward.schema().gradient, backend);
        const std::vector<Tensor> outputs = forward(inputs, attrs, {.threads = 1});
        all.push_back({name, forward, inputs, attrs});
        all.push_back({name + " gradient", gradient,
                       gradient_inputs(gradient.schema(), inputs, outputs, outputs[0]), attrs});
      }
    }
  }
  return all;
}

Model sample_model(const Runtime& runtime, const CompileOptions& options) {
  const Graph graph(runtime);
  const auto random = [&](const Shape& shape) { return random_tensor(runtime, shape, DType::float32); };
  const Graph::Value x = graph.input(DType::float32, {kUnknown, 16, kUnknown, kUnknown});
  Graph::Value y = graph.call("conv2d", {x, random({32, 16, 1, 1})});
  y = graph.call("batch_norm", {y, random({32}), graph.call("exp", {random({32})})}, {{"is_test", true}});
  y = graph.call("depthwise_conv2d", {y * graph.call("sigmoid", {y}), random({32, 1, 3, 3})},
                 {{"paddings", 1}});
  y = y * graph.call("mean", {y}, {{"dims", {2, 3}}, {"keep_dim", true}});
  y = graph.call("conv2d", {y, random({16, 32, 1, 1})}) + x;
  return graph.compile({graph.call("concat", {y, x}, {{"axis", 1}})}, options);
}

}  // namespace kernels::testing
