// What the tiled kernels of both directions of pooling share.
#pragma once

#include "common/tile.hpp"
#include "pool/pool.hpp"
#include "pool/windows.hpp"

namespace kernels::gpu {

inline constexpr int kLargestTiledWindow = 3;  // on any axis

// The divisors of an average's windows.
class TapCounts {
 public:
  explicit TapCounts(const PoolingPass& pass) {
    for (size_t i = 0; i < 3; ++i) {
      const plugin::Axis& axis = pass.pooling.axes[i];
      const auto before = static_cast<int32_t>(axis.pad_before);
      axes_[i] = {static_cast<int32_t>(axis.kernel), static_cast<int32_t>(axis.stride), before,
                  pass.exclusive ? 0 : -before,
                  static_cast<int32_t>(axis.in + (pass.exclusive ? 0 : axis.pad_after))};
    }
    for (size_t taps = 1; taps < std::size(reciprocals_); ++taps)
      reciprocals_[taps] = 1 / static_cast<float>(taps);
  }

  // An axis's factor. It is at least 1, even for a window that the output lacks.
  GPU_INLINE int32_t operator()(int axis, int32_t output) const {
    const Axis& own = axes_[axis];
    const int32_t start = output * own.stride - own.before;
    return most(least(start + own.kernel, own.end) - most(start, own.begin), 1);
  }

  GPU_INLINE float reciprocal(int32_t taps) const { return reciprocals_[taps]; }

 private:
  struct Axis {
    int32_t kernel, stride, before;
    int32_t begin, end;  // of the positions that count
  };

  Axis axes_[3];
  float reciprocals_[kLargestTiledWindow * kLargestTiledWindow * kLargestTiledWindow + 1]{};
};

// Calls visit(Tile{}) and returns true if tiles take the pass. float64 has none: with twice the bytes for
// each instruction, the general kernels keep up with memory.
template <bool backward, class Visit>
bool with_pool_tile(const PoolingPass& pass, std::initializer_list<const void*> tensors, const Visit& visit) {
  const plugin::Pooling& pooling = pass.pooling;
  if (!pass.narrow || pooling.window != Window::sliding || pooling.axes[0].kernel > kLargestTiledWindow ||
      (pass.reduction != Reduction::max && pass.reduction != Reduction::mean) ||
      (pass.planes.channels_last && alignment_of(tensors) < kAccessBytes)) {
    return false;
  }
  bool found = false;
  with_float(pooling.dtype, [&](auto element) {
    if constexpr (sizeof element < 8) {
      found = with_tile<decltype(element), backward, 1, TileWindow{2, 2}, TileWindow{3, 2}, TileWindow{3, 1}>(
          pooling, pass.planes, visit);
    }
  });
  return found;
}

}  // namespace kernels::gpu
