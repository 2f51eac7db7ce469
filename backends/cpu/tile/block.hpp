// A strided block of elements, as it lies on the two sides of a copy.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

namespace kernels::cpu {

// One axis, and its stride in elements on either side.
struct BlockAxis {
  int64_t count = 1;
  int64_t from = 0;
  int64_t to = 0;
};

// The axes may come in any order. Those left out have a count of 1.
using Block = std::array<BlockAxis, 6>;

// The block of the copy back.
inline Block reversed(const Block& block) {
  const auto back = [&](size_t i) { return BlockAxis{block[i].count, block[i].to, block[i].from}; };
  return {back(0), back(1), back(2), back(3), back(4), back(5)};
}

// Orders the axes as they are written, innermost first, and joins those that continue each other on both
// sides. Returns how many are left; the others get a count of 1. No `to` may be negative.
inline size_t merge_axes(std::span<BlockAxis> axes) {
  size_t sorted = 0;
  for (BlockAxis& next : axes) {
    const BlockAxis axis = std::exchange(next, {});
    if (axis.count == 1) continue;
    size_t place = sorted++;
    for (; place > 0 && axes[place - 1].to > axis.to; --place) axes[place] = axes[place - 1];
    axes[place] = axis;
  }
  size_t last = 0;
  for (size_t i = 1; i < sorted; ++i) {
    const BlockAxis axis = std::exchange(axes[i], {});
    BlockAxis& inner = axes[last];
    if (axis.from == inner.from * inner.count && axis.to == inner.to * inner.count) {
      inner.count *= axis.count;
    } else {
      axes[++last] = axis;
    }
  }
  return sorted == 0 ? 0 : last + 1;
}

}  // namespace kernels::cpu
