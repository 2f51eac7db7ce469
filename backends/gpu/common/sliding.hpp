// One axis of a sliding window, from either side: convolution, pooling and patches all use it.
#pragma once

#include <kernels/passes.hpp>
#include <numeric>

#include "common/divisor.hpp"

namespace kernels::gpu {

// Positions first + i * step for i < count. The window meets each with its tap `tap + i * tap_step`.
template <class Index>
struct Reach {
  Index first;
  Index count;
  Index step = 1;
  Index tap = 0;
  Index tap_step = 1;

  GPU_INLINE Index position(Index i) const { return first + i * step; }
  GPU_INLINE Index tap_of(Index i) const { return tap + i * tap_step; }

  // Its members from `begin` up to `end`.
  GPU_INLINE Reach part(Index begin, Index end) const {
    if (begin >= end) return {0, 0, step, 0, tap_step};
    return {position(begin), end - begin, step, tap_of(begin), tap_step};
  }
};

// No position that a window or the padding has on any axis is larger than this.
inline int64_t padded_extent(const plugin::Geometry& geometry) {
  int64_t extent = 0;
  for (const plugin::Axis& axis : geometry.axes) {
    extent = std::max({extent, axis.pad_before + axis.in + std::max<int64_t>(axis.pad_after, 0),
                       (axis.out - 1) * axis.stride + axis.span()});
  }
  return extent;
}

template <class Index>
struct SlidingAxis {
  Index in;
  Index out;
  Index kernel;
  Index before;
  Index after;
  Divisor<Index> stride;
  Divisor<Index> dilation;
  // Moving `tap_step` taps along the window covers as much of the input as moving `out_step` windows.
  Divisor<Index> tap_step;
  Divisor<Index> out_step;

  explicit SlidingAxis(const plugin::Axis& axis)
      : in(static_cast<Index>(axis.in)),
        out(static_cast<Index>(axis.out)),
        kernel(static_cast<Index>(axis.kernel)),
        before(static_cast<Index>(axis.pad_before)),
        after(static_cast<Index>(axis.pad_after)),
        stride(axis.out > 1 ? axis.stride : 1),  // an unused stride may have any size
        dilation(axis.dilation),
        tap_step(stride.value() / common_factor()),
        out_step(dilation.value() / common_factor()) {}

  int64_t common_factor() const { return std::gcd<uint64_t, uint64_t>(stride.value(), dilation.value()); }

  GPU_INLINE Index start(Index output) const { return output * stride.value() - before; }

  // The inputs that an output reads.
  GPU_INLINE Reach<Index> inputs(Index output) const {
    const Reach<Index> all{start(output), kernel, dilation.value()};
    return all.part(dilation.ceil(-all.first), least(kernel, dilation.ceil(in - all.first)));
  }

  // The windows that would read an input if there were one at every multiple of the stride, last first.
  GPU_INLINE Reach<Index> unclipped_outputs(Index input) const {
    Index output = input + before;
    const Index phase = stride.take(output);
    Index tap = phase;
    if (dilation.value() > 1) {
      const Index candidates = least(kernel, tap_step.value());
      GPU_NO_UNROLL
      for (tap = 0; tap < candidates; ++tap) {
        Index windows = tap * dilation.value();
        if (stride.take(windows) != phase) continue;
        output -= windows;
        break;
      }
      if (tap == candidates) tap = kernel;
    }
    return {output, tap_step.ceil(kernel - tap), -out_step.value(), tap, tap_step.value()};
  }

  // The outputs that read an input, last first.
  GPU_INLINE Reach<Index> outputs(Index input) const {
    const Reach<Index> all = unclipped_outputs(input);
    return all.part(out_step.ceil(all.first + 1 - out), least(all.count, out_step.ceil(all.first + 1)));
  }
};

}  // namespace kernels::gpu
