// One thread's steps, with vectors across channels.
#if defined(KERNELS_CPU_DEPTHWISE_CHANNEL_WORKER) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_CHANNEL_WORKER
#undef KERNELS_CPU_DEPTHWISE_CHANNEL_WORKER
#else
#define KERNELS_CPU_DEPTHWISE_CHANNEL_WORKER
#endif

#include "conv/depthwise/channel_source.hpp"
#include "conv/depthwise/masked_stencil.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// Weights and their gradients have, for each block, a vector per tap and then one per bias.
template <class RealType>
struct ChannelPlan {
  using Real = RealType;
  using Format = ChannelFormat<Real>;

  Job job;
  ChannelTiling tiling;
  Format source, target, filter, bias, bias_grad;

  template <class T>
  static ChannelPlan of(const Job& job, int threads) {
    const auto format = [&](Layout layout, int64_t slices, int64_t pixels, int64_t multiplier = 1) {
      return Format::template of<T>(layout, job.channels, slices, pixels, multiplier);
    };
    return {job,
            ChannelTiling(job, kLanes<T>, sizeof(Real), threads),
            format(job.layout, job.depth.sources(), job.height.sources() * job.width.sources(),
                   job.source_multiplier()),
            format(job.layout, job.depth.targets(), job.height.targets() * job.width.targets(),
                   job.target_multiplier()),
            format(Layout::NCHW, 1, job.taps()),
            format(Layout::NCHW, 1, job.target_multiplier()),
            format(Layout::NCHW, 1, job.source_multiplier())};
  }

  int64_t bias_offset(int64_t slice = 0) const {
    return (job.taps() + slice % job.multiplier) * kLanes<Real>;
  }
  int64_t weights_block() const { return (job.taps() + job.multiplier) * kLanes<Real>; }
  int64_t weights_size() const { return tiling.blocks * weights_block(); }
  int64_t sums_size() const { return job.has_sums() ? weights_size() : 0; }

  // Loads or stores the channels' part of a filter, a bias or a gradient of theirs, if there is one.
  template <class Byte, class Tile>
  void move_weights(const Format& format, Byte* tensor, Range channels, Tile* tile) const {
    if (tensor == nullptr) return;
    format.move(tensor + format.byte_offset(0, channels.begin, 0, 0), tile,
                format.patch(channels.size(), format.channel_stride, weights_block()));
  }

  void store_sums(const Run& run, int64_t chunk, const Real* sums) const {
    if (!job.has_sums()) return;
    const Range channels = tiling.channels_of(chunk, job);
    move_weights(filter, run.output<char>(job.roles.filter_grad), channels, sums);
    move_weights(bias_grad, run.output<char>(job.roles.bias_grad), channels, sums + bias_offset());
  }
};

template <class Real>
class ChannelWorker {
 public:
  using Plan = ChannelPlan<Real>;

  ChannelWorker(const Plan& plan, const Run* run, Arena& arena)
      : plan_(plan),
        job_(plan.job),
        tiling_(plan.tiling),
        run_(run),
        source_(job_, tiling_, plan.source, arena),
        target_stride_(block_stride<Real>(tiling_.rows * tiling_.columns)),
        target_(arena.take<Real>(tiling_.target_in_place ? 0 : tiling_.blocks * target_stride_)),
        weights_(arena.take<Real>(job_.convolves ? plan.weights_size() : 0)),
        sums_(arena, plan.sums_size()),
        sweeps_(arena.take<Sweep>(job_.width.most_sweeps(tiling_.columns))),
        pairs_(arena.take<RowPair>(tiling_.rows * job_.depth.taps() * job_.height.taps())),
        pairs_end_(arena.take<const RowPair*>(tiling_.rows)),
        prefetch_(arena.take<PrefetchQueue::Run>(PrefetchQueue::kCapacity)) {}

  void work(int64_t chunk, Range steps, Real* total) {
    channels_ = tiling_.channels_of(chunk, job_);
    if (job_.convolves) {
      std::fill_n(weights_, plan_.weights_size(), Real{0});
      plan_.move_weights(plan_.filter, run_->input<char>(job_.roles.filter), channels_, weights_);
      plan_.move_weights(plan_.bias, run_->input<char>(job_.roles.bias), channels_,
                         weights_ + plan_.bias_offset());
    }
    walk(steps, job_.convolves, kCorrelate<Real>, total);
    if (job_.sums_taps && sums_.has_nan()) walk(steps, false, correlate_masked<Real>, total);
  }

 private:
  int64_t blocks() const { return ceil_div(channels_.size(), kLanes<Real>); }
  int64_t strips() const { return step_.rows.size() * ceil_div(step_.columns.size(), kStrip); }

  void walk(Range steps, bool convolves, SweepLoop<Real> correlate, Real* total) {
    sums_.start(total);
    step_.sample = -1;
    Step step = tiling_.step(steps.begin, job_);
    for (int64_t index = steps.begin; index < steps.end; ++index) {
      enter(step);
      tiling_.advance(step, job_);
      prefetch_.clear();
      if (job_.exceeds_caches && index + 1 < steps.end) queue_prefetches(step);
      if (job_.sums_source) sum_source();
      if (job_.sums_taps) {
        const char* partner = run_->input<char>(job_.roles.partner);
        move_target(partner);
        sweep(correlate, partner, sums_.recent());
        sums_.count(step_.rows.size() * strips_per_tap_);
      }
      if (convolves) {
        char* result = run_->output<char>(job_.roles.result);
        sweep(kConvolve<Real>, result, weights_);
        move_target(result);
      }
    }
    sums_.settle();
  }

  // Brings the tables and the source up to date with a step.
  void enter(const Step& step) {
    const Step last = std::exchange(step_, step);
    const bool new_columns = step.columns != last.columns;
    if (new_columns) {
      sweep_count_ = job_.width.plan_sweeps(step.columns, sweeps_);
      strips_per_tap_ = job_.width.strips_per_tap(step.columns.size());
    }
    if (new_columns || step.sample != last.sample) {
      source_.open(run_->input<char>(job_.roles.source), channels_, step);
    }
    if (new_columns || step.rows != last.rows || step.slice != last.slice) {
      source_.move_to(step);
      pair_rows();
    }
    source_.stage();
  }

  void pair_rows() const {
    RowPair* pair = pairs_;
    const depthwise::Mapping height = job_.height;
    for (int64_t row = step_.rows.begin; row < step_.rows.end; ++row) {
      for (int64_t z = 0; z < job_.depth.taps(); ++z) {
        const int64_t slice = job_.source_slice(step_.slice, z);
        for (int64_t y = 0; slice >= 0 && y < height.taps(); ++y) {
          const int64_t source_row = height.source(row, y);
          if (source_row < 0) continue;
          *pair++ = {source_.offset(slice, source_row),
                     (z * height.taps() + y) * job_.width.taps() * kLanes<Real>};
        }
      }
      pairs_end_[row - step_.rows.begin] = pair;
    }
  }

  // Calls visit(byte offset, row, pixels) for each run of consecutive pixels in some rows of an image.
  template <class Visit>
  HWY_INLINE void for_each_run(const ChannelFormat<Real>& format, int64_t width, const Step& box,
                               const Visit& visit) const {
    const int64_t joined = box.columns.size() == width ? box.rows.size() : 1;
    for (int64_t row = box.rows.begin; row < box.rows.end; row += joined) {
      visit(format.byte_offset(box.sample, channels_.begin, box.slice, row * width + box.columns.begin),
            row - box.rows.begin, joined * box.columns.size());
    }
  }

  void queue_prefetches(const Step& next) {
    const auto queue = [&](const char* tensor, const ChannelFormat<Real>& format, int64_t width,
                           const Step& box) HWY_ATTR {
      for_each_run(format, width, box, [&](int64_t offset, int64_t /*row*/, int64_t pixels) HWY_ATTR {
        format.prefetch(tensor + offset, channels_.size(), pixels, prefetch_);
      });
    };
    // Of the source, only the last slice is new, and only the rows after this step's.
    Step source{.sample = next.sample,
                .columns = job_.width.needed(next.columns),
                .slice = std::max<int64_t>(0, job_.depth.needed({next.slice, next.slice + 1}).end - 1),
                .rows = job_.height.needed(next.rows)};
    if (next.rows.begin == step_.rows.end) source.rows.begin = source_.rows().end;
    queue(run_->input<char>(job_.roles.source), plan_.source, job_.width.sources(), source);
    if (job_.sums_taps) {
      queue(run_->input<char>(job_.roles.partner), plan_.target, job_.width.targets(), next);
    }
    if (job_.convolves) {
      queue(run_->output<char>(job_.roles.result), plan_.target, job_.width.targets(), next);
    }
    prefetch_.spread_over(strips() * blocks() * job_.stencil_passes());
  }

  // Loads the step's part of the partner, or stores its part of the result.
  template <class Byte>
  void move_target(Byte* tensor) const {
    if (tiling_.target_in_place) return;
    const ChannelFormat<Real>& format = plan_.target;
    for_each_run(format, job_.width.targets(), step_,
                 [&](int64_t offset, int64_t row, int64_t pixels) HWY_ATTR {
                   format.move(tensor + offset, target_ + row * step_.columns.size() * kLanes<Real>,
                               format.patch(channels_.size(), pixels, target_stride_));
                 });
  }

  void sweep(SweepLoop<Real> loop, const char* tensor, Real* weights) {
    View<Real> target = tile_view(target_, target_stride_, channels_);
    int64_t row_pixels = step_.columns.size();
    if (tiling_.target_in_place) {
      row_pixels = job_.width.targets();
      tensor += plan_.target.byte_offset(step_.sample, channels_.begin, step_.slice,
                                         step_.rows.begin * row_pixels + step_.columns.begin);
      // Only `convolve` writes to the target, which is then an output.
      target = tensor_view(reinterpret_cast<Real*>(const_cast<char*>(tensor)), plan_.target, channels_);
    }
    const Operands<Real> operands{.source = source_.view(),
                                  .target = target,
                                  .target_row = row_pixels * target.pixel,
                                  .weights = weights,
                                  .weights_block = plan_.weights_block(),
                                  .bias = plan_.bias_offset(step_.slice),
                                  .blocks = blocks(),
                                  .pairs = pairs_,
                                  .pairs_end = {pairs_end_, pairs_end_ + step_.rows.size()},
                                  .prefetch = &prefetch_};
    for (const Sweep& each : std::span(sweeps_, sweep_count_)) loop(each, operands);
  }

  void sum_source() {
    const View<const Real> view = source_.view();
    const Range slices = job_.depth.owned({step_.slice, step_.slice + 1});
    const Range rows = job_.height.owned(step_.rows);
    const int64_t columns = job_.width.owned(step_.columns).size();
    for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
      Real* sums = sums_.recent() + plan_.bias_offset(slice);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t column = 0; column < columns; column += kPlainSumVectors) {
          const int64_t first = source_.offset(slice, row) + column * view.pixel;
          for (int64_t block = 0; block < blocks(); ++block) {
            add_vectors(view.at(block) + first, view.pixel, std::min(kPlainSumVectors, columns - column),
                        sums + block * plan_.weights_block());
          }
          sums_.count(1);
        }
      }
    }
  }

  const Plan& plan_;
  const Job& job_;
  const ChannelTiling& tiling_;
  const Run* run_;
  ChannelSource<Real> source_;
  int64_t target_stride_;
  Real* target_;  // the partner, and then the result
  Real* weights_;
  Sums<Real> sums_;
  Sweep* sweeps_;
  RowPair* pairs_;
  const RowPair** pairs_end_;
  PrefetchQueue prefetch_;

  Range channels_;
  Step step_{};
  int64_t sweep_count_ = 0;
  int64_t strips_per_tap_ = 0;  // in a row of the step
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
