// The indirect GEMM microkernel that every dense algorithm shares: a matrix product whose operands are found
// through tables of offsets. It keeps MR rows by NR columns of sums in registers, and K is the number of
// steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <kernels/types.hpp>
#include <span>

#include "tile/prefetch_queue.hpp"

namespace kernels::cpu {

// Two offsets, in elements: one into the left operand, and one into the right operand or the result.
struct Offsets {
  int64_t left;
  int64_t other;
};

// For each row, and each column j of `vectors` whole vectors:
//
//   out[row.other + j] = start[j] + sum over steps of left[row.left + step.left] * right[step.other + j]
//
// Without `start` the sum is added to `out`. A lanewise product reads a vector of `left` in place of one
// element, and so is an independent product in each lane. In a paired gemm, each element of `left` and
// `right` is two bfloat16 values in 32 bits, and each step adds the products of both.
struct Gemm {
  const std::byte* left;
  const std::byte* right;
  std::byte* out;
  const std::byte* start;
  std::span<const Offsets> rows;
  std::span<const Offsets> steps;
  int64_t vectors;
  bool right_streams = false;         // what follows `right` in memory is needed next
  int64_t idle_lanes = 0;             // so many last columns get no sum, not even a NaN from zeros in `right`
  PrefetchQueue* prefetch = nullptr;  // advances by one for each row, vector and step
  // `out` holds bfloat16. Only for a paired product with a `start`, of at most kLongestGemmSum values.
  bool rounds = false;
};

// A product sums at most so many source values before it adds them to `out`.
inline constexpr int64_t kLongestGemmSum = 384;

using GemmFunction = void (*)(const Gemm&);

// The vector unit, for float32 or float64. Everything above it is independent of the instruction set.
struct GemmConfig {
  DType dtype;
  int64_t element_bytes;
  int64_t lanes;
  int64_t most_vectors;  // NR, in vectors
  GemmFunction multiply;
  GemmFunction multiply_lanewise;

  int64_t bytes(int64_t elements) const { return elements * element_bytes; }
  // How many of so many vectors a Gemm takes: one less than the most, where that spares a narrow last one.
  int64_t next_vectors(int64_t left) const {
    return std::min(
        left, left % most_vectors != 0 && left % (most_vectors - 1) == 0 ? most_vectors - 1 : most_vectors);
  }
};

// 16-bit tensors are computed in float32. `paired` needs has_paired_gemm().
GemmConfig gemm_config(DType dtype, bool paired = false);

// True with AVX-512's bfloat16 dot product. The x86 baseline emulates it, so that its users are tested on
// every CPU.
bool has_paired_gemm();

// A Gemm's `start` for a plain sum.
alignas(64) inline constexpr std::array<std::byte, 256> kZeros{};

}  // namespace kernels::cpu
