// The microkernels of elementwise programs. Each does one step for some rows of elements.
#pragma once

#include <cstddef>
#include <kernels/types.hpp>
#include <span>
#include <string_view>

#include "microkernels/clamp.hpp"

namespace kernels::cpu {

struct Extent {
  int64_t columns;
  int64_t rows;
};

// Rows of elements. Both distances count bytes. If `advance` is 0, each row is one vector that stands for all
// its columns; otherwise it is the size of a vector, and a row's elements are neighbours.
struct VectorRows {
  std::byte* data;
  int64_t pitch;
  int64_t advance;
};

// Applies a function to rows of the compute type. The result may be the memory of an argument.
using FunctionLoop = void (*)(const VectorRows* arguments, VectorRows result, Extent extent);

// Null if there is no function of this name.
FunctionLoop function_loop(std::string_view name, DType compute_type);

// A few functions in one loop. `form` has them in prefix notation, with the loop's arguments as the letters
// from a on.
struct Compound {
  static constexpr size_t kMostArguments = 6;

  std::string_view form;
  FunctionLoop loop;
};

// Each comes before the compounds that are parts of it.
std::span<const Compound> compounds(DType compute_type);

// result = clamp(first + second), the hottest programs in one loop. `second.data` may be null.
struct ClampedSum {
  VectorRows first, second, result;
  Clamp clamp;
};
using ClampedSumLoop = void (*)(const ClampedSum& rows, Extent extent);

// `second` and the result have `dtype`, and `first` has that or its compute type.
ClampedSumLoop clamped_sum_loop(DType first, DType dtype);

// Compensated running sums of the compute type. An element adds to totals[column * by_column + row * by_row].
struct ChannelTotals {
  std::byte* totals;
  int64_t carries;  // the distance from a total to what its additions have rounded away
  int64_t by_column;
  int64_t by_row;
};
// It adds in the compute type, so a row may have at most kMostElementwiseTile elements, and a column a few
// thousand.
using SumLoop = void (*)(VectorRows terms, const ChannelTotals& to, Extent extent);

SumLoop sum_loop(DType compute_type);
// It keeps the largest term in place of the sum, or a NaN, and has no carries.
SumLoop maximum_loop(DType compute_type);

}  // namespace kernels::cpu
