// The first stage of a depthwise filter gradient, on register tiles. A thread keeps the sums of all taps of
// one layer of the filter while it visits a few tiles of out_grad, and a warp then adds up its threads' sums.
#include "conv/depthwise.hpp"

namespace kernels::gpu {
namespace {

// A warp has two sectors of neighbouring channels, or one channel where those lie apart. Its other threads
// share the tiles.
template <class Tile>
inline constexpr int kWarpPacks =
    Tile::kChannelsLast ? 2 * kSectorBytes / (Tile::kLanes * sizeof(typename Tile::Element)) : 1;
template <class Tile>
inline constexpr int kSharers = kWarpThreads / kWarpPacks<Tile>;

template <class Tile>
int64_t channel_blocks(const plugin::Convolution& convolution) {
  return ceil_divide(convolution.groups, kWarpPacks<Tile> * Tile::kLanes);
}

template <class Tile>
int64_t threads_per_part(const plugin::Convolution& convolution) {
  return channel_blocks<Tile>(convolution) * convolution.axes[0].kernel * kWarpThreads;
}

template <class Tile>
struct CorrelateTiles {
  using Index = int32_t;
  using T = typename Tile::Element;
  using Sum = typename Tile::Sum;
  using Sums = typename Tile::Sums;
  using Place = typename TileMapping<Tile>::Place;
  using Patch = typename TileMapping<Tile>::Patch;
  static constexpr int kKernel = Tile::kKernel, kTaps = kKernel * kKernel;
  // As many as leave room for the sums and a few rows of both tensors.
  // These were timed on an H100. Two lanes of 49 float32 sums leave room for two blocks only.
  static constexpr bool kHasWideSums = kTaps * sizeof(Sums) > (sizeof(T) == 8 ? 128 : 256) && sizeof(T) > 2;
  static constexpr int kResidentBlocks = kHasWideSums                                 ? 2
                                         : kKernel > 3 && kTaps * sizeof(Sums) <= 128 ? 4
                                                                                      : 3;

  struct Taps {
    Sums sums[kKernel][kKernel];
  };

  struct Share {
    Index channel;
    Index layer;
    Index part;
    int sharer;
  };

  TileMapping<Tile> tiles;
  Divisor<Index> blocks;
  Divisor<Index> layers;
  Divisor<Index> parts;
  Index tile_count;
  bool aligned;
  const T* input;
  const T* out_grad;
  Sum* partials;  // null with one part
  T* filter_grad;

  // Warps that read the same memory are neighbours in the grid.
  GPU_INLINE Share locate(Index item) const {
    const auto thread = static_cast<int>(static_cast<uint32_t>(item) % kWarpThreads);
    Index rest = static_cast<Index>(static_cast<uint32_t>(item) / kWarpThreads);
    const Index layer = layers.take(rest);
    const Index inner = Tile::kChannelsLast ? blocks.take(rest) : parts.take(rest);
    const Index block = Tile::kChannelsLast ? inner : rest;
    return {(block * kWarpPacks<Tile> + thread % kWarpPacks<Tile>)*Tile::kLanes, layer,
            Tile::kChannelsLast ? rest : inner, thread / kWarpPacks<Tile>};
  }

  GPU_INLINE bool has_channel(const Share& share) const { return share.channel < tiles.target.channels; }

  // Calls visit(place, patch) for each of the thread's tiles.
  template <class Visit>
  GPU_INLINE void for_each_tile(const Share& share, const Visit& visit) const {
    GPU_NO_UNROLL
    for (Index tile = share.part * kSharers<Tile> + share.sharer; has_channel(share) && tile < tile_count;
         tile += parts.value() * kSharers<Tile>) {
      const Place place = tiles.locate(tile, share.channel);
      visit(place, tiles.patch(place, share.layer));
    }
  }

  GPU_INLINE void add_tile(const Place& place, const Patch& patch, Taps& taps) const {
    const T zero = convert<T>(0.0F);
    Sums gradients[Tile::kRows][Tile::kColumns];
    const T* gradient_row = out_grad + tiles.tile_offset(place);
    const T* row = input + patch.offset;
    GPU_UNROLL
    for (int i = 0; i < Tile::kPatchRows; ++i) {
      if (const int r = i / Tile::kDown; i % Tile::kDown == 0 && r < Tile::kRows) {
        tiles.target.read_row(gradient_row, place.y + r, place.x, zero, gradients[r]);
      }
      Sums values[Tile::kPatchColumns];
      tiles.source.read_row(row, patch.y + i, patch.x, zero, values);
      Tile::for_each_meeting(i, [&](int r, int c, int j) {
        multiply_add(taps.sums[Tile::tap(r, i)][Tile::tap(c, j)], gradients[r][c], values[j]);
      });
    }
  }

  GPU_INLINE Sum sum_real_terms(const Share& share, int tap, int lane) const {
    const TiledImage<Tile>& source = tiles.source;
    const TiledImage<Tile>& target = tiles.target;
    Sum sum = 0;
    for_each_tile(share, [&](const Place& place, const Patch& patch) {
      GPU_NO_UNROLL
      for (int n = 0; n < Tile::kRows * Tile::kColumns; ++n) {
        const int r = n / Tile::kColumns, c = n % Tile::kColumns;
        const int i = Tile::source(r, tap / kKernel), j = Tile::source(c, tap % kKernel);
        if (!target.has_row(place.y + r) || !target.has_column(place.x + c) || !source.has_row(patch.y + i) ||
            !source.has_column(patch.x + j)) {
          continue;
        }
        sum += convert<Sum>(out_grad[tiles.tile_offset(place) + r * target.row_step() +
                                     c * target.column_step() + lane]) *
               convert<Sum>(input[patch.offset + i * source.row_step() + j * source.column_step() + lane]);
      }
    });
    return sum;
  }

  // Where the sum of the thread's first tap and lane goes, if there are several parts, and else the gradient.
  GPU_INLINE Sum* first_partial(const Share& share) const {
    return partials +
           (((share.part * layers.value() + share.layer) * kTaps) * tiles.target.channels + share.channel);
  }
  GPU_INLINE T* first_gradient(const Share& share, int lane) const {
    return filter_grad + ((share.channel + lane) * layers.value() + share.layer) * kTaps;
  }

  // Calls write(thread, share) on the first of each channel's sharers.
  template <class Write>
  GPU_INLINE void each_writer(const Warp<Index>& warp, const Write& write) const {
    warp.each_item([&](int thread, Index item) {
      const Share share = locate(item);
      if (share.sharer == 0 && has_channel(share)) write(thread, share);
    });
  }

  GPU_COLD void correlate_real_terms(Warp<Index> warp) const {
    GPU_NO_UNROLL
    for (int n = 0; n < kTaps * Tile::kLanes; ++n) {
      const int tap = n / Tile::kLanes, lane = n % Tile::kLanes;
      PerThread<Sum> sums{};
      warp.each_item([&](int thread, Index item) { sums[thread] = sum_real_terms(locate(item), tap, lane); });
      warp.reduce(sums, kSharers<Tile>, kWarpPacks<Tile>, [](Sum& sum, Sum other) { sum += other; });
      each_writer(warp, [&](int thread, const Share& share) {
        if (partials) {
          first_partial(share)[tap * tiles.target.channels + lane] = sums[thread];
        } else {
          first_gradient(share, lane)[tap] = convert<T>(sums[thread]);
        }
      });
    }
  }

  GPU_INLINE void write(const Share& share, const Taps& taps) const {
    if (partials) {
      Sum* at = first_partial(share);
      GPU_UNROLL
      for (int t = 0; t < kTaps; ++t, at = advance(at, tiles.target.channels))
        store(at, taps.sums[t / kKernel][t % kKernel]);
      return;
    }
    GPU_UNROLL
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      T* const first = first_gradient(share, lane);
      GPU_UNROLL
      for (int t = 0; t < kTaps; ++t) first[t] = convert<T>(taps.sums[t / kKernel][t % kKernel].lane[lane]);
    }
  }

  GPU_INLINE void operator()(const Warp<Index>& warp) const {
    if (Tile::kLanes == 1 || aligned) {
      PerThread<Taps> own{};
      warp.each_item([&](int thread, Index item) {
        for_each_tile(locate(item),
                      [&](const Place& place, const Patch& patch) { add_tile(place, patch, own[thread]); });
      });
      if (!warp.any([&](int thread) { return has_nan(own[thread].sums); })) [[likely]] {
        warp.reduce(own, kSharers<Tile>, kWarpPacks<Tile>, [](Taps& taps, const Taps& other) {
          GPU_UNROLL
          for (int n = 0; n < kTaps * Tile::kLanes; ++n) {
            const int t = n / Tile::kLanes, lane = n % Tile::kLanes;
            taps.sums[t / kKernel][t % kKernel].lane[lane] += other.sums[t / kKernel][t % kKernel].lane[lane];
          }
        });
        return each_writer(warp, [&](int thread, const Share& share) { write(share, own[thread]); });
      }
    }
    correlate_real_terms(warp);
  }
};

}  // namespace

std::optional<PartialSums> plan_filter_grad_tiles(const plugin::Convolution& convolution,
                                                  size_t workspace_limit) {
  std::optional<PartialSums> planned;
  with_depthwise_tile<false, 2>(convolution, [&](auto tile) {
    using Tile = decltype(tile);
    const TileMapping<Tile> tiles(convolution, planes_of(convolution), false);
    const int64_t threads = threads_per_part<Tile>(convolution);
    const int64_t terms =
        ceil_divide(tiles.tiles_per_channel(), kSharers<Tile>) * Tile::kRows * Tile::kColumns;
    const PartialSums sums(convolution.dtype, convolution.groups, convolution.taps(), threads, terms,
                           workspace_limit);
    if (terms <= sums.parts() * kLongestFloatSum &&
        fits_narrow({threads * sums.parts(), convolution.groups * convolution.taps()})) {
      planned = sums;
    }
  });
  return planned;
}

void sum_filter_grad_tiles(const plugin::Convolution& convolution, int64_t parts, const Operands& operands) {
  with_depthwise_tile<false, 2>(convolution, [&](auto tile) {
    using Tile = decltype(tile);
    using T = typename Tile::Element;
    using By = Divisor<int32_t>;
    const TileMapping<Tile> tiles(convolution, planes_of(convolution), false);
    launch(operands.queue, threads_per_part<Tile>(convolution) * parts,
           CorrelateTiles<Tile>{.tiles = tiles,
                                .blocks = By(channel_blocks<Tile>(convolution)),
                                .layers = By(convolution.axes[0].kernel),
                                .parts = By(parts),
                                .tile_count = static_cast<int32_t>(tiles.tiles_per_channel()),
                                .aligned = lanes_are_aligned<Tile>({operands.first, operands.second}),
                                .input = static_cast<const T*>(operands.first),
                                .out_grad = static_cast<const T*>(operands.second),
                                .partials = parts > 1 ? static_cast<Real<T>*>(operands.workspace) : nullptr,
                                .filter_grad = static_cast<T*>(operands.result)});
  });
}

}  // namespace kernels::gpu
