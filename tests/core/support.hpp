#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <kernels/kernels.hpp>
#include <numeric>

namespace kernels::testing {

using Catch::Matchers::ContainsSubstring;

// float32 values 1, 2, 3, ... in memory order.
inline Tensor counting(const Runtime& runtime, const Shape& shape, Layout layout = Layout::NCHW) {
  Tensor tensor = runtime.empty(shape, DType::float32, kHost, layout);
  std::iota(tensor.data<float>(), tensor.data<float>() + tensor.size(), 1.0F);
  return tensor;
}

// In row-major order.
inline std::vector<float> values(const Runtime& runtime, const Tensor& tensor) {
  const Tensor dense = runtime.copy_to(tensor, kHost);
  return {dense.data<float>(), dense.data<float>() + dense.size()};
}

}  // namespace kernels::testing
