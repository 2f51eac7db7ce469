// The matrices of F(m, r), by the Toom-Cook construction: results = A' ((G filter) * (B source)), where ' is
// the transpose. Each has a row for every plane, which stands for a point at which polynomials are evaluated.
#pragma once

#include "microkernels/winograd.hpp"

namespace kernels::cpu {

struct WinogradMatrix {
  static constexpr int kMost = planes_of(kTileSides.back(), kMostLineTaps);

  // Whether the next row differs from this one just in the sign of every other element, as the rows of the
  // points p and -p do. Such rows share their sums.
  constexpr bool is_mirrored(int row) const {
    if (row < 0 || row + 2 >= rows) return false;
    for (int j = 0; j < columns; ++j) {
      if (at[row + 1][j] != (j % 2 == 0 ? at[row][j] : -at[row][j])) return false;
    }
    return true;
  }

  int rows;
  int columns;
  std::array<std::array<double, kMost>, kMost> at{};
};

// The points other than infinity, for this many of them. A search among the multiples of 1/8 found these to
// give the least error.
constexpr std::array<double, WinogradMatrix::kMost> winograd_points(int count) {
  switch (count) {
    case 5:
      return {0, 0.625, -0.625, 1.5, -1.5};
    case 6:
      return {0, 0.5, -0.5, 1.125, -1.125, 2.625};
    case 7:
      return {0, 0.5, -0.5, 1, -1, 2, -2};
    case 8:
      return {0, 0.75, -0.75, 1.125, -1.125, 2.25, -2.25, 0.375};
    case 9:
      return {0, 0.375, -0.375, 0.875, -0.875, 1.25, -1.25, 2.125, -2.125};
    default:
      return {0, 1, -1, 0.5};
  }
}

struct WinogradMatrices {
  constexpr WinogradMatrices(int side, int taps)
      : source{planes_of(side, taps), planes_of(side, taps)},
        filter{source.rows, taps},
        target{source.rows, results_of(side, taps)} {
    const int finite = source.rows - 1;  // the last point is infinity
    const auto points = winograd_points(finite);
    for (int row = 0; row <= finite; ++row) {
      // The polynomial that is zero at all other finite points, and its value at this one.
      auto& coefficients = source.at[row];
      coefficients[0] = 1;
      double value = 1;
      for (int other = 0; other < finite; ++other) {
        if (other == row) continue;
        for (int j = finite; j >= 0; --j) {
          coefficients[j] = (j > 0 ? coefficients[j - 1] : 0) - points[other] * coefficients[j];
        }
        if (row < finite) value *= points[row] - points[other];
      }
      if (row == finite) break;
      double power = 1;
      for (int j = 0; j < WinogradMatrix::kMost; ++j, power *= points[row]) {
        target.at[row][j] = power;
        filter.at[row][j] = power / value;
      }
    }
    filter.at[finite][filter.columns - 1] = target.at[finite][target.columns - 1] = 1;
  }

  WinogradMatrix source;  // B
  WinogradMatrix filter;  // G
  WinogradMatrix target;  // A
};

}  // namespace kernels::cpu
