// Max and average pooling on register tiles. Sums have the order that they have in pool.cpp.
#include "pool/tiles.hpp"

namespace kernels::gpu {
namespace {

enum class Outputs { average, maximum, maximum_and_mask };

template <class Tile, Outputs outputs>
struct PoolTile {
  using Index = int32_t;
  using T = typename Tile::Element;
  using Sum = typename Tile::Sum;
  using Sums = typename Tile::Sums;
  using Place = typename TileMapping<Tile>::Place;
  using Winners = Pack<int32_t, Tile::kLanes>;
  static constexpr bool kMax = outputs != Outputs::average;

  TileMapping<Tile> tiles;
  TapCounts counts;
  bool whole_rows;
  bool long_mask;
  const T* x;
  T* out;
  void* mask;

  GPU_INLINE Index position(Index z, Index y, Index column) const {
    return (z * tiles.source.height + y) * tiles.source.width + column;
  }

  static GPU_INLINE void take(Sums& values, Winners& winners, const Sums& elements, Index at) {
    GPU_UNROLL
    for (int k = 0; k < Tile::kLanes; ++k) {
      if (!kMax) values.lane[k] += elements.lane[k];
      if (!kMax) continue;
      const bool wins = beats(elements.lane[k], values.lane[k]);
      values.lane[k] = wins ? elements.lane[k] : values.lane[k];
      winners.lane[k] = wins ? at : winners.lane[k];
    }
  }

  GPU_INLINE void divide(const Place& place, Sums (&sums)[Tile::kRows][Tile::kColumns]) const {
    const Index layers = counts(0, place.z);
    GPU_UNROLL
    for (int r = 0; r < Tile::kRows; ++r) {
      GPU_UNROLL
      for (int c = 0; c < Tile::kColumns; ++c) {
        const Index taps = layers * counts(2, place.x + c) * counts(1, place.y + r);
        GPU_UNROLL
        for (Sum& sum : sums[r][c].lane) sum = average(sum, static_cast<Sum>(taps), counts.reciprocal(taps));
      }
    }
  }

  GPU_INLINE void operator()(Index item) const {
    const Place place = tiles.locate(item);
    // Padding is read as this, which changes no sum and beats no value.
    const Sum nothing = kMax ? -INFINITY : 0;
    Sums values[Tile::kRows][Tile::kColumns];
    Winners winners[Tile::kRows][Tile::kColumns];
    GPU_UNROLL
    for (int r = 0; r < Tile::kRows; ++r) {
      GPU_UNROLL
      for (int c = 0; c < Tile::kColumns; ++c) {
        const Index first =
            position(most(tiles.depth.source(place.z, 0), 0), most(place.patch_y + r * Tile::kDown, 0),
                     most(place.patch_x + c * Tile::kDown, 0));
        GPU_UNROLL
        for (int k = 0; k < Tile::kLanes; ++k) {
          values[r][c].lane[k] = nothing;
          winners[r][c].lane[k] = first;
        }
      }
    }

    GPU_NO_UNROLL
    for (Index layer = 0; layer < tiles.depth.kernel; ++layer) {
      const auto patch = tiles.patch(place, layer);
      const T* row = x + patch.offset;
      GPU_UNROLL
      for (int i = 0; i < Tile::kPatchRows; ++i) {
        Sums elements[Tile::kPatchColumns];
        tiles.source.read_row(row, patch.y + i, patch.x, convert<T>(nothing), elements);
        const Index start = position(patch.z, place.patch_y + i, patch.x);
        Tile::for_each_meeting(
            i, [&](int r, int c, int j) { take(values[r][c], winners[r][c], elements[j], start + j); });
      }
    }

    if constexpr (!kMax) divide(place, values);
    const Index corner = tiles.tile_offset(place);
    if (out) tiles.target.write(out + corner, place.y, place.x, whole_rows, values);
    if constexpr (outputs == Outputs::maximum_and_mask) {
      if (long_mask)
        return tiles.target.write(static_cast<int64_t*>(mask) + corner, place.y, place.x, whole_rows,
                                  winners);
      tiles.target.write(static_cast<int32_t*>(mask) + corner, place.y, place.x, whole_rows, winners);
    }
  }
};

template <class Tile, Outputs outputs>
void pool_tiles(const PoolingPass& pass, const Run& run) {
  using T = typename Tile::Element;
  const TileMapping<Tile> tiles(pass.pooling, pass.planes, false);
  launch(Queue::of(run), tiles.items(),
         PoolTile<Tile, outputs>{.tiles = tiles,
                                 .counts = TapCounts(pass),
                                 .whole_rows = tiles.has_whole_rows({run.output(0), run.output(1)}),
                                 .long_mask = pass.long_mask,
                                 .x = run.input<T>(0),
                                 .out = run.output<T>(0),
                                 .mask = run.output(1)});
}

}  // namespace

bool try_pool_tiles(const PoolingPass& pass, const Run& run) {
  return with_pool_tile<false>(pass, {run.input(0), run.output(0), run.output(1)}, [&](auto tile) {
    using Tile = decltype(tile);
    if (pass.reduction == Reduction::mean) return pool_tiles<Tile, Outputs::average>(pass, run);
    if (run.output(1) == nullptr) return pool_tiles<Tile, Outputs::maximum>(pass, run);
    pool_tiles<Tile, Outputs::maximum_and_mask>(pass, run);
  });
}

}  // namespace kernels::gpu
