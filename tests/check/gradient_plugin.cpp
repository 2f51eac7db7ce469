// Ops whose gradients are right, or with WRONG_GRADIENTS in the environment, wrong in every layout. They
// compute in float32 whatever the dtype. The backend "all" has three dtypes, while "single" and "brain" have
// no wider one to fall back on.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <kernels/plugin.hpp>
#include <valarray>

namespace {

using namespace kernels;
using namespace kernels::plugin;

using Row = std::valarray<float>;
using Rows = std::vector<Row>;

float load(const void* data, DType dtype, int64_t i) {
  if (dtype == DType::float64) return static_cast<float>(static_cast<const double*>(data)[i]);
  if (dtype == DType::float32) return static_cast<const float*>(data)[i];
  return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[i]} << 16U);
}

void store(void* data, DType dtype, int64_t i, float value) {
  if (dtype == DType::float64) static_cast<double*>(data)[i] = value;
  if (dtype == DType::float32) static_cast<float*>(data)[i] = value;
  if (dtype == DType::bfloat16)
    static_cast<uint16_t*>(data)[i] = (std::bit_cast<uint32_t>(value) + 0x8000U) >> 16U;
}

// Applies a function to each row of tensors that all have one shape.
template <Rows (*function)(const Rows&)>
struct ByRows {
  explicit ByRows(const Problem&) {}
  void run(const Run& run) const {
    const Problem problem = run.problem();
    const int64_t length = shape_of(problem.input(0)).back();
    for (int64_t start = 0; start < element_count(problem.input(0)); start += length) {
      Rows inputs(problem.raw().num_inputs, Row(length));
      for (size_t k = 0; k < inputs.size(); ++k) {
        for (int64_t i = 0; i < length; ++i) inputs[k][i] = load(run.input(k), problem.dtype(), start + i);
      }
      const Rows outputs = function(inputs);
      for (size_t k = 0; k < outputs.size(); ++k) {
        for (int64_t i = 0; i < length && problem.has_output(k); ++i) {
          store(run.output(k), problem.dtype(), start + i, outputs[k][i]);
        }
      }
    }
  }
};

Row where(const std::valarray<bool>& holds, const Row& values) {
  Row kept(values.size());
  kept[holds] = values[holds];
  return kept;
}

size_t rank_at(const Row& row, size_t rank) {
  std::vector<size_t> order(row.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::stable_sort(order, {}, [&](size_t i) { return row[i]; });
  return order[rank];
}

Rows relu(const Rows& in) { return {where(in[0] > 0.0F, in[0])}; }
Rows relu_grad(const Rows& in) { return {where(in[0] > 0.0F, in[1])}; }
Rows seven_times(const Rows& in) { return {7.0F * in[1]}; }
Rows passes_through(const Rows& in) { return {in[1]}; }

Rows logarithm(const Rows& in) { return {std::log(in[0])}; }
Rows logarithm_grad(const Rows& in) { return {in[1] / in[0]}; }

Rows softmax(const Rows& in) {
  const Row powers = std::exp(in[0]);
  return {powers / powers.sum()};
}
Rows softmax_grad(const Rows& in) { return {in[0] * (in[1] - Row(in[0] * in[1]).sum())}; }
Rows diagonal_only(const Rows& in) { return {in[0] * (1.0F - in[0]) * in[1]}; }

// Each row is filled with its median, which has a kink close by on either side, or with its maximum.
template <bool kMedian>
size_t chosen(const Row& row) {
  return rank_at(row, kMedian ? row.size() / 2 : row.size() - 1);
}
template <bool kMedian>
Rows fill_with(const Rows& in) {
  return {Row(in[0][chosen<kMedian>(in[0])], in[0].size())};
}
template <bool kMedian>
Rows fill_with_grad(const Rows& in) {
  Row gradient(in[0].size());
  gradient[chosen<kMedian>(in[0])] = in[1].sum();
  return {gradient};
}

Rows product(const Rows& in) { return {in[0] * in[1]}; }
Rows product_grad(const Rows& in) { return {in[1] * in[2], in[0] * in[2]}; }
Rows second_is_off(const Rows& in) { return {in[1] * in[2], 1.05F * in[0] * in[2]}; }

template <size_t kOutputs>
void infer(const Problem& problem, KernelsShape* outputs) {
  for (size_t k = 1; k < problem.raw().num_inputs; ++k) {
    if (!std::ranges::equal(shape_of(problem.input(k)), shape_of(problem.input(0)))) {
      throw Error(KERNELS_INVALID_ARGUMENT, "the shapes differ");
    }
  }
  for (KernelsShape& output : std::span(outputs, kOutputs)) {
    output.rank = problem.input(0).ndim;
    std::ranges::copy(shape_of(problem.input(0)), output.extents);
  }
}

constexpr std::array kX{tensor_spec("x", "")};
constexpr std::array kOut{tensor_spec("out", "")};
constexpr std::array kXGrad{tensor_spec("x_grad", "")};
constexpr std::array kFromX{kX[0], tensor_spec("out_grad", "")};
constexpr std::array kFromOut{kOut[0], kFromX[1]};
constexpr std::array kUnmatched{kX[0], tensor_spec("dy", "")};
constexpr std::array kFactors{tensor_spec("a", ""), tensor_spec("b", "")};
constexpr std::array kFromFactors{kFactors[0], kFactors[1], kFromX[1]};
constexpr std::array kFactorGrads{tensor_spec("a_grad", ""), tensor_spec("b_grad", "")};

constexpr std::array kSchemas{
    schema("relu", "", kX, kOut, {}, "relu_grad"),
    schema("relu_grad", "", kFromX, kXGrad),
    schema("log", "", kX, kOut, {}, "log_grad"),
    schema("log_grad", "", kFromX, kXGrad),
    schema("softmax", "", kX, kOut, {}, "softmax_grad"),
    schema("softmax_grad", "", kFromOut, kXGrad),
    schema("maximum", "", kX, kOut, {}, "maximum_grad"),
    schema("maximum_grad", "", kFromX, kXGrad),
    schema("median", "", kX, kOut, {}, "median_grad"),
    schema("median_grad", "", kFromX, kXGrad),
    schema("product", "", kFactors, kOut, {}, "product_grad"),
    schema("product_grad", "", kFromFactors, kFactorGrads),
    schema("odd", "", kX, kOut, {}, "odd_backward"),
    schema("odd_backward", "", kUnmatched, kXGrad),
};

template <Rows (*function)(const Rows&)>
void add(std::vector<KernelsKernel>& kernels, const char* op) {
  const auto on = [&](const char* backend, DTypeSet dtypes) {
    kernels.push_back(kernel<ByRows<function>>("by_rows", op, backend, Layout::ALL_LAYOUT, dtypes));
  };
  on("all", {DType::bfloat16, DType::float32, DType::float64});
  on("single", {DType::float32});
  on("brain", {DType::bfloat16});
}

std::vector<KernelsKernel> make_kernels() {
  const bool wrong = std::getenv("WRONG_GRADIENTS") != nullptr;
  std::vector<KernelsKernel> all;
  add<relu>(all, "relu");
  (wrong ? add<passes_through> : add<relu_grad>)(all, "relu_grad");
  add<logarithm>(all, "log");
  (wrong ? add<seven_times> : add<logarithm_grad>)(all, "log_grad");
  add<softmax>(all, "softmax");
  (wrong ? add<diagonal_only> : add<softmax_grad>)(all, "softmax_grad");
  add<fill_with<false>>(all, "maximum");
  (wrong ? add<fill_with_grad<true>> : add<fill_with_grad<false>>)(all, "maximum_grad");
  add<fill_with<true>>(all, "median");
  add<fill_with_grad<true>>(all, "median_grad");
  add<product>(all, "product");
  (wrong ? add<second_is_off> : add<product_grad>)(all, "product_grad");
  add<relu>(all, "odd");
  add<seven_times>(all, "odd_backward");
  return all;
}

std::vector<KernelsOp> make_ops() {
  std::vector<KernelsOp> ops;
  ops.reserve(std::size(kSchemas));
  for (const KernelsSchema& each : kSchemas)
    ops.push_back(each.num_outputs == 1 ? op<infer<1>>(each) : op<infer<2>>(each));
  return ops;
}

}  // namespace

const KernelsPlugin* kernels_plugin() {
  static const std::vector<KernelsKernel> kernels = make_kernels();
  static const std::vector<KernelsOp> ops = make_ops();
  static constexpr std::array kBackends{backend("all"), backend("single"), backend("brain")};
  static const KernelsPlugin plugin = table("gradients", "1", kernels, kBackends, ops);
  return &plugin;
}
