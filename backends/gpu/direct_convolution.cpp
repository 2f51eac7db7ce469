// Convolution and its input gradient, as one gather from a source image into a target image.
#include "sites.hpp"
#include "strips.hpp"

namespace kernels::gpu {
namespace {

template <class F>
struct Convolve {
  using Index = typename F::Index;
  using T = typename F::Element;
  using Sums = Pack<typename F::Sum, F::kLanes>;
  using Totals = Pack<typename F::Total, F::kLanes>;
  static constexpr int kRows = kStripRows<F>;

  bool backward;
  Sites<F> sites;
  Divisor<Index> width;
  Strips<Index> strips;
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

  // The source rows and taps of a strip's first row, rising. Forward, taps fall into several such phases.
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
  GPU_INLINE void add_column(Totals (&sums)[kRows], Index row_count, const Reach<Index>& rows,
                             const T* column, const T* weights) const {
    GPU_NO_UNROLL
    for (Index done = 0; done < rows.count; done += kStripTaps) {
      const Index taps = least<Index>(kStripTaps, rows.count - done);
      Pack<T, F::kLanes> factors[kStripTaps]{};
      GPU_UNROLL
      for (int t = 0; t < kStripTaps; ++t) {
        if (t < taps)
          factors[t] = load<F::kLanes>(weights + rows.tap_of(done + t) * axes[2].kernel * filter_tap_step);
      }
      Sums values[kRows + kStripTaps - 1];
      const uint32_t present =
          source_steps.read(column, {rows.position(done), row_count + taps - 1, rows.step}, values);
      GPU_UNROLL
      for (int t = 0; t < kStripTaps; ++t) {
        if (t >= taps) break;
        const Sums factor = convert<typename F::Sum>(factors[t]);
        GPU_UNROLL
        for (int r = 0; r < kRows; ++r) {
          if ((present >> (r + t) & 1U) != 0) multiply_add(sums[r], factor, values[r + t]);
        }
      }
    }
  }

  GPU_INLINE void operator()(Index item) const {
    const auto site = sites.locate(item);
    Index z = site.position;
    const Index x = width.take(z);
    const Reach<Index> strip = strips[strips.count.take(z)];
    if (strip.count == 0) return;
    const Reach<Index> deep = sources(axes[0], z);
    const Reach<Index> across = sources(axes[2], x);
    const Index phases = backward ? 1 : least(axes[1].kernel, axes[1].tap_step.value());
    Index group = site.channel;
    const Index member = group_targets.take(group);

    Totals sums[kRows]{};
    GPU_NO_UNROLL
    for (Index phase = 0; phase < phases; ++phase) {
      const Reach<Index> rows = source_rows(strip.first, phase);
      GPU_NO_UNROLL
      for (Index c = 0; c < (F::kAdjacent ? 1 : group_sources); ++c) {
        const Index channel = group * group_sources + c;
        const T* const weights =
            filter + (backward ? channel * filter_output_step + member * filter_input_step
                               : site.channel * filter_output_step + c * filter_input_step);
        GPU_NO_UNROLL
        for (Index i = 0; i < deep.count; ++i) {
          GPU_NO_UNROLL
          for (Index j = 0; j < across.count; ++j) {
            const Index tap = deep.tap_of(i) * axes[1].kernel * axes[2].kernel + across.tap_of(j);
            add_column(
                sums, strip.count, rows,
                source + source_steps.offset(site.sample, channel, deep.position(i), across.position(j)),
                weights + tap * filter_tap_step);
          }
        }
      }
    }

    Sums offsets{};
    if (bias) offsets = convert<typename F::Sum>(load<F::kLanes>(bias + site.channel));
    T* const column = target + target_steps.offset(site.sample, site.channel, z, x);
    GPU_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (r >= strip.count) break;
      GPU_UNROLL
      for (int i = 0; i < F::kLanes; ++i) sums[r].lane[i] += offsets.lane[i];
      store(column + strip.position(r) * target_steps.row, convert<T>(sums[r]));
    }
  }
};

size_t filter_bytes(const plugin::Convolution& convolution) {
  return convolution.out_channels * convolution.group_in() * convolution.taps() * size_of(convolution.dtype);
}

}  // namespace

DirectConvolution::DirectConvolution(const Problem& problem)
    : convolution_(problem),
      order_(convolution_, problem.input(1)),
      backward_(problem.direction() == plugin::Direction::input_grad) {
  const int64_t terms =
      (backward_ ? convolution_.group_out() : convolution_.group_in()) * convolution_.taps();
  narrow_ = has_narrow_sizes(convolution_) && terms <= kLongestFloatSum;
  if (channels_pair_up(convolution_) && filter_bytes(convolution_) <= problem.raw().workspace_limit) {
    reorder_ =
        StridedCopy::transposition(1, convolution_.groups, convolution_.taps(), size_of(problem.dtype()));
  }
}

size_t DirectConvolution::workspace_bytes() const { return reorder_ ? filter_bytes(convolution_) : 0; }

void DirectConvolution::run(const Run& run) const {
  const plugin::Convolution& convolution = convolution_;
  if (reorder_) (*reorder_)(Queue::of(run), run.input(1), run.workspace());
  const bool packed = reorder_ && can_pack(convolution.dtype, convolution.groups,
                                           {run.input(0), run.input(2), run.output(0)});
  const auto extent = [&](size_t i) { return backward_ ? convolution.axes[i].in : convolution.axes[i].out; };
  const int64_t channels = backward_ ? convolution.in_channels : convolution.out_channels;

  with_form<Single>(convolution.dtype, narrow_, packed, [&](auto form) {
    using F = decltype(form);
    using T = typename F::Element;
    using Index = typename F::Index;
    const SlidingAxis<Index> rows(convolution.axes[1]);
    const Strips<Index> strips(extent(1), kStripRows<F>,
                               backward_ ? common_step(rows) : rows.out_step.value());
    const Sites<F> sites({convolution.batch, channels, convolution.layout == Layout::NHWC},
                         extent(0) * strips.count.value() * extent(2));
    const Convolve<F> body{
        .backward = backward_,
        .sites = sites,
        .width = Divisor<Index>(extent(2)),
        .strips = strips,
        .axes = {SlidingAxis<Index>(convolution.axes[0]), rows, SlidingAxis<Index>(convolution.axes[2])},
        .forward_step = common_step(rows),
        .group_targets = Divisor<Index>(channels / convolution.groups),
        .group_sources = static_cast<Index>(backward_ ? convolution.group_out() : convolution.group_in()),
        .filter_output_step = static_cast<Index>(reorder_ ? 1 : order_.per_output),
        .filter_input_step = static_cast<Index>(order_.input_step),
        .filter_tap_step = static_cast<Index>(reorder_ ? channels : order_.tap_step),
        .source_steps = {convolution, backward_},
        .target_steps = {convolution, !backward_},
        .source = run.input<T>(0),
        .filter = reorder_ ? run.workspace<T>() : run.input<T>(1),
        .bias = run.input<T>(2),
        .target = run.output<T>(0)};
    launch(Queue::of(run), sites.items(), body);
  });
}

}  // namespace kernels::gpu
