#include "dense/winograd_tiles.hpp"

namespace kernels::cpu::dense {

TileLattice::TileLattice(const Layer& layer)
    : stencil(layer), spacing_{1, 1, layer.axes[1].dilation, layer.axes[2].dilation} {}

Box TileLattice::positions() const {
  Box count = stencil.positions;
  for (const size_t axis : {kHeight, kWidth}) {
    const int64_t rest = count[axis] % (2 * spacing_[axis]);
    if (rest > 0) count[axis] += spacing_[axis] + std::min(rest, spacing_[axis]) - rest;
  }
  return count;
}

std::vector<Grid> TileLattice::grids() const {
  return candidate_grids(positions(), 2048, {1, 1, 2 * spacing_[kHeight], 2 * spacing_[kWidth]});
}

Box TileLattice::tiles(Box count) const {
  for (const size_t axis : {kHeight, kWidth}) {
    const int64_t spacing = spacing_[axis];
    count[axis] =
        count[axis] / (2 * spacing) * spacing + std::max<int64_t>(0, count[axis] % (2 * spacing) - spacing);
  }
  return count;
}

Box TileLattice::source_tiles(Box count) const {
  count[kDepth] = stencil.source[kDepth].span(count[kDepth]);
  return tiles(count);
}

Tiles TileLattice::list(const Box& tiles, const Stage& stage, const Box& strides, int64_t plane_stride,
                        int64_t vectors, Offsets* corners) const {
  const Box& pixel = stage.position_strides();
  const std::span<Offsets> listed = list_positions(tiles, {}, pixel, strides, corners);
  // After every d tiles along an axis, skips the d positions of their second results.
  for (int64_t row = 0; row < std::ssize(listed) / tiles[kWidth]; ++row) {
    int64_t skipped = row % tiles[kHeight] / spacing_[kHeight] * spacing_[kHeight] * pixel[kHeight];
    for (int64_t w = 0, next_skip = spacing_[kWidth]; w < tiles[kWidth]; ++w) {
      if (w == next_skip) {
        skipped += spacing_[kWidth] * pixel[kWidth];
        next_skip += spacing_[kWidth];
      }
      listed[row * tiles[kWidth] + w].left += skipped;
    }
  }
  return {listed, spacing_[kHeight] * pixel[kHeight], spacing_[kWidth] * pixel[kWidth], plane_stride,
          vectors};
}

}  // namespace kernels::cpu::dense
