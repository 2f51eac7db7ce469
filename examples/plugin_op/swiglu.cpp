// A plugin in C++ that defines a new op and its gradient. swiglu splits the last axis into halves a and b,
// and gives a * sigmoid(beta * a) * b.
#include <algorithm>
#include <cmath>
#include <kernels/plugin.hpp>

namespace {

using namespace kernels;
using namespace kernels::plugin;

// Schemas: what callers see.

constexpr std::array kAttrs{attr_spec("beta", KERNELS_ATTR_FLOAT, "1", "The steepness of the gate.")};
constexpr std::array kInputs{tensor_spec("x", "Its last axis holds the gates, then the values.")};
constexpr std::array kOutputs{tensor_spec("out", "Its last axis is half as long as that of x.")};
constexpr std::array kGradInputs{kInputs[0], tensor_spec("out_grad", "The gradient of out.")};
constexpr std::array kGradOutputs{tensor_spec("x_grad", "The gradient of x.")};

constexpr KernelsSchema kSwiglu =
    schema("swiglu", "A gated linear unit with a swish gate.", kInputs, kOutputs, kAttrs, "swiglu_grad");
constexpr KernelsSchema kSwigluGrad =
    schema("swiglu_grad", "The gradient of swiglu.", kGradInputs, kGradOutputs, kAttrs);

// Shapes. A call that these accept is one that the kernels need not check.

void infer(const Problem& problem, KernelsShape* outputs) {
  const auto shape = shape_of(problem.input(0));
  if (shape.empty() || shape.back() % 2 != 0) {
    throw Error(KERNELS_INVALID_ARGUMENT, "the last axis of x must have an even extent");
  }
  outputs[0].rank = problem.input(0).ndim;
  std::copy(shape.begin(), shape.end(), outputs[0].extents);
  outputs[0].extents[shape.size() - 1] /= 2;
}

void infer_grad(const Problem& problem, KernelsShape* outputs) {
  infer(problem, outputs);
  const auto given = shape_of(problem.input(1));
  if (!std::equal(given.begin(), given.end(), outputs[0].extents, outputs[0].extents + outputs[0].rank)) {
    throw Error(KERNELS_INVALID_ARGUMENT, "out_grad must have the shape of out");
  }
  outputs[0].extents[outputs[0].rank - 1] *= 2;
}

// Kernels. The constructor runs once per plan.

template <class T>
struct Swiglu {
  T beta;
  int64_t half;
  int64_t count;

  explicit Swiglu(const Problem& problem)
      : beta(static_cast<T>(problem.real("beta"))),
        half(shape_of(problem.input(0)).back() / 2),
        count(element_count(problem.input(0)) / 2) {}

  T gate(T a) const { return 1 / (1 + std::exp(-beta * a)); }
  // Where x holds the a of out[i]. Its b is `half` further on.
  int64_t source(int64_t i) const { return i + i / half * half; }

  void run(const Run& run) const {
    const T* x = run.input<T>(0);
    T* out = run.output<T>(0);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t a = source(i);
      out[i] = x[a] * gate(x[a]) * x[a + half];
    }
  }
};

template <class T>
struct SwigluGrad {
  Swiglu<T> forward;

  explicit SwigluGrad(const Problem& problem) : forward(problem) {}

  void run(const Run& run) const {
    const T* x = run.input<T>(0);
    const T* out_grad = run.input<T>(1);
    T* x_grad = run.output<T>(0);
    for (int64_t i = 0; i < forward.count; ++i) {
      const int64_t a = forward.source(i);
      const int64_t b = a + forward.half;
      const T gate = forward.gate(x[a]);
      x_grad[a] = out_grad[i] * x[b] * gate * (1 + forward.beta * x[a] * (1 - gate));
      x_grad[b] = out_grad[i] * x[a] * gate;
    }
  }
};

constexpr Layout kAny = Layout::ALL_LAYOUT;
constexpr std::array kKernels{
    kernel<Swiglu<float>>("example.swiglu", "swiglu", "cpu", kAny, {DType::float32}),
    kernel<Swiglu<double>>("example.swiglu", "swiglu", "cpu", kAny, {DType::float64}),
    kernel<SwigluGrad<float>>("example.swiglu", "swiglu_grad", "cpu", kAny, {DType::float32}),
    kernel<SwigluGrad<double>>("example.swiglu", "swiglu_grad", "cpu", kAny, {DType::float64}),
};
constexpr std::array kOps{op<infer>(kSwiglu), op<infer_grad>(kSwigluGrad)};
constexpr KernelsPlugin kPlugin = table("swiglu", "1.0", kKernels, {}, kOps);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }
