// The functions that elementwise programs may call, on one number.
#pragma once

#include <cmath>
#include <numbers>

#include "common/compiler.hpp"

namespace kernels::gpu::functions {

// x / y within two units in the last place, and 0 where y exceeds 2^126.
template <class Number>
GPU_INLINE Number quick_quotient(Number x, Number y) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Number) == sizeof(float)) return __fdividef(x, y);
#endif
  return x / y;
}

// A NaN fails both comparisons.
template <class Number>
GPU_INLINE Number maximum(Number x, Number y) {
  return y <= x || x != x ? x : y;  // NOLINT(misc-redundant-expression)
}
template <class Number>
GPU_INLINE Number minimum(Number x, Number y) {
  return y >= x || x != x ? x : y;  // NOLINT(misc-redundant-expression)
}

template <class Number>
GPU_INLINE Number relu(Number x) {
  return x < 0 ? 0 : x;
}
template <class Number>
GPU_INLINE Number relu6(Number x) {
  return x < 0 ? 0 : x > 6 ? 6 : x;
}
template <class Number>
GPU_INLINE Number leaky_relu(Number x, Number slope) {
  return x < 0 ? slope * x : x;
}
template <class Number>
GPU_INLINE Number sigmoid(Number x) {
  return quick_quotient<Number>(1, 1 + std::exp(-x));
}
template <class Number>
GPU_INLINE Number swish(Number x) {
  return x * sigmoid(x);
}
template <class Number>
GPU_INLINE Number hardswish(Number x) {
  return x * (relu6<Number>(x + 3) * static_cast<Number>(1.0 / 6));
}
template <class Number>
GPU_INLINE Number normal_distribution(Number x) {
  return std::erf(x * static_cast<Number>(std::numbers::sqrt2 / 2)) * Number{0.5} + Number{0.5};
}
template <class Number>
GPU_INLINE Number gelu(Number x) {
  return x * normal_distribution(x);
}
template <class Number>
GPU_INLINE Number swish_derivative(Number x) {
  return sigmoid(x) * ((1 - sigmoid(x)) * x + 1);
}
template <class Number>
GPU_INLINE Number hardswish_derivative(Number x) {
  return x >= 3 ? 1 : x > -3 ? x * static_cast<Number>(1.0 / 3) + Number{0.5} : 0;
}
template <class Number>
GPU_INLINE Number gelu_derivative(Number x) {
  constexpr auto kPeak = static_cast<Number>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return normal_distribution(x) + std::exp(x * x * Number{-0.5}) * kPeak * x;
}
template <class Number>
GPU_INLINE Number softplus(Number x) {
  return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x)));
}

// These have long code, of which a kernel should hold one copy and not one for each lane.
template <class Number>
GPU_COLD Number pow(Number x, Number y) {
  return std::pow(x, y);
}
template <class Number>
GPU_COLD Number sin(Number x) {
  return std::sin(x);
}
template <class Number>
GPU_COLD Number cos(Number x) {
  return std::cos(x);
}

}  // namespace kernels::gpu::functions

// Every function but `select`, with its result for the arguments x and y.
// clang-format off
#define GPU_FUNCTIONS(ROW) \
  ROW(add, x + y) \
  ROW(subtract, x - y) \
  ROW(multiply, x * y) \
  ROW(divide, x / y) \
  ROW(negate, -x) \
  ROW(abs, std::abs(x)) \
  ROW(maximum, functions::maximum(x, y)) \
  ROW(minimum, functions::minimum(x, y)) \
  ROW(leaky_relu, functions::leaky_relu(x, y)) \
  ROW(relu, functions::relu(x)) \
  ROW(relu6, functions::relu6(x)) \
  ROW(sigmoid, functions::sigmoid(x)) \
  ROW(swish, functions::swish(x)) \
  ROW(hardswish, functions::hardswish(x)) \
  ROW(gelu, functions::gelu(x)) \
  ROW(swish_derivative, functions::swish_derivative(x)) \
  ROW(hardswish_derivative, functions::hardswish_derivative(x)) \
  ROW(gelu_derivative, functions::gelu_derivative(x)) \
  ROW(softplus, functions::softplus(x)) \
  ROW(sin, functions::sin(x)) \
  ROW(cos, functions::cos(x)) \
  ROW(pow, functions::pow(x, y)) \
  ROW(tanh, std::tanh(x)) \
  ROW(exp, std::exp(x)) \
  ROW(expm1, std::expm1(x)) \
  ROW(log, std::log(x)) \
  ROW(sqrt, std::sqrt(x)) \
  ROW(erf, std::erf(x))
// clang-format on
