// 2-D windows of 3x3 at stride 1 or 2, which nearly every overlapping pooling has, as loops without tables.
//
// A step takes two rows of the result, and reduces each line of their windows along W once. A worker whose
// fast loop meets a rare value (NaN, or a square out of range) repeats its steps with a slower one, which
// gives the same bits wherever the first was right.
#pragma once

#include "platform/kernel.hpp"
#include "pooling/windows.hpp"

namespace kernels::cpu {

// One axis. Only its first window can lack its first tap, and only its last window its last.
struct Side {
  int64_t in;
  int64_t out;
  int64_t pad;  // before: 0 or 1
  bool lacks_last;
  int64_t first_divisor;
  int64_t last_divisor;

  int64_t divisor(int64_t window) const {
    return window == 0 ? first_divisor : window == out - 1 ? last_divisor : 3;
  }
};

enum class SquareRule { max, average, euclid, max_grad, average_grad, euclid_grad };

struct Square {
  SquareRule rule;
  DType dtype;
  Side down;
  Side across;
  int64_t stride;
  int64_t images;    // channels first, each plane is one
  int64_t channels;  // of a pixel
  int64_t steps;     // in an image
};

// Loops may touch this many elements before a row or beyond it.
inline constexpr int64_t kSquareSlack = 64;
inline constexpr int kMostSquareLines = 7;

// One worker's share of a run.
struct SquareWork {
  Square square;
  Range steps;  // counted through all images
  const void* x;
  const void* out;  // of the forward pass, for a gradient
  const void* out_grad;
  void* result;
  // Its scratch, all zeros at first. Each part has slack on both sides.
  const void* zeros;  // a row of x
  void* columns;      // a number for each window of a row
  void* above;        // a row of windows' gradients for the line that they share with the next row
  void* left;         // likewise for the column that two windows share, in two rows
  std::array<void*, kMostSquareLines> lines;  // for copies of rows at the ends of a tensor
  std::array<void*, 2> results;               // and of rows at the end of its part of the result
};

struct SquareLoop {
  // Null if there is none. It returns false if it met a value that it leaves to `fallback`.
  bool (*run)(const SquareWork&) = nullptr;
  int64_t width = 1;  // the channels or windows in a vector
  bool (*fallback)(const SquareWork&) = nullptr;
};

SquareLoop square_reducer(const Square& square);
// For gradients at stride 2.
SquareLoop square_spreader(const Square& square);

}  // namespace kernels::cpu
