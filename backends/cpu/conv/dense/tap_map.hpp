// Which elements of its source and its target each position of a product touches.
#pragma once

#include <vector>

#include "conv/layer.hpp"

namespace kernels::cpu::dense {

// Along one axis, position q touches the elements q * step + offset. Offsets are distinct and rise.
struct TapOffsets {
  int64_t step = 1;
  std::vector<int64_t> offsets{0};

  static TapOffsets of(int64_t step, std::vector<int64_t> offsets);

  int64_t range() const { return offsets.back() - offsets.front(); }
  // The elements from the first that `count` positions touch to the last.
  int64_t span(int64_t count) const { return (count - 1) * step + range() + 1; }
  bool lies_within(int64_t count, int64_t extent) const {
    return offsets.front() >= 0 && offsets.front() + span(count) <= extent;
  }
  // The elements that a buffer holds: that span, or a run of `count` for each offset, whichever is shorter.
  int64_t held(int64_t count) const { return std::min(span(count), std::ssize(offsets) * count); }
};

// The tap offsets along each axis of an image.
using Footprint = std::array<TapOffsets, kAxes>;

// The pixels that a buffer holds for a box of positions.
int64_t held(const Footprint& footprint, const Dims& box);

// The forward pass and the input gradient in one form. Along each axis, position q adds
// filter[t] * source[q * source.step + taps[t].source] to target[q * target.step + taps[t].phase].
struct TapMap {
  struct Tap {
    int64_t source = 0;
    int64_t phase = 0;
  };

  // A filter gradient has the map of its forward pass.
  explicit TapMap(const Layer& layer);

  // Whether some elements of the target are reached by no tap.
  bool has_gaps() const;

  Dims positions;
  Footprint source;
  Footprint target;
  std::array<std::vector<Tap>, kAxes> taps;
};

}  // namespace kernels::cpu::dense
