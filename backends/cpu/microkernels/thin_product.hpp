// Matrix products C = A B in which A has so few rows that B is read where it lies, since packing it would
// cost as much as the product.
#pragma once

#include <cstddef>
#include <kernels/types.hpp>

namespace kernels::cpu {

// A and C have the compute type, and B has any float type. Distances count elements.
struct ThinProduct {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  int64_t m, n, k;
  int64_t a_pitch;  // between its rows, whose elements are neighbours
  int64_t b_pitch;
  int64_t c_by_row, c_by_column;
  bool adds;  // to C, in place of overwriting it
};

using ThinLoop = void (*)(const ThinProduct&);

// The columns of B lie in order, `b_pitch` apart, and each result is a dot product.
ThinLoop dot_products(DType dtype);
// The rows of B and C lie in order, and each row of C is a sum of scaled rows of B.
ThinLoop scaled_rows(DType dtype);

}  // namespace kernels::cpu
