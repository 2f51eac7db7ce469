// How a thread of a copy gets several words. They lie far apart along one axis, so that each of a warp's
// loads and stores has neighbouring words, and uses whole sectors wherever the views do.
#pragma once

#include "common/traits.hpp"

namespace kernels::gpu {

template <class Word>
inline constexpr int kSpreadWords = sizeof(Word) >= 8   ? 2
                                    : sizeof(Word) == 4 ? 4
                                                        : 8;

struct LaneAxis {
  int axis;
  int64_t distance;  // between a thread's words, which is also what is left of the axis for the threads

  // The longest of the outer axes, unless they are all too short. Axes are innermost first.
  template <class Axes>
  static LaneAxis of(const Axes& axes, int lanes) {
    const auto shorter = [](const auto& a, const auto& b) { return a.extent < b.extent; };
    auto chosen = std::max_element(axes.begin() + 1, axes.end(), shorter);
    if (chosen == axes.end() || chosen->extent < lanes)
      chosen = std::max_element(axes.begin(), axes.end(), shorter);
    return {static_cast<int>(chosen - axes.begin()), ceil_divide(chosen->extent, lanes)};
  }
};

}  // namespace kernels::gpu
