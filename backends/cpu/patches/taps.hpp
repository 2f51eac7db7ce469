// What each tap of a patch reads along one axis, and how threads share the patches.
#pragma once

#include "platform/tuning.hpp"
#include "tile/window.hpp"

namespace kernels::cpu {

struct Tap {
  int64_t offset;  // patch o has this tap at offset + o * stride
  Range inside;    // the patches for which that lies in the image
};

// A window that has the first taps at hand.
struct PatchAxis : WindowAxis {
  explicit PatchAxis(const plugin::Axis& axis) : WindowAxis(axis) {
    // With one patch no step is taken, and a huge stride would only overflow offsets.
    if (out == 1) stride = 1;
    for (int64_t t = 0; t < std::min(kernel, kMostKept); ++t) kept_.push_back(tap(t));
  }

  Tap tap(int64_t t) const {
    if (t < std::ssize(kept_)) return kept_[t];
    return {shift(t), outputs_on({0, in}, t)};
  }
  // The distance between neighbouring patches' reads, where both are inside.
  int64_t step() const { return std::min(stride, in); }
  size_t bytes() const { return kept_.size() * sizeof(Tap); }

 private:
  static constexpr int64_t kMostKept = 256;

  std::vector<Tap> kept_;
};

// Cuts a tiling finer, to no less than `least`, until its tiles, `others` times over, divide about evenly
// among the workers that work of this cost deserves.
inline Tiling balanced(Tiling tiling, int64_t others, int64_t least, int threads, double cost) {
  const int workers = ParallelLoop(threads, threads, cost / threads).workers();
  for (int64_t count = tiling.count(); tiling.size > least;) {
    const int64_t items = others * tiling.count();
    if (items >= workers && items >= tuning::kLeastBalance * round_up(items, workers)) break;
    tiling.size = std::max(least, ceil_div(tiling.extent, ++count));
  }
  return tiling;
}

}  // namespace kernels::cpu
