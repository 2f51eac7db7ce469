// The gradients of max and average pooling on register tiles. Sums have the order that they have in
// pool_grad.cpp: the last window comes first.
#include "pool/tiles.hpp"

namespace kernels::gpu {
namespace {

template <class Tile>
struct GradientTile {
  using T = typename Tile::Element;
  using Sums = typename Tile::Sums;
  using Place = typename TileMapping<Tile>::Place;
  using Patch = typename TileMapping<Tile>::Patch;

  TileMapping<Tile> tiles;
  bool whole_rows;
  const T* out_grad;
  T* x_grad;

  // Returns a function that reads the rows of a patch from the last to the first.
  template <class Element>
  GPU_INLINE auto rows_upward(const Element* tensor, const Patch& patch, Element fill) const {
    const Element* last = tensor + (patch.offset + (Tile::kPatchRows - 1) * tiles.source.row_step());
    return [=, this](int i, auto& values) mutable {
      tiles.source.read_row(last, patch.y + i, patch.x, fill, values, -1);
    };
  }

  // For each patch of out_grad over the tile, start(patch) gives a function add_row(sums, i, gradients).
  template <class Start>
  GPU_INLINE void gather(const Place& place, const Start& start) const {
    Sums sums[Tile::kRows][Tile::kColumns]{};
    GPU_NO_UNROLL
    for (int32_t layer = tiles.depth.last_tap(place.z); layer >= 0; layer -= tiles.depth.tap_step()) {
      const Patch patch = tiles.patch(place, layer);
      auto read = rows_upward(out_grad, patch, convert<T>(0.0F));
      auto add_row = start(patch);
      GPU_UNROLL
      for (int i = Tile::kPatchRows - 1; i >= 0; --i) {
        Sums gradients[Tile::kPatchColumns];
        read(i, gradients);
        add_row(sums, i, gradients);
      }
    }
    tiles.target.write(x_grad + tiles.tile_offset(place), place.y, place.x, whole_rows, sums);
  }
};

template <class Tile>
struct AverageGradientTile {
  using Index = int32_t;

  GradientTile<Tile> tile;
  TapCounts counts;

  GPU_INLINE void operator()(Index item) const {
    tile.gather(tile.tiles.locate(item), [&](const auto& patch) {
      return [&](auto& sums, int i, const auto& gradients) {
        float weights[Tile::kPatchColumns];
        GPU_UNROLL
        for (int j = 0; j < Tile::kPatchColumns; ++j) {
          weights[j] =
              counts.reciprocal(counts(0, patch.z) * counts(2, patch.x + j) * counts(1, patch.y + i));
        }
        Tile::template for_each_meeting<true>(i, [&](int r, int c, int j) {
          GPU_UNROLL
          for (int k = 0; k < Tile::kLanes; ++k) {
            sums[r][c].lane[k] = std::fma(gradients[j].lane[k], weights[j], sums[r][c].lane[k]);
          }
        });
      };
    });
  }
};

template <class Tile, class Position>
struct MaskGradientTile {
  using Index = int32_t;

  GradientTile<Tile> tile;
  const Position* mask;

  GPU_INLINE void operator()(Index item) const {
    const auto place = tile.tiles.locate(item);
    const Index width = tile.tiles.target.width;
    const Index corner = (place.z * tile.tiles.target.height + place.y) * width + place.x;
    tile.gather(place, [&](const auto& patch) {
      return [&, read = tile.rows_upward(mask, patch, Position{-1})](auto& sums, int i,
                                                                     const auto& gradients) mutable {
        Pack<Position, Tile::kLanes> winners[Tile::kPatchColumns];
        read(i, winners);
        Tile::template for_each_meeting<true>(i, [&](int r, int c, int j) {
          GPU_UNROLL
          for (int k = 0; k < Tile::kLanes; ++k) {
            if (winners[j].lane[k] == corner + r * width + c) sums[r][c].lane[k] += gradients[j].lane[k];
          }
        });
      };
    });
  }
};

}  // namespace

bool try_pool_grad_tiles(const PoolingPass& pass, const Run& run) {
  return with_pool_tile<true>(pass, {run.input(0), run.input(1), run.output(0)}, [&](auto shape) {
    using Tile = decltype(shape);
    using T = typename Tile::Element;
    const bool max = pass.reduction == Reduction::max;
    const TileMapping<Tile> tiles(pass.pooling, pass.planes, true);
    const GradientTile<Tile> tile{tiles, tiles.has_whole_rows({run.output(0)}), run.input<T>(max ? 1 : 0),
                                  run.output<T>(0)};
    const Queue queue = Queue::of(run);
    if (pass.long_mask)
      return launch(queue, tiles.items(), MaskGradientTile<Tile, int64_t>{tile, run.input<int64_t>(0)});
    if (max)
      return launch(queue, tiles.items(), MaskGradientTile<Tile, int32_t>{tile, run.input<int32_t>(0)});
    launch(queue, tiles.items(), AverageGradientTile<Tile>{tile, TapCounts(pass)});
  });
}

}  // namespace kernels::gpu
