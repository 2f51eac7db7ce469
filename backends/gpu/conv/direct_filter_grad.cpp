// The first stage of any filter gradient. A thread has a few taps of one column of the filter, and sums them
// over its part of the output's tiles.
#include "conv/conv.hpp"
#include "conv/row_tiles.hpp"

namespace kernels::gpu {
namespace {

template <class Traits>
struct Correlate {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Sums = Pack<typename Traits::Sum, Traits::kLanes>;
  using Totals = Pack<typename Traits::Total, Traits::kLanes>;
  static constexpr int kRows = kTileRows<Traits>;

  bool channels_last;
  SlidingAxis<Index> axes[3];
  Index row_step;
  // The coordinates of a thread.
  Divisor<Index> parts;
  Divisor<Index> channel_groups;
  Divisor<Index> kernel_width;
  RowTiles<Index> tap_tiles;
  Divisor<Index> kernel_depth;
  Divisor<Index> group_in;
  // The coordinates of a tile of the output.
  Divisor<Index> width;
  RowTiles<Index> tiles;
  Divisor<Index> depth;
  Index tile_total;

  Divisor<Index> group_out;
  Index per_output;
  Index filter_input_step;
  Index filter_tap_step;
  ImageSteps<Index> input_steps;
  ImageSteps<Index> output_steps;
  const T* input;
  const T* out_grad;
  Real<T>* partials;
  T* filter_grad;

  GPU_INLINE void write(Index part, Index channel, Index weight, const Totals& sums) const {
    if (parts.value() > 1) {
      const Index offset = (part * per_output + weight) * channel_groups.value() * Traits::kLanes + channel;
      return store(partials + offset, convert<Real<T>>(sums));
    }
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i)
      filter_grad[(channel + i) * per_output + weight] = convert<T>(sums.lane[i]);
  }

  GPU_INLINE void operator()(Index item) const {
    // Neighbouring threads have neighbouring channels or, where those lie apart, neighbouring columns.
    const Index inner = channels_last ? channel_groups.take(item) : parts.take(item);
    const Index tap_x = kernel_width.take(item);
    const Reach<Index> taps = tap_tiles[tap_tiles.count.take(item)];
    const Index tap_z = kernel_depth.take(item);
    const Index member = group_in.take(item);
    const Index channel = (channels_last ? inner : item) * Traits::kLanes;
    const Index part = channels_last ? item : inner;
    if (taps.count == 0) return;
    const Index input_channel = group_out.floor(channel) * group_in.value() + member;

    LongSums<Traits, kTileTaps> sums;
    GPU_NO_UNROLL
    for (Index next = part; next < tile_total; next += parts.value()) {
      Index sample = next;
      const Index out_x = width.take(sample);
      const Reach<Index> rows = tiles[tiles.count.take(sample)];
      const Index out_z = depth.take(sample);
      const Index x = axes[2].start(out_x) + tap_x * axes[2].dilation.value();
      const Index z = axes[0].start(out_z) + tap_z * axes[0].dilation.value();
      if (rows.count == 0 || x < 0 || x >= axes[2].in || z < 0 || z >= axes[0].in) continue;

      Sums gradients[kRows];
      Sums values[kRows + kTileTaps - 1];
      output_steps.read(out_grad + output_steps.offset(sample, channel, out_z, out_x), rows, gradients);
      const Index y = axes[1].start(rows.first) + taps.first * axes[1].dilation.value();
      const uint32_t present = input_steps.read(input + input_steps.offset(sample, input_channel, z, x),
                                                {y, rows.count + taps.count - 1, row_step}, values);
      GPU_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (r >= rows.count) break;
        GPU_UNROLL
        for (int t = 0; t < kTileTaps; ++t) {
          if ((present >> (r + t) & 1U) != 0) multiply_add(sums.recent[t], gradients[r], values[r + t]);
        }
      }
      sums.count(rows.count);
    }

    GPU_UNROLL
    for (int t = 0; t < kTileTaps; ++t) {
      if (t >= taps.count) break;
      const Index tap = (tap_z * axes[1].kernel + taps.position(t)) * axes[2].kernel + tap_x;
      write(part, channel, member * filter_input_step + tap * filter_tap_step, sums.total(t));
    }
  }
};

int64_t threads_per_part(const plugin::Convolution& convolution, int64_t lanes) {
  const SlidingAxis<int64_t> rows(convolution.axes[1]);
  const RowTiles<int64_t> tap_tiles(rows.kernel, kTileTaps, rows.tap_step.value());
  return ceil_divide(convolution.out_channels, lanes) * convolution.group_in() * convolution.axes[0].kernel *
         tap_tiles.count.value() * convolution.axes[2].kernel;
}

}  // namespace

DirectFilterGrad::DirectFilterGrad(const Problem& problem, size_t workspace_limit)
    : convolution_(problem),
      order_(convolution_, problem.output(0)),
      sums_(plan_filter_grad_tiles(convolution_, workspace_limit)),
      tiled_(sums_.has_value()) {
  if (tiled_) return;
  const int64_t lanes = channels_pair_up(convolution_) ? kAccessBytes / size_of(problem.dtype()) : 1;
  sums_.emplace(problem.dtype(), convolution_.out_channels, order_.per_output,
                threads_per_part(convolution_, lanes), convolution_.batch * convolution_.out_plane(),
                workspace_limit);
}

void DirectFilterGrad::operator()(const Operands& operands) const {
  if (tiled_) {
    sum_filter_grad_tiles(convolution_, sums_->parts(), operands);
  } else {
    sum_row_tiles(operands);
  }
  sums_->finish(operands.queue, operands.workspace, operands.result);
}

void DirectFilterGrad::sum_row_tiles(const Operands& operands) const {
  const plugin::Convolution& convolution = convolution_;
  const auto& axes = convolution.axes;
  const bool narrow = has_narrow_sizes(convolution) &&
                      convolution.batch * convolution.out_plane() / sums_->parts() <= kLongestTwoLevelSum;
  const bool packable = channels_pair_up(convolution) && can_pack(convolution.dtype, convolution.groups, {});
  const bool packed = packable && alignment_of({operands.first, operands.second}) == kAccessBytes;

  with_traits<Single>(convolution.dtype, narrow, packed, [&](auto traits) {
    using Traits = decltype(traits);
    using T = typename Traits::Element;
    using Index = typename Traits::Index;
    using By = Divisor<Index>;
    const SlidingAxis<Index> rows(axes[1]);
    // The tiles fix the order of the sums, so they must not depend on the run's alignment.
    const RowTiles<Index> tiles(rows.out, packable ? kShortTileRows : kTileRows<Traits>,
                                rows.out_step.value());
    const Correlate<Traits> functor{
        .channels_last = convolution.layout == Layout::NHWC,
        .axes = {SlidingAxis<Index>(axes[0]), rows, SlidingAxis<Index>(axes[2])},
        .row_step = common_step(rows),
        .parts = By(sums_->parts()),
        .channel_groups = By(convolution.out_channels / Traits::kLanes),
        .kernel_width = By(axes[2].kernel),
        .tap_tiles = {rows.kernel, kTileTaps, rows.tap_step.value()},
        .kernel_depth = By(axes[0].kernel),
        .group_in = By(convolution.group_in()),
        .width = By(axes[2].out),
        .tiles = tiles,
        .depth = By(axes[0].out),
        .tile_total = static_cast<Index>(convolution.batch * axes[0].out * tiles.count.value() * axes[2].out),
        .group_out = By(convolution.group_out()),
        .per_output = static_cast<Index>(order_.per_output),
        .filter_input_step = static_cast<Index>(order_.input_step),
        .filter_tap_step = static_cast<Index>(order_.tap_step),
        .input_steps = {convolution, false},
        .output_steps = {convolution, true},
        .input = static_cast<const T*>(operands.first),
        .out_grad = static_cast<const T*>(operands.second),
        .partials = static_cast<Real<T>*>(operands.workspace),
        .filter_grad = static_cast<T*>(operands.result)};
    launch(operands.queue, threads_per_part(convolution, Traits::kLanes) * sums_->parts(), functor);
  });
}

}  // namespace kernels::gpu
