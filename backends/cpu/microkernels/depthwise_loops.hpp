// The microkernels of depthwise convolution. Every lane of a vector is a convolution of its own, and a block
// is one vector of them. In narrow groups, a lane sums such convolutions over the lanes of its group.
#pragma once

#include <span>

#include "tile/prefetch_queue.hpp"
#include "tile/range.hpp"

namespace kernels::cpu::depthwise {

// A microkernel makes a strip of kStrip targets at once, from at most kMostTaps taps, which fills 16
// registers.
inline constexpr int kStrip = 8;
inline constexpr int kMostTaps = 7;
// At stride 1, a filter of a single row may instead be this many segments of kMostTaps. Their columns fit a
// 64-bit mask.
inline constexpr int kMostSegments = 8;
inline constexpr int kMostStride = 2;
inline constexpr int kMostGroupedTaps = 3;
// Running float32 sums of equal terms stay accurate up to a few hundred terms. So a microkernel sums at most
// this many rows of the filter before it adds to the target, and a target takes at most kMostParts such sums.
inline constexpr int64_t kMostPairs = 32;
inline constexpr int64_t kMostParts = 224;
// Likewise, the most that add_vectors is given.
inline constexpr int64_t kMostAddedVectors = 128;

// A one-dimensional convolution without dilation, over evenly spaced pixels of a row:
//
//   target[first_target + j * target_step] += filter[first_tap + k * tap_step]
//                                             * source[first_source + (j * stride + k) * source_step]
//
// for j < targets and k < taps. The terms whose j * stride + k is not `inside` are padding, and are left out.
struct Conv1d {
  int taps;
  int stride;
  bool adds;  // to what an earlier one left in the same targets
  int64_t targets;
  int64_t first_target, target_step;
  int64_t first_source, source_step;
  int64_t first_tap, tap_step;
  Range inside;
};

// A row of the source, and the row of the filter that applies to it, as offsets in elements.
struct RowPair {
  int64_t source;
  int64_t filter;
  int32_t member = 0;      // the lane of each group that all its lanes read
  bool is_shared = false;  // with the twin of its target row, whose shared pairs come in the same order
};

// How the microkernels find their source.
struct SourceForm {
  bool is_bfloat16 = false;  // or else it has the compute type
  int64_t group = 1;         // this many lanes, a power of two
};

// The rows that a Conv1d is applied to, in a tile or in their tensor. Distances are in elements.
template <class Real>
struct Operands {
  const void* source;
  int64_t source_pixel;
  int64_t group = 1;
  void* target;
  bool target_is_bfloat16 = false;  // only if the source is too, and no Conv1d adds
  int64_t target_pixel, target_row;
  int64_t blocks;
  int64_t last_block;  // where it starts in a pixel; it may overlap the block before it
  Real* weights;       // for each block, a vector per tap
  int64_t weights_tap, weights_block;
  int64_t bias;  // in a block of weights
  const RowPair* pairs;
  std::span<const RowPair* const> pairs_end;  // for each target row
  // Whether target rows 0 and 1, 2 and 3, and so on are twins. None may then have more than kMostPairs pairs.
  bool has_twins = false;
  PrefetchQueue* prefetch;
  // If given, targets are clamped between these two. Each must then be one running sum.
  const Real* bounds = nullptr;
  // Where lanes can be padding: a row of the source and one of the target, with 1 for each real pixel.
  const Real* real_sources = nullptr;
  const Real* real_targets = nullptr;
};

template <class Real>
using Microkernel = void (*)(const Conv1d&, const Operands<Real>&);

template <class Real>
struct Config {
  int64_t lanes;
  Microkernel<Real> convolve;   // target = source * weights + (adds ? target : bias)
  Microkernel<Real> correlate;  // weights += source * target
  // Those two may multiply by zero where a term is missing, which turns an infinity into NaN. These leave
  // such terms out, and add the others in the same order, so a result that was not spoiled keeps its bits.
  Microkernel<Real> convolve_masked, correlate_masked;
  // Adds `count` vectors, `step` elements apart, to the one at `sum`.
  void (*add_vectors)(const void* source, int64_t step, int64_t count, Real* sum);
  // Adds whole vectors of terms to totals, and leaves in the terms what rounding lost. Returns whether a
  // total is NaN.
  bool (*add_to_totals)(Real* terms, Real* totals, int64_t size);
};

// For float and double.
template <class Real>
Config<Real> config(SourceForm form = {});

}  // namespace kernels::cpu::depthwise
