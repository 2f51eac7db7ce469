// The indirect GEMM microkernel that every dense algorithm shares: a matrix product C = A B whose operands
// are found through tables of offsets. It keeps MR rows by NR columns of C in registers, and takes K in
// *steps* of KR values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <kernels/types.hpp>
#include <span>

#include "microkernels/clamp.hpp"
#include "tile/prefetch_queue.hpp"

namespace kernels::cpu {

// Two offsets, in elements.
struct Offsets {
  int64_t a;
  int64_t other;  // into B for a K step, or into C for a row
};

// For each row, and each column j of `vectors` whole vectors:
//
//   c[row.other + j] = start[j] + sum over steps of a[row.a + step.a] * b[step.other + j]
//
// Without `start` the sum is added to C. A lanewise product reads a vector of A in place of one element, and
// so is an independent product in each lane. A *paired* product has KR = 2: each element of A and B is two
// bfloat16 values in 32 bits, and each step adds the products of both.
struct Gemm {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  const std::byte* start;
  std::span<const Offsets> rows;
  std::span<const Offsets> steps;
  int64_t vectors;
  bool b_streams = false;             // what follows B in memory is needed next
  int64_t idle_lanes = 0;             // this many last columns get no sum, not even a NaN from zeros in B
  PrefetchQueue* prefetch = nullptr;  // it advances by one for each row, vector and step
  // Whether C holds bfloat16. That needs a paired product with a `start`, of at most kLongestGemmSum values.
  bool rounds = false;
  // If given, the finished sums are clamped. That needs a product of at most one round, which does not round.
  const Clamp* clamp = nullptr;
  // If given too, this is added first. It is laid out as C, and may be C if the product is one sum with a
  // `start`.
  const std::byte* residual = nullptr;
};

// A product sums at most this many values of A before it adds them to C.
inline constexpr int64_t kLongestGemmSum = 384;
// It adds this many values to C in the compute type. Longer products add up such rounds in a wider one.
inline constexpr int64_t kLongestGemmRound = 64 * kLongestGemmSum;

// The steps of each sum of a product. Sums end where the blocks of a sparse product do.
constexpr int64_t sum_length(int64_t steps, int64_t longest) {
  return steps <= longest ? steps : round_up(ceil_div(steps, ceil_div(steps, longest)), 64);
}

// NR, in vectors, for a vector unit with this many registers.
constexpr int nr_vectors_for(int registers) { return registers >= 32 ? 4 : 3; }

using GemmFunction = void (*)(const Gemm&);

// The vector unit, for float32 or float64. Everything above it is independent of the instruction set.
struct GemmConfig {
  DType dtype;
  int64_t element_bytes;
  int64_t lanes;
  int64_t nr_vectors;  // NR, in vectors
  GemmFunction multiply;
  GemmFunction multiply_lanewise;

  int64_t bytes(int64_t elements) const { return elements * element_bytes; }
  // The width of the next panel, when this many vectors of columns are left: NR, or NR - 1 to avoid a thin
  // tail.
  int64_t next_vectors(int64_t left) const {
    const int64_t tail = left % nr_vectors, narrower_tail = left % (nr_vectors - 1);
    const bool is_narrower = (tail != 0 && narrower_tail == 0) || (tail == 1 && narrower_tail > 1);
    return std::min(left, is_narrower ? nr_vectors - 1 : nr_vectors);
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
