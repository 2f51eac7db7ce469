// Ranges of indices, and their division into tiles.
#pragma once

#include "platform/parallel.hpp"

namespace kernels::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool operator==(const Range&) const = default;
  constexpr Range moved(int64_t distance) const { return {begin + distance, end + distance}; }
  // The common part. If there is none, it has size 0 and lies within `outer`.
  constexpr Range within(Range outer) const {
    const int64_t first = std::clamp(begin, outer.begin, outer.end);
    return {first, std::clamp(end, first, outer.end)};
  }
};

// Part `index` of [0, count), cut into parts whose sizes differ by at most one.
constexpr Range share_of(int64_t count, int64_t parts, int64_t index) {
  return {share_begin(count, parts, index), share_begin(count, parts, index + 1)};
}

// Rounds down, whatever the sign of the count.
constexpr int64_t floor_div(int64_t count, int64_t divisor) {
  return count / divisor - (count % divisor < 0);
}

// The i for which offset + i * stride lies in a range.
constexpr Range steps_into(Range range, int64_t offset, int64_t stride) {
  if (stride == 1) return {range.begin - offset, range.end - offset};
  return {-floor_div(offset - range.begin, stride), -floor_div(offset - range.end, stride)};
}

// [0, extent) in tiles of `size`, of which the last may be shorter.
struct Tiling {
  int64_t extent = 1;
  int64_t size = 1;

  // The fewest tiles of at most `most`, about equal in size.
  static constexpr Tiling even(int64_t extent, int64_t most) {
    return {extent, ceil_div(extent, ceil_div(extent, std::clamp<int64_t>(most, 1, extent)))};
  }
  constexpr int64_t count() const { return ceil_div(extent, size); }
  constexpr Range operator[](int64_t tile) const {
    return {tile * size, std::min(extent, (tile + 1) * size)};
  }
  // Takes this tiling's digit off the low end of an item's number.
  constexpr Range take(int64_t& item) const {
    if (size >= extent) return {0, extent};
    const int64_t tile = item % count();
    item /= count();
    return (*this)[tile];
  }
};

}  // namespace kernels::cpu
