// One thread's steps, with vectors along the rows of a plane. The inner loops see the plane turned on its
// side: they sweep down its columns, a block is a vector's width of them, and their "rows" are the target's
// phases.
#if defined(KERNELS_CPU_DEPTHWISE_ROW_WORKER) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_ROW_WORKER
#undef KERNELS_CPU_DEPTHWISE_ROW_WORKER
#else
#define KERNELS_CPU_DEPTHWISE_ROW_WORKER
#endif

#include <cmath>

#include "conv/depthwise/driver.hpp"
#include "conv/depthwise/masked_stencil.hpp"
#include "conv/depthwise/row_staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using depthwise::RowTiling;

// Weights and their gradients have a vector per tap, column by column, and then one for the bias.
template <class RealType>
struct RowPlan {
  using Real = RealType;

  Job job;
  RowTiling tiling;
  RowFormat<Real> format;

  template <class T>
  static RowPlan of(const Job& job, int threads) {
    return {job, RowTiling(job, kLanes<T>, sizeof(Real), threads), RowFormat<Real>::template of<T>()};
  }

  int64_t bias_offset() const { return job.taps() * kLanes<Real>; }
  int64_t weights_size() const { return bias_offset() + kLanes<Real>; }
  int64_t sums_size() const { return job.has_sums() ? weights_size() : 0; }

  // Calls visit(index in the filter, offset among the weights).
  template <class Visit>
  HWY_INLINE void for_each_tap(int64_t channel, const Visit& visit) const {
    int64_t index = channel * job.taps();
    for (int64_t y = 0; y < job.height.taps(); ++y) {
      for (int64_t x = 0; x < job.width.taps(); ++x) {
        visit(index++, (x * job.height.taps() + y) * kLanes<Real>);
      }
    }
  }

  void store_sums(const Run& run, int64_t channel, const Real* sums) const {
    const Tag<Real> d;
    const auto write = [&](size_t role, int64_t index, int64_t offset) HWY_ATTR {
      format.write(run.output(role), index, hn::ReduceSum(d, hn::Load(d, sums + offset)));
    };
    if (job.sums_taps) {
      for_each_tap(channel, [&](int64_t index, int64_t offset)
                                HWY_ATTR { write(job.roles.filter_grad, index, offset); });
    }
    if (job.sums_source) write(job.roles.bias_grad, channel, bias_offset());
  }
};

template <class Real>
class RowWorker {
 public:
  using Plan = RowPlan<Real>;

  RowWorker(const Plan& plan, const Run* run, Arena& arena)
      : plan_(plan),
        job_(plan.job),
        tiling_(plan.tiling),
        run_(run),
        source_(arena.take<Real>(source_size())),
        partner_(arena.take<Real>(partner_size())),
        result_(arena.take<Real>(job_.convolves && !tiling_.result_in_place ? target_size() : 0)),
        real_sources_(arena.take<Real>(tiling_.source.pitch())),
        real_targets_(arena.take<Real>(tiling_.target.pitch())),
        weights_(arena.take<Real>(plan.weights_size())),
        sums_(arena, plan.sums_size()),
        sweeps_(arena.take<Sweep>(job_.height.most_sweeps(tiling_.rows))),
        pairs_(arena.take<RowPair>(job_.width.taps())),
        prefetch_(arena.take<PrefetchQueue::Run>(PrefetchQueue::kCapacity)) {
    if (run == nullptr) return;
    std::fill_n(source_, source_size(), Real{0});
    std::fill_n(partner_, partner_size(), Real{0});
    RowPair* end = pairs_;
    for (int64_t phase = 0; phase < tiling_.target.phases; ++phase) {
      pairs_end_[phase] = end = std::ranges::copy(tiling_.phase_pairs[phase], end).out;
    }
  }

  void work(int64_t channel, Range steps, Real* total) {
    SweepLoop<Real> convolve = nullptr;
    if (job_.convolves) convolve = load_weights(channel) ? kConvolve<Real> : masked(convolve_masked<Real>);
    walk(channel, steps, convolve, kCorrelate<Real>, total);
    if (job_.sums_taps && sums_.has_nan())
      walk(channel, steps, nullptr, masked(correlate_masked<Real>), total);
  }

 private:
  struct Band {
    int64_t sample;
    int64_t channel;
    Range rows;
    Range source_rows;
  };

  int64_t source_size() const { return tiling_.source_rows * tiling_.source.pitch(); }
  int64_t target_size() const { return tiling_.rows * tiling_.target.pitch(); }
  int64_t partner_size() const { return job_.sums_taps ? target_size() : 0; }
  int64_t blocks() const { return tiling_.target.phase_pitch / kLanes<Real>; }
  int64_t strips(const Band& band) const {
    return ceil_div(band.rows.size(), kStrip) * blocks() * tiling_.target.phases;
  }

  // Makes the masks that a masked loop reads, and returns that loop.
  SweepLoop<Real> masked(SweepLoop<Real> loop) const {
    const auto mark_pixels = [](const RowShape& shape, Real* row) {
      std::fill_n(row, shape.pitch(), Real{0});
      for (int64_t pixel = 0; pixel < shape.pixels; ++pixel) row[shape.place_of(pixel)] = 1;
    };
    mark_pixels(tiling_.source, real_sources_);
    mark_pixels(tiling_.target, real_targets_);
    return loop;
  }

  // With no `convolve`, it leaves the result alone.
  void walk(int64_t channel, Range steps, SweepLoop<Real> convolve, SweepLoop<Real> correlate, Real* total) {
    sums_.start(total);
    Band band = band_at(steps.begin / tiling_.bands, channel, steps.begin % tiling_.bands * tiling_.rows);
    for (int64_t index = steps.begin; index < steps.end; ++index) {
      const Band next = after(band);
      prefetch_.clear();
      if (job_.exceeds_caches && next.channel < job_.channels) queue_prefetches(next, band);
      run_band(band, convolve, correlate);
      band = next;
    }
    sums_.settle();
  }

  Band band_at(int64_t sample, int64_t channel, int64_t row) const {
    const Range rows{row, std::min(row + tiling_.rows, job_.height.targets())};
    return {sample, channel, rows, job_.height.needed(rows)};
  }
  Band after(const Band& band) const {
    if (band.rows.end < job_.height.targets()) return band_at(band.sample, band.channel, band.rows.end);
    return band.sample + 1 < job_.batch ? band_at(band.sample + 1, band.channel, 0)
                                        : band_at(0, band.channel + 1, 0);
  }

  // Where a band starts in the source, and in the partner or the result, in bytes.
  int64_t source_start(const Band& band) const {
    const int64_t plane = band.sample * job_.channels + band.channel;
    return (plane * job_.source_plane() + band.source_rows.begin * tiling_.source.pixels) *
           plan_.format.element_bytes;
  }
  int64_t target_start(const Band& band) const {
    const int64_t plane = band.sample * job_.channels + band.channel;
    return (plane * job_.target_plane() + band.rows.begin * tiling_.target.pixels) *
           plan_.format.element_bytes;
  }

  // Returns whether the filter is finite.
  bool load_weights(int64_t channel) const {
    const Tag<Real> d;
    const void* filter = run_->input(job_.roles.filter);
    const void* bias = run_->input(job_.roles.bias);
    bool is_finite = true;
    plan_.for_each_tap(channel, [&](int64_t index, int64_t offset) HWY_ATTR {
      const Real weight = plan_.format.read(filter, index);
      is_finite &= std::isfinite(weight);
      hn::Store(hn::Set(d, weight), d, weights_ + offset);
    });
    hn::Store(hn::Set(d, bias == nullptr ? 0 : plan_.format.read(bias, channel)), d,
              weights_ + plan_.bias_offset());
    return is_finite;
  }

  void queue_prefetches(const Band& next, const Band& band) {
    const int64_t source_bytes = next.source_rows.size() * tiling_.source.pixels * plan_.format.element_bytes;
    const int64_t target_bytes = next.rows.size() * tiling_.target.pixels * plan_.format.element_bytes;
    if (job_.sums_taps) {
      prefetch_.add(run_->input<char>(job_.roles.partner) + target_start(next), target_bytes);
    }
    prefetch_.add(run_->input<char>(job_.roles.source) + source_start(next), source_bytes);
    if (job_.convolves) {
      prefetch_.add(run_->output<char>(job_.roles.result) + target_start(next), target_bytes);
    }
    prefetch_.spread_over(strips(band) * job_.stencil_passes());
  }

  void run_band(const Band& band, SweepLoop<Real> convolve, SweepLoop<Real> correlate) {
    if (band.rows != swept_rows_) {
      swept_rows_ = band.rows;
      sweep_count_ = job_.height.plan_sweeps(band.rows, sweeps_);
      strips_per_tap_ = job_.height.strips_per_tap(band.rows.size());
      blocks_at_once_ = std::max<int64_t>(1, depthwise::kMostParts / strips_per_tap_);
    }
    const RowFormat<Real>& format = plan_.format;
    format.load(run_->input<char>(job_.roles.source) + source_start(band), source_, tiling_.source,
                band.source_rows.size());
    if (job_.sums_source) sum_source(band);
    if (job_.sums_taps) {
      format.load(run_->input<char>(job_.roles.partner) + target_start(band), partner_, tiling_.target,
                  band.rows.size());
      for (int64_t first = 0; first < blocks(); first += blocks_at_once_) {
        const Range part{first, std::min(first + blocks_at_once_, blocks())};
        sweep(correlate, part, partner_, tiling_.target.pitch(), sums_.recent());
        sums_.count(part.size() * strips_per_tap_);
      }
    }
    if (convolve == nullptr) return;
    char* result = run_->output<char>(job_.roles.result) + target_start(band);
    if (tiling_.result_in_place) {
      sweep(convolve, {0, blocks()}, reinterpret_cast<Real*>(result), tiling_.target.pixels, weights_);
    } else {
      sweep(convolve, {0, blocks()}, result_, tiling_.target.pitch(), weights_);
      format.store(result, result_, tiling_.target, band.rows.size());
    }
  }

  // Runs the band's sweeps on some blocks. In a tensor's own rows, the last block overlaps the one before it.
  void sweep(SweepLoop<Real> loop, Range part, Real* target, int64_t pitch, Real* weights) {
    const int64_t first = part.begin * kLanes<Real>;
    const int64_t last_block = std::min(pitch, tiling_.target.phase_pitch) - kLanes<Real> - first;
    const Operands<Real> operands{
        .source = {source_ + first, tiling_.source.pitch(), kLanes<Real>, last_block},
        .target = {target + first, pitch, kLanes<Real>, last_block},
        .target_row = tiling_.target.phase_pitch,
        .weights = weights,
        .weights_block = 0,
        .bias = plan_.bias_offset(),
        .blocks = part.size(),
        .pairs = pairs_,
        .pairs_end = std::span(pairs_end_).first(tiling_.target.phases),
        .prefetch = &prefetch_,
        .real_sources = real_sources_ + first,
        .real_targets = real_targets_ + first};
    for (const Sweep& each : std::span(sweeps_, sweep_count_)) loop(each, operands);
  }

  // The rows that a band owns come first in its tile.
  void sum_source(const Band& band) {
    const int64_t vectors = job_.height.owned(band.rows).size() * tiling_.source.pitch() / kLanes<Real>;
    for (int64_t i = 0; i < vectors; i += kPlainSumVectors) {
      add_vectors(source_ + i * kLanes<Real>, kLanes<Real>, std::min(kPlainSumVectors, vectors - i),
                  sums_.recent() + plan_.bias_offset());
      sums_.count(1);
    }
  }

  const Plan& plan_;
  const Job& job_;
  const RowTiling& tiling_;
  const Run* run_;
  Real* source_;
  Real* partner_;
  Real* result_;
  Real* real_sources_;
  Real* real_targets_;
  Real* weights_;
  Sums<Real> sums_;
  Sweep* sweeps_;
  RowPair* pairs_;
  PrefetchQueue prefetch_;
  std::array<const RowPair*, 2> pairs_end_{};
  Range swept_rows_;
  int64_t sweep_count_ = 0;
  int64_t strips_per_tap_ = 0;  // in a block of the band
  int64_t blocks_at_once_ = 0;  // whose terms of the filter's gradient may go into one running sum
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
