// A window as a sum of pieces of at most 3x3 or 1x7 taps, and where their tiles lie.
//
// The taps of a piece are a stride apart, so that it is a convolution of stride 1 on a sublattice. Along an
// axis with dilation d, a tile's m results are d apart, and d tiles interleave to cover m d positions. Depth
// is not transformed: its taps are steps of the products.
#pragma once

#include "conv/dense/packed_layout.hpp"
#include "microkernels/winograd.hpp"

namespace kernels::cpu::dense {

// Filters are transformed a few rows of a panel at a time, in a buffer that holds at least one row.
constexpr int64_t kMostWindowTaps = 128;
using TapBuffer = std::array<std::byte, kMostWindowTaps * sizeof kZeros>;

struct Piece {
  Dims taps{1, 1, 1, 1};
  Dims source{};  // the TapMap's offsets of its first tap, and of the first depth
  Dims phase{};
  // Among the taps of the filter, at one depth.
  int64_t first_tap = 0;
  Dims tap_strides{};
  int64_t first_plane = 0;  // among those of all pieces
  int64_t planes = 0;
  WinogradTransforms transforms{};
};

// The tiles of one piece and one box, as rows of channels in each plane.
struct Planes {
  Planes(const Dims& tiles, int64_t channels, const GemmConfig& gemm)
      : strides(dense_strides(tiles, skewed(round_up(channels, gemm.lanes), gemm.element_bytes))),
        plane_stride(skewed(tiles[0] * strides[0], gemm.element_bytes)) {}

  Dims strides;
  int64_t plane_stride;
};

class TileLattice {
 public:
  TileLattice(const Layer& layer, int tile_side);

  // The positions of whole tiles, which may hang over the image, and cuts of them between tiles.
  Dims positions() const;
  std::vector<Grid> grids(int threads) const;

  // The tiles of a box of such a grid. The source has a slice of them for every depth that the box touches.
  Dims tiles(const Piece& piece, Dims count) const;
  Dims source_tiles(const Piece& piece, Dims count) const;

  // The rows of all the products of a box: over all pieces, tiles times planes.
  struct Rows {
    double source = 0;
    double target = 0;
  };
  Rows rows(const Dims& count) const;
  int64_t planes() const { return pieces.back().first_plane + pieces.back().planes; }

  // Lists tiles in a packed image and in planes.
  WinogradTiles list(const Piece& piece, const Dims& tiles, const PackedLayout& image, const Planes& planes,
                     int64_t vectors, Offsets* corners) const;

  std::string describe() const { return "tiles of " + std::to_string(side) + ", "; }

  int side;  // m
  TapMap tap_map;
  std::vector<Piece> pieces;  // those of equal taps are neighbours

 private:
  Dims spacing_{};  // 0 along an axis of one tap
};

// Whether a task can transform the filter as it goes, in the forward pass or the input gradient.
inline bool can_transform_in_tasks(const Layer& layer, const TileLattice& lattice) {
  return layer.constant_filter == nullptr && layer.axes[0].kernel == 1 && lattice.pieces.size() == 1;
}

// The cycles that a call spends on one vector of a whole transformed filter. That is larger than the filter,
// and may be too large for the last-level cache.
inline double filter_transform_cycles(const Layer& layer, double bytes) {
  return (layer.constant_filter != nullptr ? tuning::kKeptFilterCycles : tuning::kFilterTransformCycles) *
         tuning::uncached_filter_factor(bytes);
}

}  // namespace kernels::cpu::dense
