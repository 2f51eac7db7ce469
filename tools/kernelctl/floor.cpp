#include "floor.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "peak/multiply_add.hpp"

namespace kernelctl {
namespace {

using kernels::Tensor;

struct Operand {
  const Tensor& tensor;
  KernelsRole role;
  bool is_output;
};

double size_of(const Tensor& tensor) { return static_cast<double>(tensor.size()); }

// Each weight meets each position of the smaller image, once for each image or filter that is computed.
double convolution_products(const std::vector<Operand>& operands, bool is_channels_last) {
  double weights = 0, positions = INFINITY, computed = 0;
  for (const auto& [tensor, role, is_output] : operands) {
    const bool is_image = role == KERNELS_ROLE_DATA || role == KERNELS_ROLE_RESULT;
    if (role == KERNELS_ROLE_FILTER) weights = size_of(tensor);
    if (is_image && tensor.size() > 0) {
      const int64_t channels = is_channels_last ? tensor.shape().back() : tensor.shape().at(1);
      positions = std::min(positions, size_of(tensor) / static_cast<double>(channels));
    }
    if (is_output && (is_image || role == KERNELS_ROLE_FILTER)) ++computed;
  }
  return std::isinf(positions) ? 0 : weights * positions * computed;
}

// Each element of the product has a term for each step of the inner axis, in each output that is computed.
double matrix_products(const std::vector<Operand>& operands, const kernels::Attrs& attrs) {
  const auto transposes = std::ranges::find(attrs, "transpose_x", &kernels::Attr::name);
  const kernels::Shape& x = operands.front().tensor.shape();
  const bool is_transposed = x.size() > 1 && transposes != attrs.end() && transposes->integer != 0;
  const auto product = std::ranges::find(operands, KERNELS_ROLE_RESULT, &Operand::role);
  if (product == operands.end()) return 0;
  return size_of(product->tensor) * static_cast<double>(x[x.size() - (is_transposed ? 2 : 1)]) *
         static_cast<double>(std::ranges::count(operands, true, &Operand::is_output));
}

double seconds_of(const std::function<void()>& run) {
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Work work_of(const KernelsSchema& schema, const Call& call, const std::vector<Tensor>& outputs) {
  std::vector<Operand> operands;
  double read = 0, written = 0;
  const auto bytes_of = [](const Tensor& tensor) {
    return size_of(tensor) * static_cast<double>(kernels::size_of(tensor.dtype()));
  };
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i]) continue;
    operands.push_back({call.inputs[i], schema.input_meanings[i].role, false});
    if ((schema.inputs[i].flags & KERNELS_TENSOR_SHAPE_ONLY) == 0) read += bytes_of(call.inputs[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    operands.push_back({outputs[i], schema.output_meanings[i].role, true});
    written += bytes_of(outputs[i]);
  }
  const std::string_view family = schema.family != nullptr ? schema.family : "";
  const double products = family == "convolution" ? convolution_products(operands, call.is_channels_last)
                          : family == "matmul"    ? matrix_products(operands, call.attrs)
                                                  : 0;
  return {2 * products, written + (family == "slice" ? std::min(read, written) : read)};
}

double peak_flops(kernels::DType dtype, int threads) {
  constexpr int kTries = 5;
  double most = 0;
  for (int i = 0; i < kTries; ++i) {
    double flops = 0;
    const double seconds = seconds_of([&] { flops = kernels::peak::multiply_add_widest(true); });
    most = std::max(most, flops / seconds);
  }
  return most * threads *
         (dtype == kernels::DType::bfloat16  ? 2
          : dtype == kernels::DType::float64 ? 0.5
                                             : 1);
}

double median_seconds(const std::function<void()>& run, double budget) {
  constexpr size_t kMostRuns = 100'000;
  const double first = seconds_of(run);
  if (first >= budget) return first;
  std::vector<double> times;
  double left = budget;
  while (left > 0 && times.size() < kMostRuns) {
    times.push_back(seconds_of(run));
    left -= times.back();
  }
  std::ranges::nth_element(times, times.begin() + std::ssize(times) / 2);
  return times[times.size() / 2];
}

double copy_seconds(const kernels::Runtime& runtime, DLDevice device, double bytes, double budget) {
  // Rows keep each extent within its limit.
  constexpr int64_t kMostColumns = 1 << 20;
  const auto elements = static_cast<int64_t>(std::ceil(bytes / 2 / sizeof(float)));
  const int64_t rows = elements / kMostColumns + 1;
  const Tensor from = filled(runtime, {nullptr, kernels::DType::float32, {rows, elements / rows}}, device);
  const Tensor to = runtime.empty(from.shape(), from.dtype(), device);
  return median_seconds(
      [&] {
        runtime.copy(from, to);
        runtime.synchronize(device);
      },
      budget);
}

}  // namespace kernelctl
