// How the positions of a pass are cut into boxes, and which elements of an image a position touches.
#pragma once

#include "conv/layer.hpp"
#include "microkernels/gemm.hpp"
#include "platform/arena.hpp"
#include "tile/range.hpp"

namespace kernels::cpu::dense {

struct Region {
  Dims origin;
  Dims count;
};

struct Grid {
  Dims positions;
  Dims box;

  int64_t size() const;
  // The boxes at the far edges may be smaller.
  Region operator[](int64_t index) const;
};

// For `explain`.
std::string describe(const Grid& grid, int64_t columns);

// Even cuts into boxes of a few to `most` positions, for a cost model to choose from. A box that cuts an axis
// is a multiple of the axis's granule.
std::vector<Grid> candidate_grids(const Dims& positions, int64_t most, int threads,
                                  const Dims& granule = {1, 1, 1, 1});

// The sizes of the parts when `count` is cut evenly into 1, 2, 3, 4, 6, ... parts, each a multiple of
// `granule`.
std::vector<int64_t> candidate_parts(int64_t count, int64_t granule = 1);

// Writes base + position * strides for every position of a box, and returns what it wrote.
std::span<Offsets> list_positions(const Dims& count, Offsets base, const Dims& left_strides,
                                  const Dims& other_strides, Offsets* list);

// Along one axis, position q touches the elements q * step + offset. Offsets are distinct and rise.
struct Reach {
  int64_t step = 1;
  std::vector<int64_t> offsets{0};

  static Reach of(int64_t step, std::vector<int64_t> offsets);

  int64_t range() const { return offsets.back() - offsets.front(); }
  // From the first element that `count` positions touch to the last.
  int64_t span(int64_t count) const { return (count - 1) * step + range() + 1; }
  bool lies_within(int64_t count, int64_t extent) const {
    return offsets.front() >= 0 && offsets.front() + span(count) <= extent;
  }
  // A buffer holds either that span, or a run of `count` elements for each offset, whichever is shorter.
  int64_t held(int64_t count) const { return std::min(span(count), std::ssize(offsets) * count); }
};

using Reaches = std::array<Reach, kAxes>;

int64_t held(const Reaches& reaches, const Dims& count);

// The forward pass and the input gradient in one form. Along each axis, position q adds
// filter[t] * source[q * source.step + taps[t].source] to target[q * target.step + taps[t].phase].
struct TapMap {
  struct Tap {
    int64_t source = 0;
    int64_t phase = 0;
  };

  // The filter gradient has the forward pass's.
  explicit TapMap(const Layer& layer);

  Dims positions;
  Reaches source;
  Reaches target;
  std::array<std::vector<Tap>, kAxes> taps;
};

}  // namespace kernels::cpu::dense
