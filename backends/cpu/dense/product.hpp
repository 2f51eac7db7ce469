// The microkernel that every dense algorithm shares: a matrix product whose operands are tables of offsets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <kernels/types.hpp>
#include <span>

namespace kernels::cpu::dense {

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
// element, and so is an independent product in each lane.
struct Product {
  const std::byte* left;
  const std::byte* right;
  std::byte* out;
  const std::byte* start;
  std::span<const Offsets> rows;
  std::span<const Offsets> steps;
  int64_t vectors;
  bool right_streams = false;  // what follows `right` in memory is needed next
};

// The vector unit, for float32 or float64. Everything above it is independent of the instruction set.
struct Arithmetic {
  DType dtype;
  int64_t element_bytes;
  int64_t lanes;
  int64_t most_vectors;  // of a Product
  void (*multiply)(const Product&);
  void (*multiply_lanewise)(const Product&);

  int64_t bytes(int64_t elements) const { return elements * element_bytes; }
  // How many of so many vectors a Product takes: one less than the most, where that spares a narrow last one.
  int64_t next_vectors(int64_t left) const {
    return std::min(
        left, left % most_vectors != 0 && left % (most_vectors - 1) == 0 ? most_vectors - 1 : most_vectors);
  }
};

// 16-bit tensors are computed in float32.
Arithmetic arithmetic_for(DType dtype);

// A Product's `start` for a plain sum.
alignas(64) inline constexpr std::array<std::byte, 256> kZeros{};

}  // namespace kernels::cpu::dense
