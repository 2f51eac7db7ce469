// Convolution and its input gradient, as one gather from a source image into a target image.
#include "common/thread_mapping.hpp"
#include "conv/activation.hpp"
#include "conv/conv.hpp"
#include "conv/row_tiles.hpp"

namespace kernels::gpu {
namespace {

template <class Traits>
struct Convolve {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Sums = Pack<typename Traits::Sum, Traits::kLanes>;
  static constexpr int kRows = kTileRows<Traits>;

  bool backward;
  ThreadMapping<Traits> mapping;
  Divisor<Index> width;
  RowTiles<Index> tiles;
  SlidingAxis<Index> axes[3];
  Index forward_step;
  Divisor<Index> group_targets;
  Index group_sources;
  Index filter_output_step;
  Index filter_input_step;
  Index filter_tap_step;
  ImageSteps<Index> source_steps;
  ImageSteps<Index> target_steps;
  const T* source;
  const T* filter;
  const T* bias;
  T* target;

  GPU_INLINE Reach<Index> sources(const SlidingAxis<Index>& axis, Index at) const {
    return backward ? axis.outputs(at) : axis.inputs(at);
  }

  // The source rows and taps of a tile's first row, rising. Forward, taps fall into several such phases.
  GPU_INLINE Reach<Index> source_rows(Index row, Index phase) const {
    const SlidingAxis<Index>& axis = axes[1];
    if (!backward) {
      return {axis.start(row) + phase * axis.dilation.value(), axis.tap_step.ceil(axis.kernel - phase),
              forward_step, phase, axis.tap_step.value()};
    }
    const Reach<Index> falling = axis.unclipped_outputs(row);
    const Index last = most<Index>(falling.count - 1, 0);
    return {falling.position(last), falling.count, -falling.step, falling.tap_of(last), -falling.tap_step};
  }

  // Adds one column of the filter times one column of the source.
  GPU_INLINE void add_column(LongSums<Traits, kRows>& sums, Index row_count, const Reach<Index>& rows,
                             const T* column, const T* weights) const {
    GPU_NO_UNROLL
    for (Index done = 0; done < rows.count; done += kTileTaps) {
      const Index taps = least<Index>(kTileTaps, rows.count - done);
      Pack<T, Traits::kLanes> factors[kTileTaps]{};
      GPU_UNROLL
      for (int t = 0; t < kTileTaps; ++t) {
        if (t < taps)
          factors[t] =
              load<Traits::kLanes>(weights + rows.tap_of(done + t) * axes[2].kernel * filter_tap_step);
      }
      Sums values[kRows + kTileTaps - 1];
      const uint32_t present =
          source_steps.read(column, {rows.position(done), row_count + taps - 1, rows.step}, values);
      GPU_UNROLL
      for (int t = 0; t < kTileTaps; ++t) {
        if (t >= taps) break;
        const Sums factor = convert<typename Traits::Sum>(factors[t]);
        GPU_UNROLL
        for (int r = 0; r < kRows; ++r) {
          if ((present >> (r + t) & 1U) != 0) multiply_add(sums.recent[r], factor, values[r + t]);
        }
      }
      sums.count(taps);
    }
  }

  GPU_INLINE void operator()(Index item) const {
    const auto place = mapping.locate(item);
    Index z = place.position;
    const Index x = width.take(z);
    const Reach<Index> tile = tiles[tiles.count.take(z)];
    if (tile.count == 0) return;
    const Reach<Index> deep = sources(axes[0], z);
    const Reach<Index> across = sources(axes[2], x);
    const Index phases = backward ? 1 : least(axes[1].kernel, axes[1].tap_step.value());
    Index group = place.channel;
    const Index member = group_targets.take(group);

    LongSums<Traits, kRows> sums;
    GPU_NO_UNROLL
    for (Index phase = 0; phase < phases; ++phase) {
      const Reach<Index> rows = source_rows(tile.first, phase);
      GPU_NO_UNROLL
      for (Index c = 0; c < (Traits::kAdjacent ? 1 : group_sources); ++c) {
        const Index channel = group * group_sources + c;
        const T* const weights =
            filter + (backward ? channel * filter_output_step + member * filter_input_step
                               : place.channel * filter_output_step + c * filter_input_step);
        GPU_NO_UNROLL
        for (Index i = 0; i < deep.count; ++i) {
          GPU_NO_UNROLL
          for (Index j = 0; j < across.count; ++j) {
            const Index tap = deep.tap_of(i) * axes[1].kernel * axes[2].kernel + across.tap_of(j);
            add_column(
                sums, tile.count, rows,
                source + source_steps.offset(place.sample, channel, deep.position(i), across.position(j)),
                weights + tap * filter_tap_step);
          }
        }
      }
    }

    Sums offsets{};
    if (bias) offsets = convert<typename Traits::Sum>(load<Traits::kLanes>(bias + place.channel));
    T* const column = target + target_steps.offset(place.sample, place.channel, z, x);
    GPU_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (r >= tile.count) break;
      auto total = sums.total(r);
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i) total.lane[i] += offsets.lane[i];
      store(column + tile.position(r) * target_steps.row, convert<T>(total));
    }
  }
};

}  // namespace

DirectConvolution::DirectConvolution(const Problem& problem, const FilterOrder& order)
    : convolution_(problem),
      order_(order),
      steps_(problem),
      backward_(problem.direction() == plugin::Direction::input_grad) {
  const int64_t terms =
      (backward_ ? convolution_.group_out() : convolution_.group_in()) * convolution_.taps();
  narrow_ = has_narrow_sizes(convolution_) && terms <= kLongestTwoLevelSum;
}

DirectConvolution::DirectConvolution(const Problem& problem, size_t workspace_limit)
    : DirectConvolution(problem, FilterOrder(plugin::Convolution(problem), problem.input(1))) {
  const bool wants_packing = channels_pair_up(convolution_) && convolution_.groups > 1;
  if (wants_packing &&
      (PackedFilter::is_constant(problem) || PackedFilter::bytes(problem) <= workspace_limit)) {
    packed_.emplace(
        problem, "taps by channels",
        StridedCopy::transposition(1, convolution_.groups, convolution_.taps(), size_of(problem.dtype())));
  }
  tiled_ = narrow_ && convolution_.taps() <= kLongestFloatSum && (packed_ || !wants_packing) &&
           has_depthwise_tiles(convolution_, backward_);
}

void DirectConvolution::run_fused(const Operands& operands, const std::function<void()>& otherwise) const {
  const bool tiles_activate = tiled_ && !steps_.has_residual() && is_usual(steps_.activation) &&
                              tile_can_activate(size_of(convolution_.dtype), convolution_.axes[2].kernel);
  steps_.empty() || tiles_activate ? convolve(operands, steps_.activation) : otherwise();
}

void DirectConvolution::convolve(Operands operands, Activation activation) const {
  const plugin::Convolution& convolution = convolution_;
  if (packed_) operands.second = (*packed_)(operands.queue, operands.second, operands.workspace);
  if (tiled_) return convolve_tiles(convolution, backward_, activation, operands);
  const bool packed = packed_ && can_pack(convolution.dtype, convolution.groups,
                                          {operands.first, operands.second, operands.bias, operands.result});
  const auto extent = [&](size_t i) { return backward_ ? convolution.axes[i].in : convolution.axes[i].out; };
  const int64_t channels = backward_ ? convolution.in_channels : convolution.out_channels;

  with_traits<Single>(convolution.dtype, narrow_, packed, [&](auto traits) {
    using Traits = decltype(traits);
    using T = typename Traits::Element;
    using Index = typename Traits::Index;
    const SlidingAxis<Index> rows(convolution.axes[1]);
    const RowTiles<Index> tiles(extent(1), kTileRows<Traits>,
                                backward_ ? common_step(rows) : rows.out_step.value());
    const ThreadMapping<Traits> mapping({convolution.batch, channels, convolution.layout == Layout::NHWC},
                                        extent(0) * tiles.count.value() * extent(2));
    const Convolve<Traits> functor{
        .backward = backward_,
        .mapping = mapping,
        .width = Divisor<Index>(extent(2)),
        .tiles = tiles,
        .axes = {SlidingAxis<Index>(convolution.axes[0]), rows, SlidingAxis<Index>(convolution.axes[2])},
        .forward_step = common_step(rows),
        .group_targets = Divisor<Index>(channels / convolution.groups),
        .group_sources = static_cast<Index>(backward_ ? convolution.group_out() : convolution.group_in()),
        .filter_output_step = static_cast<Index>(packed_ ? 1 : order_.per_output),
        .filter_input_step = static_cast<Index>(order_.input_step),
        .filter_tap_step = static_cast<Index>(packed_ ? channels : order_.tap_step),
        .source_steps = {convolution, backward_},
        .target_steps = {convolution, !backward_},
        .source = static_cast<const T*>(operands.first),
        .filter = static_cast<const T*>(operands.second),
        .bias = static_cast<const T*>(operands.bias),
        .target = static_cast<T*>(operands.result)};
    launch(operands.queue, mapping.items(), functor);
  });
}

}  // namespace kernels::gpu
