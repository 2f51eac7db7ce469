// Pooling windows of all three kinds, and the walk over one of them.
#pragma once

#include <cmath>

#include "common/sliding.hpp"
#include "common/traits.hpp"

namespace kernels::gpu {

using plugin::Window;

// NaN beats every number, and nothing beats NaN or its equal.
template <class Sum>
GPU_INLINE bool beats(Sum challenger, Sum holder) {
  return !(challenger <= holder) && holder >= -INFINITY;
}

// sum / taps, from the reciprocal that many sums share. One step of Newton's method makes it the rounded
// quotient, so averages of small integers stay exact.
template <class Sum>
GPU_INLINE Sum average(Sum sum, Sum taps, Sum reciprocal) {
  const Sum guess = sum * reciprocal;
  const Sum corrected = std::fma(std::fma(-guess, taps, sum), reciprocal, guess);
  return corrected >= -INFINITY ? corrected : guess;  // an infinite sum has no remainder
}

template <class Index>
struct WindowAxis : SlidingAxis<Index> {
  using SlidingAxis<Index>::in;
  using SlidingAxis<Index>::out;
  using SlidingAxis<Index>::kernel;

  Window window;
  bool trivial;            // one input and one output, as the depth of an image is
  Index last_inner_start;  // of a sliding window that has no tap in the padding
  // Adaptive and fractional windows advance by `inputs_per / outputs_per` inputs.
  Divisor<Index> inputs_per;
  Divisor<Index> outputs_per;
  Index slack = 0;                  // bounds float32's error in a fractional start, times `outputs_per`
  const int64_t* starts = nullptr;  // of this run's fractional windows, and then `in`

  WindowAxis(const plugin::Axis& axis, Window kind)
      : SlidingAxis<Index>(axis),
        window(kind),
        trivial(axis.in == 1 && axis.out == 1 && axis.pad_before == 0 && axis.pad_after == 0),
        last_inner_start(static_cast<Index>(kind == Window::sliding ? axis.in - axis.span() : -1)) {
    if (kind == Window::sliding) return;
    const bool overlapping = kind == Window::fractional && axis.kernel > 0 && axis.out > 1;
    inputs_per = Divisor<Index>(overlapping ? axis.in - axis.kernel : axis.in);
    outputs_per = Divisor<Index>(overlapping ? axis.out - 1 : axis.out);
    if (kind == Window::fractional) slack = static_cast<Index>((axis.in * outputs_per.value()) >> 20);
  }

  GPU_INLINE Reach<Index> inputs(Index output) const {
    if (trivial) return {0, 1};
    if (window == Window::sliding) return SlidingAxis<Index>::inputs(output);
    if (window == Window::fractional) {
      const auto first = static_cast<Index>(starts[output]);
      return {first, kernel > 0 ? kernel : static_cast<Index>(starts[output + 1]) - first};
    }
    const Index first = outputs_per.floor(output * in);
    return {first, outputs_per.ceil((output + 1) * in) - first};
  }

  // For fractional windows: every output that reads the input for some u. A window starts less than one
  // input from where even spacing would put it, but for the slack.
  GPU_INLINE Reach<Index> outputs(Index input) const {
    if (trivial) return {0, 1};
    if (window == Window::sliding) return SlidingAxis<Index>::outputs(input);
    if (out == 1) return {0, 1};
    const Index per = outputs_per.value();
    if (window == Window::adaptive) {
      const Index first = inputs_per.floor(input * per);
      return {first, inputs_per.ceil((input + 1) * per) - first};
    }
    const Index first = kernel > 0 ? inputs_per.ceil((input - kernel) * per - slack)
                                   : inputs_per.ceil(input * per - slack - in);
    return {first, least(out, inputs_per.floor((input + 1) * per + slack) + 1) - first};
  }

  // This axis's factor in the divisor of an average. It is not positive for an empty window.
  GPU_INLINE Index counted_taps(Index output, bool exclusive) const {
    if (trivial) return 1;
    if (window == Window::adaptive)
      return outputs_per.ceil((output + 1) * in) - outputs_per.floor(output * in);
    const Index start = this->start(output);
    if (start >= 0 && start <= last_inner_start) return kernel;
    const Index end = least(kernel, this->dilation.ceil(in + (exclusive ? 0 : this->after) - start));
    return exclusive ? end - this->dilation.ceil(-start) : end;
  }
};

// Positions along depth, height and width.
template <class Index>
struct Box {
  Reach<Index> axes[3];

  // Calls visit(z, y) for each row, in scan order.
  template <class Visit>
  GPU_INLINE void for_each_row(const Visit& visit) const {
    GPU_NO_UNROLL
    for (Index i = 0; i < axes[0].count; ++i) {
      GPU_NO_UNROLL
      for (Index j = 0; j < axes[1].count; ++j) visit(axes[0].position(i), axes[1].position(j));
    }
  }

  // Calls use(fetch(x), x) along a row, `batch` fetches at a time.
  template <int batch, class Fetch, class Use>
  GPU_INLINE void for_each_column(const Fetch& fetch, const Use& use) const {
    const Reach<Index>& columns = axes[2];
    in_batches<batch>(
        columns.count, [&](Index i) { return fetch(columns.position(i)); },
        [&](const auto& fetched, Index i) { use(fetched, columns.position(i)); });
  }
};

template <class Traits>
inline constexpr int kFetchBatch = Traits::kLanes > 1 ? 3 : 1;

template <class Index>
struct Windows {
  WindowAxis<Index> axes[3];
  Index in_plane;
  Index out_plane;

  explicit Windows(const plugin::Pooling& pooling)
      : axes{{pooling.axes[0], pooling.window},
             {pooling.axes[1], pooling.window},
             {pooling.axes[2], pooling.window}},
        in_plane(static_cast<Index>(pooling.in_plane())),
        out_plane(static_cast<Index>(pooling.out_plane())) {}
};

// Splits a flat position in a plane into depth, height and width.
template <class Index>
struct Coordinates {
  Divisor<Index> height;
  Divisor<Index> width;

  Coordinates(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  GPU_INLINE void split(Index position, Index (&at)[3]) const {
    at[2] = width.take(position);
    at[1] = height.take(position);
    at[0] = position;
  }
};

// The largest number that the index arithmetic of a pooling problem meets.
inline int64_t largest_index(const plugin::Pooling& pooling) {
  int64_t largest = pooling.batch * pooling.channels * std::max(pooling.in_plane(), pooling.out_plane());
  if (pooling.window == Window::sliding) return std::max(largest, padded_extent(pooling));
  for (const plugin::Axis& axis : pooling.axes) {
    require(axis.in < (int64_t{1} << 61) / axis.out, "needs an axis's input times output extent below 2^61");
    largest = std::max(largest, axis.in * axis.out);
  }
  return largest;
}

}  // namespace kernels::gpu
