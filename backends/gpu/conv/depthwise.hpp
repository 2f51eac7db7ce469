// What the tiled depthwise kernels share.
//
// Tiles read padding as zeros, which is right only while the other factor is finite. So a thread that finds a
// NaN among its sums adds them up again, from the real terms alone and in the same order. That path also
// serves pointers that are not aligned to a tile's lanes, and so gives them the same bits.
#pragma once

#include <cmath>

#include "common/tile.hpp"
#include "conv/conv.hpp"

namespace kernels::gpu {

inline Planes planes_of(const plugin::Convolution& convolution) {
  return {convolution.batch, convolution.groups,
          convolution.layout == Layout::NHWC && convolution.groups > 1};
}

// Calls visit(Tile{}) and returns true if the layer has tiles. `upsampling` is for an input gradient with a
// stride; without one, that has the tiles of the forward pass. float64 has no strided tiles: with twice the
// bytes for each instruction, the general kernels keep up with memory there.
template <bool upsampling, int size, class Visit>
bool with_depthwise_tile(const plugin::Convolution& convolution, const Visit& visit) {
  if (convolution.group_in() != 1 || convolution.group_out() != 1) return false;
  const Planes planes = planes_of(convolution);
  bool found = false;
  with_float(convolution.dtype, [&](auto element) {
    using T = decltype(element);
    found = with_tile<T, false, size, TileWindow{3, 1}, TileWindow{5, 1}, TileWindow{7, 1}>(convolution,
                                                                                            planes, visit);
    if constexpr (sizeof(T) < 8) {
      found = found || with_tile<T, upsampling, size, TileWindow{3, 2}, TileWindow{4, 2}, TileWindow{5, 2}>(
                           convolution, planes, visit);
    }
  });
  return found;
}

template <class Sum>
GPU_INLINE bool is_unordered(Sum a, Sum b) {
  return !(a <= b) && !(a > b);
}

template <class Sum, int lanes, int rows, int columns>
GPU_INLINE bool has_nan(const Pack<Sum, lanes> (&sums)[rows][columns]) {
  constexpr int kCount = rows * columns * lanes;
  const auto at = [&](int i) { return sums[i / lanes / columns][i / lanes % columns].lane[i % lanes]; };
  bool found = false;
  GPU_UNROLL
  for (int i = 0; i < kCount; i += 2) found |= is_unordered(at(i), at(least(i + 1, kCount - 1)));
  return found;
}

}  // namespace kernels::gpu
