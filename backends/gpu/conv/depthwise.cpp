// Depthwise convolution and its input gradient, on register tiles.
#include "conv/depthwise.hpp"

#include "conv/activation.hpp"

namespace kernels::gpu {
namespace {

template <class Tile>
struct ConvolveTile {
  using Index = int32_t;
  using T = typename Tile::Element;
  using Sum = typename Tile::Sum;
  using Sums = typename Tile::Sums;
  using Place = typename TileMapping<Tile>::Place;
  static constexpr int kKernel = Tile::kKernel;
  static constexpr bool kActivates = tile_can_activate(sizeof(T), kKernel);
  // Uncapped, ptxas would hoist every load, and leave room for only eight warps.
  static constexpr int kResidentBlocks = sizeof(Sum) == 8 && kKernel > 3 ? 2 : 4;

  TileMapping<Tile> tiles;
  Index filter_channel_step;
  Index filter_tap_step;  // negative where the window is mirrored
  bool aligned;
  bool whole_rows;
  Activation activation;
  const T* source;
  const T* filter;  // at the first tap
  const T* bias;
  T* target;

  GPU_INLINE const T* weight(Index channel, Index layer, int tap) const {
    return filter + (channel * filter_channel_step + (layer * kKernel * kKernel + tap) * filter_tap_step);
  }

  GPU_INLINE void add_layer(const Place& place, Index layer,
                            Sums (&sums)[Tile::kRows][Tile::kColumns]) const {
    Sums weights[kKernel][kKernel];
    const T* next = weight(place.channel, layer, 0);
    GPU_UNROLL
    for (int t = 0; t < kKernel * kKernel; ++t, next = advance(next, filter_tap_step)) {
      weights[t / kKernel][t % kKernel] = load_or<Sum, Tile::kLanes>(next, true, T{});
    }
    const auto patch = tiles.patch(place, layer);
    const T* row = source + patch.offset;
    GPU_UNROLL
    for (int i = 0; i < Tile::kPatchRows; ++i) {
      Sums values[Tile::kPatchColumns];
      tiles.source.read_row(row, patch.y + i, patch.x, convert<T>(0.0F), values);
      Tile::for_each_meeting(i, [&](int r, int c, int j) {
        multiply_add(sums[r][c], weights[Tile::tap(r, i)][Tile::tap(c, j)], values[j]);
      });
    }
  }

  template <class Visit>
  GPU_INLINE void for_each_layer(const Place& place, const Visit& visit) const {
    const DepthWindow& depth = tiles.depth;
    GPU_NO_UNROLL
    for (Index layer = depth.first_tap(place.z); layer < depth.kernel; layer += depth.tap_step())
      visit(layer);
  }

  GPU_INLINE Sum sum_real_terms(const Place& place, int r, int c, int lane) const {
    const TiledImage<Tile>& image = tiles.source;
    Sum sum = bias ? convert<Sum>(bias[place.channel + lane]) : 0;
    for_each_layer(place, [&](Index layer) {
      const auto patch = tiles.patch(place, layer);
      GPU_NO_UNROLL
      for (int tap = 0; tap < kKernel * kKernel; ++tap) {
        const int i = Tile::source(r, tap / kKernel), j = Tile::source(c, tap % kKernel);
        if (i < 0 || j < 0 || !image.has_row(patch.y + i) || !image.has_column(patch.x + j)) continue;
        sum += convert<Sum>(*weight(place.channel + lane, layer, tap)) *
               convert<Sum>(source[patch.offset + i * image.row_step() + j * image.column_step() + lane]);
      }
    });
    Pack<Sum, 1> result{{sum}};
    if constexpr (kActivates) activate<true>(result, activation);
    return result.lane[0];
  }

  GPU_INLINE void activate_tile(Sums (&sums)[Tile::kRows][Tile::kColumns]) const {
    Pack<Sum, Tile::kRows * Tile::kColumns * Tile::kLanes> all;
    memcpy(static_cast<void*>(&all), sums, sizeof all);
    activate<true>(all, activation);
    memcpy(static_cast<void*>(sums), &all, sizeof all);
  }

  GPU_COLD void convolve_real_terms(Index item) const {
    const Place place = tiles.locate(item);
    const TiledImage<Tile>& image = tiles.target;
    GPU_NO_UNROLL
    for (int n = 0; n < Tile::kRows * Tile::kColumns * Tile::kLanes; ++n) {
      const int lane = n % Tile::kLanes, c = n / Tile::kLanes % Tile::kColumns,
                r = n / Tile::kLanes / Tile::kColumns;
      if (!image.has_row(place.y + r) || !image.has_column(place.x + c)) continue;
      target[tiles.tile_offset(place) + r * image.row_step() + c * image.column_step() + lane] =
          convert<T>(sum_real_terms(place, r, c, lane));
    }
  }

  GPU_INLINE void operator()(Index item) const {
    if (Tile::kLanes == 1 || aligned) {
      const Place place = tiles.locate(item);
      const Sums start = bias ? convert<Sum>(load<Tile::kLanes>(bias + place.channel)) : Sums{};
      Sums sums[Tile::kRows][Tile::kColumns];
      GPU_UNROLL
      for (int n = 0; n < Tile::kRows * Tile::kColumns; ++n)
        sums[n / Tile::kColumns][n % Tile::kColumns] = start;
      for_each_layer(place, [&](Index layer) { add_layer(place, layer, sums); });
      if (!has_nan(sums)) [[likely]] {
        if constexpr (kActivates) {
          if (activation != Activation::identity) [[unlikely]] {
            activate_tile(sums);
          }
        }
        return tiles.target.write(target + tiles.tile_offset(place), place.y, place.x, whole_rows, sums);
      }
    }
    convolve_real_terms(item);
  }
};

template <class Visit>
bool with_tile_of(const plugin::Convolution& convolution, bool backward, const Visit& visit) {
  if (!backward) return with_depthwise_tile<false, 2>(convolution, visit);
  return with_depthwise_tile<true, 2>(convolution, visit);
}

}  // namespace

bool has_depthwise_tiles(const plugin::Convolution& convolution, bool backward) {
  return with_tile_of(convolution, backward, [](auto) {});
}

void convolve_tiles(const plugin::Convolution& convolution, bool backward, Activation activation,
                    const Operands& operands) {
  with_tile_of(convolution, backward, [&](auto tile) {
    using Tile = decltype(tile);
    using T = typename Tile::Element;
    const auto taps = static_cast<int32_t>(convolution.taps());
    const int32_t tap_step = Tile::kChannelsLast ? static_cast<int32_t>(convolution.groups) : 1;
    const TileMapping<Tile> tiles(convolution, planes_of(convolution), backward);
    launch(operands.queue, tiles.items(),
           ConvolveTile<Tile>{
               .tiles = tiles,
               .filter_channel_step = Tile::kChannelsLast ? 1 : taps,
               .filter_tap_step = backward ? -tap_step : tap_step,
               .aligned =
                   lanes_are_aligned<Tile>({operands.first, operands.second, operands.bias, operands.result}),
               .whole_rows = tiles.has_whole_rows({operands.result}),
               .activation = activation,
               .source = static_cast<const T*>(operands.first),
               .filter = static_cast<const T*>(operands.second) + (backward ? (taps - 1) * tap_step : 0),
               .bias = static_cast<const T*>(operands.bias),
               .target = static_cast<T*>(operands.result)});
  });
}

}  // namespace kernels::gpu
