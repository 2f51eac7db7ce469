// The activations, applied to all the values that a thread holds.
#pragma once

#include "common/traits.hpp"
#include "conv/post_steps.hpp"
#include "program/functions.hpp"

namespace kernels::gpu {

// Those that follow depthwise layers in the usual networks. A tile has the code of these alone.
constexpr bool is_usual(Activation activation) {
  return activation == Activation::identity || activation == Activation::relu ||
         activation == Activation::relu6 || activation == Activation::swish ||
         activation == Activation::hardswish;
}

// Larger windows and float64 leave a tile no registers for that.
constexpr bool tile_can_activate(size_t element_bytes, int64_t window) {
  return element_bytes < 8 && window <= 5;
}

template <bool only_usual = false, class Number, int count>
GPU_INLINE void activate(Pack<Number, count>& values, Activation activation, Number slope = 0) {
  const auto apply = [&](const auto& function) {
    GPU_UNROLL
    for (Number& value : values.lane) value = function(value);
  };
  if (activation == Activation::identity) return;
  if (activation == Activation::relu) return apply([](Number x) { return functions::relu(x); });
  if (activation == Activation::relu6) return apply([](Number x) { return functions::relu6(x); });
  if (activation == Activation::swish) return apply([](Number x) { return functions::swish(x); });
  if (activation == Activation::hardswish) return apply([](Number x) { return functions::hardswish(x); });
  if constexpr (!only_usual) {
    if (activation == Activation::sigmoid) return apply([](Number x) { return functions::sigmoid(x); });
    if (activation == Activation::tanh) return apply([](Number x) { return std::tanh(x); });
    if (activation == Activation::leaky_relu)
      return apply([&](Number x) { return functions::leaky_relu(x, slope); });
    apply([](Number x) { return functions::gelu(x); });
  }
}

}  // namespace kernels::gpu
