// The transforms of Winograd's algorithms, on vectors of channels. Along one axis, F(m, r) gives m results of
// r taps with m + r - 1 products. A tile thus becomes up to 6x6 or 1x10 planes, in each of which the
// convolution is a plain matrix product.
#pragma once

#include "microkernels/gemm.hpp"

namespace kernels::cpu {

// The values of m.
constexpr std::array<int, 2> kTileSides{2, 4};

// The error grows with r, and the errors of two axes multiply. So r is small, unless the window is one line
// of taps and the tile has the larger side.
constexpr int kMostPieceTaps = 3;
constexpr int kMostLineTaps = 7;

// Along one axis. One tap is no transform: its tile is one position.
constexpr int results_of(int side, int64_t taps) { return taps == 1 ? 1 : side; }
constexpr int planes_of(int side, int64_t taps) {
  return static_cast<int>(taps) + results_of(side, taps) - 1;
}

// Tiles in space and in planes. Strides count elements.
struct WinogradTiles {
  std::span<const Offsets> corners;  // `a` is the offset in space, and `other` that in each plane
  int64_t row_stride;
  int64_t column_stride;
  int64_t plane_stride;
  int64_t vectors;
};

struct WinogradTransforms {
  using ToPlanes = void (*)(const WinogradTiles& tiles, const std::byte* space, std::byte* planes);
  // Adds the results to the pixel `start`, or without one to `space`. Says whether they are all finite.
  using ToSpace = bool (*)(const WinogradTiles& tiles, const std::byte* planes, const std::byte* start,
                           std::byte* space);

  ToPlanes source;
  ToPlanes filter;
  ToSpace target;
  ToPlanes out_grad;    // the transpose of `target`
  ToSpace filter_grad;  // the transpose of `filter`
};

WinogradTransforms winograd_transforms_for(DType compute_type, int side, int64_t height_taps,
                                           int64_t width_taps);

}  // namespace kernels::cpu
