// The elementwise kernels, and `cast`.
#include <cmath>

#include "adapters/paddle/request.hpp"

namespace kernels::paddle {
namespace {

// Where Paddle's formula gives another answer than our op at a kink or for a NaN, it runs as a program. Its
// operands are the inputs, and then these attributes.
void run_formula(Request& request, const char* program, std::initializer_list<const char*> attrs = {}) {
  const View& x = request.inputs[0];
  std::array<double, 2> wide{};
  std::array<float, 2> narrow{};
  auto* operand = std::ranges::find_if_not(request.inputs, &View::operator bool);
  for (size_t i = 0; i < attrs.size(); ++i) {
    narrow[i] = static_cast<float>(wide[i] = request[attrs.begin()[i]].real);
    *operand++ =
        x.dtype == DType::float64 ? View{&wide[i], kHost, x.dtype} : View{&narrow[i], kHost, DType::float32};
  }
  require(x.shape == request.shape_of(0), "Paddle's output has another shape");
  const View& out = request.allocate(0, x.dtype, x.shape);
  request.run("elementwise", adapters::Views(request.inputs), {out}, std::array{attr("program", program)});
}

// Paddle's relu turns NaN into 0, and its masks multiply, so that they keep a NaN of out_grad.
void relu(Request& request) { run_formula(request, "select(x0, x0, 0)"); }
void relu_grad(Request& request) { run_formula(request, "x1 * select(x0, 1, 0)"); }
void relu6_grad(Request& request) { run_formula(request, "x1 * select(minimum(x0, 6 - x0), 1, 0)"); }
void hardsigmoid_grad(Request& request) {
  run_formula(request, "x1 * select(minimum(x0, 1 - x0), x2, 0)", {"slope"});
}
// At their kinks these two pass the gradient on.
void leaky_relu_grad(Request& request) { run_formula(request, "x1 * select(-x0, x2, 1)", {"alpha"}); }
void clip_grad(Request& request) {
  run_formula(request, "select(maximum(x2 - x0, x0 - x3), 0, x1)", {"min", "max"});
}

void binary_grad(Request& request) {
  const auto missing = static_cast<int64_t>(request.inputs[0].rank() - request.inputs[1].rank());
  require(request["axis"].integer == -1 || request["axis"].integer == std::abs(missing),
          "operands that are not aligned at their last axes");
  request.unset("axis");
  request.run();
}

// Paddle may hand out_grad's memory on to x_grad. That then needs no copy, unless x was broadcast.
void additive_grad(Request& request) {
  View& given = request.inputs[2];
  const bool is_shared = request.wants(0) && request.argument(4).data == given.data;
  std::vector<std::byte> memory;
  if (is_shared && request.shape_of(0) != given.shape) {
    memory.resize(given.shape.product() * size_of(given.dtype));
    const View copy{memory.data(), kHost, given.dtype, given.shape, dense_strides(given.shape)};
    request.run("strided_copy", {given}, {copy});
    given = copy;
  } else if (is_shared) {
    request.allocate(0, given.dtype, given.shape);
    request.drop(0);
    if (!request.wants(1)) return;
  }
  binary_grad(request);
}

void cast(Request& request) {
  // C++ leaves the conversions of large floats to integers undefined, and programs get what the CPU does.
  require(request.argument(1).element < Element::int32, "a result that is not a float");
  require(request.argument(2).data != request.inputs[0].data, "a cast in place");
  request.run();
}

constexpr std::array kAlpha{"alpha"}, kApproximate{"approximate"}, kDType{"out_dtype"}, kFactor{"factor"},
    kThreshold{"threshold"};
constexpr std::array kBounds{"min", "max"}, kLine{"slope", "offset"}, kPrelu{"data_format", "mode"},
    kSoftplus{"beta", "threshold"};
constexpr std::array kScale{"scale", "bias", "bias_after_scale"};

constexpr Kernel kElementwiseKernels[] = {
    {"abs", "TO", {}, as_it_comes, kLeastVectorized},
    {"abs_grad", "TTO", {}, as_it_comes, kLeastScalar},
    {"add", "TTO", {}, as_it_comes, kLeastScalar},
    {"add_grad", "TTTIOO", kAxis, additive_grad, kLeastScalar},
    {"cast", "TDO", kDType, cast, kLeastVectorized},
    {"clip", "TFFO", kBounds, as_it_comes, kLeastScalar},
    {"clip_grad", "TTFFO", kBounds, clip_grad, kLeastScalar},
    {"cos", "TO", {}, as_it_comes, kLeastScalar},
    {"cos_grad", "TTO", {}, as_it_comes, kLeastScalar},
    {"divide", "TTO", {}, as_it_comes, kLeastScalar},
    {"divide_grad", "TTTTIOO", kAxis, binary_grad, kLeastScalar},
    {"elu", "TFO", kAlpha, as_it_comes, kLeastScalar},
    {"elu_grad", "TTTFO", kAlpha, as_it_comes, kLeastScalar},
    {"erf", "TO", {}, as_it_comes, kLeastScalar},
    {"erf_grad", "TTO", {}, as_it_comes, kLeastScalar},
    {"exp", "TO", {}, as_it_comes, kLeastScalar},
    {"exp_grad", "TTO", {}, as_it_comes, kLeastVectorized},
    {"gelu", "TBO", kApproximate, as_it_comes, kLeastScalar},
    {"gelu_grad", "TTBO", kApproximate, as_it_comes, kLeastScalar},
    {"hardsigmoid", "TFFO", kLine, as_it_comes, kLeastVectorized},
    {"hardsigmoid_grad", "TTFFO", kLine, hardsigmoid_grad, kLeastScalar},
    {"hardswish", "TO", {}, as_it_comes, kLeastVectorized},
    {"hardswish_grad", "TTO", {}, as_it_comes, kLeastScalar},
    {"leaky_relu", "TFO", kAlpha, as_it_comes, kLeastVectorized},
    {"leaky_relu_grad", "TTFO", kAlpha, leaky_relu_grad, kLeastScalar},
    {"log", "TO", {}, as_it_comes, kLeastScalar},
    {"log_grad", "TTO", {}, as_it_comes, kLeastVectorized},
    {"maximum", "TTO", {}, as_it_comes, kLeastScalar},
    {"maximum_grad", "TTTOO", {}, as_it_comes, kLeastScalar},
    {"minimum", "TTO", {}, as_it_comes, kLeastScalar},
    {"minimum_grad", "TTTOO", {}, as_it_comes, kLeastScalar},
    {"mish", "TFO", kThreshold, as_it_comes, kLeastScalar},
    {"mish_grad", "TTFO", kThreshold, as_it_comes, kLeastScalar},
    {"multiply", "TTO", {}, as_it_comes, kLeastScalar},
    {"multiply_grad", "TTTIOO", kAxis, binary_grad, kLeastScalar},
    {"pow", "TFO", kFactor, as_it_comes, kLeastScalar},
    {"pow_grad", "TTFO", kFactor, as_it_comes, kLeastScalar},
    {"prelu", "TTSSO", kPrelu, as_it_comes, kLeastScalar},
    {"prelu_grad", "TTTSSOO", kPrelu, as_it_comes, kLeastScalar},
    {"relu", "TO", {}, relu, kLeastVectorized},
    {"relu_grad", "TTO", {}, relu_grad, kLeastScalar},
    {"relu6", "TO", {}, as_it_comes, kLeastVectorized},
    {"relu6_grad", "TTO", {}, relu6_grad, kLeastScalar},
    {"rsqrt", "TO", {}, as_it_comes, kLeastVectorized},
    {"rsqrt_grad", "TTO", {}, as_it_comes, kLeastVectorized},
    {"scale", "TFFBO", kScale, as_it_comes, kLeastVectorized},
    {"sigmoid", "TO", {}, as_it_comes, kLeastScalar},
    {"sigmoid_grad", "TTO", {}, as_it_comes, kLeastVectorized},
    {"silu", "TO", {}, as_it_comes, kLeastScalar},
    {"silu_grad", "TTTO", {}, as_it_comes, kLeastScalar},
    {"sin", "TO", {}, as_it_comes, kLeastScalar},
    {"sin_grad", "TTO", {}, as_it_comes, kLeastScalar},
    {"softplus", "TFFO", kSoftplus, as_it_comes, kLeastScalar},
    {"softplus_grad", "TTFFO", kSoftplus, as_it_comes, kLeastScalar},
    {"sqrt", "TO", {}, as_it_comes, kLeastVectorized},
    {"sqrt_grad", "TTO", {}, as_it_comes, kLeastVectorized},
    {"subtract", "TTO", {}, as_it_comes, kLeastScalar},
    {"subtract_grad", "TTTIOO", kAxis, additive_grad, kLeastScalar},
    {"swish", "TO", {}, as_it_comes, kLeastScalar},
    {"swish_grad", "TTO", {}, as_it_comes, kLeastScalar},
    {"tanh", "TO", {}, as_it_comes, kLeastScalar},
    {"tanh_grad", "TTO", {}, as_it_comes, kLeastVectorized},
};

}  // namespace

std::span<const Kernel> elementwise_kernels() { return kElementwiseKernels; }

}  // namespace kernels::paddle
