#include "conv/dense/winograd_tiles.hpp"

namespace kernels::cpu::dense {
namespace {

// Taps that are a stride apart.
struct TapRun {
  int64_t first;
  int64_t count;
};

std::vector<TapRun> tap_runs(const plugin::Axis& axis, bool is_line) {
  std::vector<TapRun> runs;
  for (int64_t residue = 0; residue < axis.stride; ++residue) {
    const int64_t count = ceil_div(axis.kernel - residue, axis.stride);
    const Tiling taps = is_line ? Tiling::even(count, kMostLineTaps) : Tiling{count, kMostPieceTaps};
    for (int64_t i = 0; i < taps.count(); ++i)
      runs.push_back({residue + taps[i].begin * axis.stride, taps[i].size()});
  }
  return runs;
}

}  // namespace

TileLattice::TileLattice(const Layer& layer, int tile_side) : side(tile_side), tap_map(layer) {
  // An input gradient reads its source in the opposite order of the taps.
  const int64_t order = layer.direction == Direction::input_grad ? -1 : 1;
  const bool is_line = side == kTileSides.back() && std::min(layer.axes[1].kernel, layer.axes[2].kernel) == 1;
  for (const TapRun height : tap_runs(layer.axes[1], is_line)) {
    for (const TapRun width : tap_runs(layer.axes[2], is_line)) {
      Piece& piece = pieces.emplace_back();
      piece.source[kDepth] = tap_map.source[kDepth].offsets.front();
      for (const auto& [axis, run, unit] :
           {std::tuple(kHeight, height, layer.axes[2].kernel), std::tuple(kWidth, width, int64_t{1})}) {
        const plugin::Axis& window = layer.axes[axis - 1];
        const int64_t first = run.first + (order < 0 ? (run.count - 1) * window.stride : 0);
        piece.taps[axis] = run.count;
        piece.source[axis] = tap_map.taps[axis][first].source;
        piece.phase[axis] = tap_map.taps[axis][first].phase;
        piece.first_tap += first * unit;
        piece.tap_strides[axis] = order * window.stride * unit;
        if (run.count > 1) spacing_[axis] = window.dilation;
      }
      piece.planes = int64_t{planes_of(side, height.count)} * planes_of(side, width.count);
      piece.transforms =
          winograd_transforms_for(gemm_config(layer.dtype).dtype, side, height.count, width.count);
    }
  }
  std::ranges::stable_sort(pieces, {}, &Piece::taps);
  for (size_t i = 1; i < pieces.size(); ++i) {
    pieces[i].first_plane = pieces[i - 1].first_plane + pieces[i - 1].planes;
  }
}

Dims TileLattice::positions() const {
  Dims count = tap_map.positions;
  for (const size_t axis : {kHeight, kWidth}) {
    const int64_t rest = spacing_[axis] == 0 ? 0 : count[axis] % (side * spacing_[axis]);
    if (rest > 0) count[axis] += (side - 1) * spacing_[axis] + std::min(rest, spacing_[axis]) - rest;
  }
  return count;
}

std::vector<Grid> TileLattice::grids(int threads) const {
  Dims granule;
  for (size_t axis = 0; axis < kAxes; ++axis) granule[axis] = std::max<int64_t>(1, side * spacing_[axis]);
  return candidate_grids(positions(), tuning::kMostWinogradBoxPositions, threads, granule);
}

Dims TileLattice::tiles(const Piece& piece, Dims count) const {
  for (const size_t axis : {kHeight, kWidth}) {
    if (piece.taps[axis] == 1) continue;
    const int64_t spacing = spacing_[axis];
    count[axis] = count[axis] / (side * spacing) * spacing +
                  std::max<int64_t>(0, count[axis] % (side * spacing) - (side - 1) * spacing);
  }
  return count;
}

Dims TileLattice::source_tiles(const Piece& piece, Dims count) const {
  count[kDepth] = tap_map.source[kDepth].span(count[kDepth]);
  return tiles(piece, count);
}

TileLattice::Rows TileLattice::rows(const Dims& count) const {
  Rows sum;
  for (const Piece& piece : pieces) sum.target += piece.planes * volume(tiles(piece, count));
  sum.source = sum.target / count[kDepth] * tap_map.source[kDepth].span(count[kDepth]);
  return sum;
}

WinogradTiles TileLattice::list(const Piece& piece, const Dims& tiles, const PackedLayout& image,
                                const Planes& planes, int64_t vectors, Offsets* corners) const {
  const Dims& pixel = image.position_strides();
  const std::span<Offsets> listed = list_positions(tiles, {}, pixel, planes.strides, corners);
  // After every d tiles along an axis, skips the positions of their further results.
  const auto period = [&](size_t axis) { return piece.taps[axis] == 1 ? tiles[axis] : spacing_[axis]; };
  const int64_t height_period = period(kHeight), width_period = period(kWidth), further = side - 1;
  for (int64_t row = 0; row < std::ssize(listed) / tiles[kWidth]; ++row) {
    int64_t skipped = row % tiles[kHeight] / height_period * height_period * further * pixel[kHeight];
    for (int64_t w = 0, next_skip = width_period; w < tiles[kWidth]; ++w) {
      if (w == next_skip) {
        skipped += width_period * further * pixel[kWidth];
        next_skip += width_period;
      }
      listed[row * tiles[kWidth] + w].a += skipped;
    }
  }
  return {listed, spacing_[kHeight] * pixel[kHeight], spacing_[kWidth] * pixel[kWidth], planes.plane_stride,
          vectors};
}

}  // namespace kernels::cpu::dense
