// What the general convolution kernels share. A thread works on a row tile: a few rows of one column, spaced
// so that the next row and the next tap move the same distance on the other side of the convolution. Then R
// rows and T taps need only R + T - 1 loads, at any stride and dilation, and neighbouring threads stay
// coalesced.
#pragma once

#include "common/sliding.hpp"
#include "common/traits.hpp"

namespace kernels::gpu {

inline constexpr int kTileTaps = 4;
inline constexpr int kShortTileRows = 4;
template <class Traits>
inline constexpr int kTileRows = Traits::kLanes > 1 || sizeof(typename Traits::Sum) > 4 ? kShortTileRows : 8;

// LongSums keeps this many terms as accurate as one running sum keeps kLongestFloatSum.
inline constexpr int64_t kLongestTwoLevelSum = kLongestFloatSum / 2 * (kLongestFloatSum / 2);

// A thread's sums, in two levels: at regular intervals, the recent sums are added to the older ones. That
// spares long windows float64, which most cards run at a 64th of the rate. The Wide traits need only one
// level.
template <class Traits, int size>
struct LongSums {
  using Totals = Pack<typename Traits::Total, Traits::kLanes>;
  static constexpr bool kHasLevels = sizeof(typename Traits::Index) == 4;

  Totals recent[size]{};
  Totals older[size]{};
  int terms = 0;  // in each recent sum, at most

  // To be called after adding up to this many terms to each recent sum.
  GPU_INLINE void count(typename Traits::Index added) {
    terms += kHasLevels ? static_cast<int>(added) : 0;
    if (terms < kLongestFloatSum / 2) return;
    GPU_UNROLL
    for (int i = 0; i < size; ++i) {
      older[i] = total(i);
      recent[i] = {};
    }
    terms = 0;
  }

  GPU_INLINE Totals total(int i) const {
    Totals sums = recent[i];
    GPU_UNROLL
    for (int k = 0; k < Traits::kLanes && kHasLevels; ++k) sums.lane[k] += older[i].lane[k];
    return sums;
  }
};

// The distance on the input side that both a stride and a dilation divide. Where it is capped, no two taps of
// any windows meet, and it is never used.
template <class Index>
Index common_step(const SlidingAxis<Index>& axis) {
  const __int128_t step = __int128_t{axis.out_step.value()} * axis.stride.value();
  return static_cast<Index>(std::min<__int128_t>(step, std::numeric_limits<Index>::max() / 2));
}

// Divides `extent` rows or taps into tiles of up to `length`, whose members are `spacing` apart.
template <class Index>
struct RowTiles {
  Index extent;
  Index length;
  Divisor<Index> spacing;
  Divisor<Index> count;

  RowTiles(int64_t members, int longest, int64_t apart)
      : extent(static_cast<Index>(members)),
        length(longest),
        spacing(std::min(apart, members)),
        count(spacing.value() * ceil_divide(ceil_divide(members, spacing.value()), length)) {}

  // It may be empty.
  GPU_INLINE Reach<Index> operator[](Index tile) const {
    const Index phase = spacing.take(tile);
    const Index first = tile * length * spacing.value() + phase;
    return {first, least(length, spacing.ceil(extent - first)), spacing.value()};
  }
};

// The strides of a dense image.
template <class Index>
struct ImageSteps {
  Index sample;
  Index channel;
  Index depth;
  Index row;
  Index column;
  Index height;

  ImageSteps(const plugin::Convolution& convolution, bool output_side) {
    const auto extent = [&](size_t i) {
      return output_side ? convolution.axes[i].out : convolution.axes[i].in;
    };
    const int64_t channels = output_side ? convolution.out_channels : convolution.in_channels;
    const int64_t plane = extent(0) * extent(1) * extent(2);
    const bool last = convolution.layout == Layout::NHWC;
    sample = static_cast<Index>(channels * plane);
    channel = static_cast<Index>(last ? 1 : plane);
    column = static_cast<Index>(last ? channels : 1);
    row = static_cast<Index>(column * extent(2));
    depth = static_cast<Index>(row * extent(1));
    height = static_cast<Index>(extent(1));
  }

  // Where a column starts.
  GPU_INLINE Index offset(Index at_sample, Index at_channel, Index z, Index x) const {
    return at_sample * sample + at_channel * channel + z * depth + x * column;
  }

  // Reads the given rows of a column. Those outside the image, and the rest of `values`, become zero.
  // Returns a bit for each value that was read: the others are no terms, since zero times infinity is NaN.
  template <class T, class Sum, int lanes, int length>
  GPU_INLINE uint32_t read(const T* top, const Reach<Index>& rows, Pack<Sum, lanes> (&values)[length]) const {
    Pack<T, lanes> elements[length]{};
    uint32_t present = 0;
    GPU_UNROLL
    for (int i = 0; i < length; ++i) {
      const Index y = i < rows.count ? rows.position(i) : -1;
      if (y < 0 || y >= height) continue;
      elements[i] = load<lanes>(top + y * row);
      present |= 1U << i;
    }
    GPU_UNROLL
    for (int i = 0; i < length; ++i) values[i] = convert<Sum>(elements[i]);
    return present;
  }
};

// Whether a thread's lanes can be neighbouring channels on both sides.
inline bool channels_pair_up(const plugin::Convolution& convolution) {
  return convolution.layout == Layout::NHWC && convolution.group_in() == 1 && convolution.group_out() == 1;
}

inline bool has_narrow_sizes(const plugin::Convolution& convolution) {
  return fits_narrow({convolution.batch * convolution.in_channels * convolution.in_plane(),
                      convolution.batch * convolution.out_channels * convolution.out_plane(),
                      convolution.out_channels * convolution.group_in() * convolution.taps(),
                      padded_extent(convolution)});
}

}  // namespace kernels::gpu
