// The microkernels of normalisation. They sum, or map, a tile whose columns each have entries in some tables.
#pragma once

#include <kernels/types.hpp>

namespace kernels::cpu {

// Distances count elements.
struct NormOperand {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};

// In a tile of *lines*, a column is one element of each row, and a vector holds several. In a tile of
// *planes*, it is `length` neighbouring elements of each row.
struct NormTile {
  NormOperand x, y_grad, out;
  int64_t rows;
  int64_t columns;
  int64_t length;
  int64_t ahead;  // how far ahead the inputs are prefetched
  int64_t out_ahead;
  bool bypasses_cache;  // whole cache lines of the output are written without being read first
  float scale = 1;      // a forward pass sums x times this
};

// Running sums of the compute type stay accurate for this many rows of lines, or elements of a column of
// planes.
inline constexpr int64_t kMostSummedRows = 256;
inline constexpr int64_t kMostSummedElements = 4096;
// Every table has room for a multiple of this many columns.
inline constexpr int64_t kNormColumnGranule = 32;

// With d = x - shift, a forward pass sums d and d * d, and a gradient y_grad and y_grad * d.
template <class Real>
struct TileSums {
  Real* shift;
  Real* first;
  Real* second;
};

// The same over several tiles. In a forward pass `first` is the mean less the origin, and `second` sums the
// squared deviations from the mean.
struct NormTotals {
  double* origin;
  double* first;
  double* second;
};

// A forward pass gives (x - centre) * gain + offset. A gradient gives
// y_grad * gain + (x - centre) * inverse * slope + offset.
template <class Real>
struct NormMap {
  Real* centre;
  Real* gain;
  Real* offset;
  Real* inverse;
  Real* slope;
};

template <class Real>
struct NormConfig {
  // A forward pass chooses the shifts, and a gradient is given them.
  void (*sum)(const NormTile&, const TileSums<Real>&);
  // Adds the sums of `count` elements a column to totals of `before`, which may be 0.
  void (*merge)(const TileSums<Real>&, int64_t count, const NormTotals&, int64_t before, int64_t columns);
  void (*map)(const NormTile&, const NormMap<Real>&);
  void (*affine_map)(const NormTile&, const NormMap<Real>&);  // the forward pass's
  // One element of the tensors' dtype.
  Real (*read)(const void* data, int64_t index);
  void (*write)(Real value, void* data, int64_t index);
};

// `Real` is the dtype's compute type.
template <class Real>
NormConfig<Real> norm_loops(DType dtype, bool planes, bool gradient);

}  // namespace kernels::cpu
