// Which source positions a target position reads, along one axis.
#pragma once

#include <kernels/passes.hpp>

#include "tile/range.hpp"

namespace kernels::cpu::depthwise {

// An inner loop makes kStrip targets at once, from at most kMostTaps taps, which fills 16 registers.
inline constexpr int kStrip = 8;
inline constexpr int kMostTaps = 7;
inline constexpr int kMostStride = 2;
// Running float32 sums of equal terms stay accurate up to a few hundred terms. So an inner loop sums at most
// this many rows of the filter before it adds to the target, and a target takes at most kMostParts such sums.
inline constexpr int64_t kMostPairs = 32;
inline constexpr int64_t kMostParts = 224;

// A one-dimensional convolution without dilation, over evenly spaced pixels of a row:
//
//   target[first_target + j * target_step] += filter[first_tap + k * tap_step]
//                                             * source[first_source + (j * stride + k) * source_step]
//
// for j < targets and k < taps. The terms whose j * stride + k is not `inside` are padding, and are left out.
struct Sweep {
  int taps;
  int stride;
  bool adds;  // to an earlier sweep over the same targets
  int64_t targets;
  int64_t first_target, target_step;
  int64_t first_source, source_step;
  int64_t first_tap, tap_step;
  Range inside;
};

// How many sums a target adds up, if it takes `sweeps` sweeps over `pairs` rows of the filter.
inline int64_t parts_of_sum(int64_t sweeps, int64_t pairs) { return sweeps * ceil_div(pairs, kMostPairs); }

// A row of the source, and the row of the filter that applies to it, as offsets in elements.
struct RowPair {
  int64_t source;
  int64_t filter;
};

// Forward, the targets are the convolution's outputs and the sources its inputs. The adjoint swaps them.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const plugin::Axis& axis, bool adjoint);

  const plugin::Axis& axis() const { return axis_; }
  int64_t sources() const { return adjoint_ ? axis_.out : axis_.in; }
  int64_t targets() const { return adjoint_ ? axis_.in : axis_.out; }
  int64_t taps() const { return axis_.kernel; }
  // One target, which is its one source times one tap.
  bool is_point() const { return sources() == 1 && targets() == 1 && taps() == 1 && source(0, 0) == 0; }

  // Negative where the tap reads nothing.
  int64_t source(int64_t target, int64_t tap) const {
    int64_t position = target * axis_.stride - axis_.pad_before + tap * axis_.dilation;
    if (adjoint_) {
      position = target + axis_.pad_before - tap * axis_.dilation;
      if (axis_.stride > 1) position = position % axis_.stride == 0 ? position / axis_.stride : -1;
    }
    return position < sources() ? position : -1;
  }

  // Ranges that partition the targets own ranges that partition the sources.
  Range owned(Range range) const { return {boundary(range.begin), boundary(range.end)}; }
  // The sources that the targets read or own.
  Range needed(Range range) const;
  // No `count` targets in a row need more sources than this.
  int64_t most_needed(int64_t count) const;

  // Targets this far apart use the same taps, on sources that are a whole number of taps apart.
  int64_t period() const;
  // Writes the sweeps that make up `range`, with positions counted from its start and from that of
  // needed(range). Returns how many there are: at most most_sweeps(range.size()).
  int64_t plan_sweeps(Range range, Sweep* sweeps) const;
  int64_t most_sweeps(int64_t count) const;
  // The most sweeps that one target takes.
  int64_t sweeps_per_target() const;
  // How many strips of `count` targets in a row add to one tap's gradient, at most.
  int64_t strips_per_tap(int64_t count) const;

 private:
  int64_t boundary(int64_t target) const;

  plugin::Axis axis_;
  bool adjoint_ = false;
  int64_t common_ = 1;  // factor of the stride and the dilation
};

}  // namespace kernels::cpu::depthwise
