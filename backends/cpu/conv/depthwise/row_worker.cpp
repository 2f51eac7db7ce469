// One thread's bands, with vectors along the rows of a plane. The microkernels see the plane turned on its
// side: a Conv1d runs down its columns, a block is a vector's width of them, and their rows are the target's
// phases.
#include <cmath>
#include <numeric>

#include "conv/depthwise/row_plan.hpp"
#include "conv/depthwise/worker.hpp"

namespace kernels::cpu::depthwise {
namespace {

template <class Real>
class RowWorker {
 public:
  using Plan = RowPlan;

  RowWorker(const Plan& plan, const Config<Real>& config, const Run* run, std::byte* epilogue_sums,
            Arena& arena)
      : plan_(plan),
        job_(plan.job),
        config_(config),
        run_(run),
        epilogue_sums_(epilogue_sums),
        source_(arena.take<Real>(plan.source_rows * plan.source.pitch())),
        partner_(arena.take<Real>(job_.sums_taps ? plan.rows * plan.target.pitch() : 0)),
        weights_(arena.take<Real>(job_.weights_block())),
        real_sources_(arena.take<Real>(plan.source.pitch())),
        real_targets_(arena.take<Real>(plan.target.pitch())),
        result_(
            arena.take<Real>(job_.convolves && !plan.result_in_place ? plan.rows * plan.target.pitch() : 0)),
        gradients_(job_, config, 1, arena),
        most_convs_(job_.height.most_convs(plan.rows)),
        convs_(arena.take<Conv1d>(std::min(plan.bands, tuning::kKeptBands) * most_convs_)),
        pairs_end_{plan.pairs.data() + plan.first_phase_pairs, plan.pairs.data() + plan.pairs.size()} {
    // All that precedes the result starts as zeros, and packing leaves those that are padding.
    if (run == nullptr) return;
    std::fill(source_, result_, Real{0});
    // An instruction set that is not tuned may have only the masked microkernels.
    if (config.convolve == config.convolve_masked) with_masks(config.convolve);
  }

  void operator()(int64_t channel, Range bands, Real* totals) {
    Microkernel<Real> convolve = nullptr;
    if (job_.convolves)
      convolve = pack_weights(channel) ? config_.convolve : with_masks(config_.convolve_masked);
    gradients_.start(totals);
    if (!walk(channel, bands, convolve, config_.correlate) || !job_.sums_taps) return;
    gradients_.start_checking(job_.lanes);
    walk(channel, bands, nullptr, with_masks(config_.correlate_masked));
  }

  // Every lane holds a part of the channel's gradient.
  static void store(const Plan& plan, const Run& run, int64_t channel, Range vectors, Real* sums) {
    const int64_t lanes = plan.job.lanes;
    for (Real* sum = sums + vectors.begin * lanes; sum != sums + vectors.end * lanes; sum += lanes) {
      *sum = std::reduce(sum, sum + lanes);
    }
    plan.job.unpack_gradients(run, {channel, channel + 1}, vectors, sums);
  }

 private:
  // What the bands at one place have in common, in every plane.
  struct BandPlan {
    Range rows, source_rows;
    std::span<const Conv1d> convs;
    int64_t strips_per_tap;  // in a block
    int64_t blocks_at_once;  // whose terms of the filter's gradient may go into one running sum
  };

  struct Band {
    int64_t sample;
    int64_t channel;
    int64_t index;  // in its plane
    const BandPlan* plan;
  };

  // Returns whether the filter is finite.
  bool pack_weights(int64_t channel) const {
    job_.pack_weights(*run_, channel, 0, job_.lanes, weights_);
    bool is_finite = true;
    for (int64_t tap = 0; tap < job_.taps(); ++tap) is_finite &= std::isfinite(weights_[tap * job_.lanes]);
    return is_finite;
  }

  // Makes the masks that a masked microkernel reads, and returns it.
  Microkernel<Real> with_masks(Microkernel<Real> microkernel) const {
    for (int64_t i = 0; i < plan_.source.pixels; ++i) real_sources_[plan_.source.place_of(i)] = 1;
    for (int64_t i = 0; i < plan_.target.pixels; ++i) real_targets_[plan_.target.place_of(i)] = 1;
    return microkernel;
  }

  // With no `convolve`, it leaves the result alone. Returns whether a gradient is NaN.
  bool walk(int64_t channel, Range bands, Microkernel<Real> convolve, Microkernel<Real> correlate) {
    Band band = band_at(bands.begin / plan_.bands, channel, bands.begin % plan_.bands);
    for (int64_t index = bands.begin; index < bands.end; ++index) {
      const Band next = after(band);
      prefetch_.clear();
      if (job_.prefetches && next.channel < job_.channels) queue_prefetches(next, band);
      run_band(band, convolve, correlate);
      if (gradients_.has_confirmed_all()) return true;
      band = next;
    }
    return gradients_.settle();
  }

  Band band_at(int64_t sample, int64_t channel, int64_t index) {
    const Range rows = Tiling{job_.height.targets(), plan_.rows}[index];
    // The first band has a slot of its own, so that no band evicts the one before it.
    const int64_t slot = index == 0 ? 0 : (index - 1) % (tuning::kKeptBands - 1) + 1;
    BandPlan& kept = kept_[slot];
    if (kept.rows != rows) {
      Conv1d* convs = convs_ + slot * most_convs_;
      const int64_t strips = job_.height.strips_per_tap(rows.size());
      kept = {rows,
              job_.height.needed(rows),
              {convs, convs + job_.height.plan_convs(rows, job_.width.taps(), convs)},
              strips,
              std::max<int64_t>(1, kMostParts / strips)};
    }
    return {sample, channel, index, &kept};
  }
  Band after(const Band& band) {
    if (band.index + 1 < plan_.bands) return band_at(band.sample, band.channel, band.index + 1);
    return band.sample + 1 < job_.batch ? band_at(band.sample + 1, band.channel, 0)
                                        : band_at(0, band.channel + 1, 0);
  }

  // A band's rows, as they lie in a tensor.
  static ImageBlock rows_of(const Band& band, const PackedRow& row, Range rows) {
    return {{band.sample, 0, rows.begin, 0},
            band.channel,
            {{{row.pixels, kWidth, 1, 1}, {rows.size(), kHeight, 1, row.pixels}}}};
  }

  void queue_prefetches(const Band& next, const Band& band) {
    const ImageBlock targets = rows_of(next, plan_.target, next.plan->rows);
    if (job_.partner) job_.partner->prefetch(prefetch_, *run_, targets);
    job_.source->prefetch(prefetch_, *run_, rows_of(next, plan_.source, next.plan->source_rows));
    if (job_.result) job_.result->prefetch(prefetch_, *run_, targets);
    prefetch_.start(ceil_div(band.plan->rows.size(), kStrip) * blocks_ * plan_.target.phases *
                    job_.microkernel_passes());
  }

  void pack(const Prologue& image, const Band& band, Range rows, const PackedRow& row, Real* to) const {
    row.for_each_block(band.sample, band.channel, rows,
                       [&](const ImageBlock& block, int64_t place) { image.pack(*run_, block, to + place); });
  }

  void run_band(const Band& band, Microkernel<Real> convolve, Microkernel<Real> correlate) {
    pack(*job_.source, band, band.plan->source_rows, plan_.source, source_);
    if (job_.sums_source) sum_source(band);
    if (job_.sums_taps) {
      pack(*job_.partner, band, band.plan->rows, plan_.target, partner_);
      for (int64_t first = 0; first < blocks_; first += band.plan->blocks_at_once) {
        const Range part{first, std::min(first + band.plan->blocks_at_once, blocks_)};
        apply(correlate, band, part, partner_, plan_.target.pitch(), gradients_.recent());
        gradients_.count(part.size() * band.plan->strips_per_tap);
      }
    }
    if (convolve == nullptr) return;
    const Epilogue& result = *job_.result;
    if (plan_.result_in_place) {
      const ImageBlock block = rows_of(band, plan_.target, band.plan->rows);
      auto* sums = reinterpret_cast<Real*>(result.address(*run_, block.offset_in(result.image())));
      apply(convolve, band, {0, blocks_}, sums, plan_.target.pixels, weights_);
      return result.finish(*run_, sums, block, epilogue_sums_);
    }
    apply(convolve, band, {0, blocks_}, result_, plan_.target.pitch(), weights_);
    plan_.target.for_each_block(band.sample, band.channel, band.plan->rows,
                                [&](const ImageBlock& block, int64_t place) {
                                  result.finish(*run_, result_ + place, block, epilogue_sums_);
                                });
  }

  // Runs a microkernel over some blocks of the band. In a tensor's rows, the last overlaps the one before it.
  void apply(Microkernel<Real> microkernel, const Band& band, Range blocks, Real* target, int64_t pitch,
             Real* weights) {
    const int64_t first = blocks.begin * job_.lanes;
    const Operands<Real> operands{
        .source = source_ + first,
        .source_pixel = plan_.source.pitch(),
        .target = target + first,
        .target_pixel = pitch,
        .target_row = plan_.target.phase_pitch,
        .blocks = blocks.size(),
        .last_block = std::min(pitch, plan_.target.phase_pitch) - job_.lanes - first,
        .weights = weights,
        .weights_tap = job_.width.taps() * job_.lanes,
        .weights_block = 0,
        .bias = job_.bias_offset(),
        .pairs = plan_.pairs.data(),
        .pairs_end = std::span(pairs_end_).first(plan_.target.phases),
        .prefetch = &prefetch_,
        .real_sources = real_sources_ + first,
        .real_targets = real_targets_ + first};
    for (const Conv1d& conv : band.plan->convs) microkernel(conv, operands);
  }

  // The rows that a band owns come first in its packed source.
  void sum_source(const Band& band) {
    const int64_t vectors = job_.height.owned(band.plan->rows).size() * plan_.source.pitch() / job_.lanes;
    for (int64_t i = 0; i < vectors; i += kMostAddedVectors) {
      config_.add_vectors(source_ + i * job_.lanes, job_.lanes, std::min(kMostAddedVectors, vectors - i),
                          gradients_.recent() + job_.bias_offset());
      gradients_.count(1);
    }
  }

  const Plan& plan_;
  const Job& job_;
  const Config<Real>& config_;
  const Run* run_;
  std::byte* epilogue_sums_;
  int64_t blocks_ = plan_.target.phase_pitch / job_.lanes;
  Real* source_;
  Real* partner_;
  Real* weights_;
  Real* real_sources_;
  Real* real_targets_;
  Real* result_;
  Gradients<Real> gradients_;
  int64_t most_convs_;  // of a band
  Conv1d* convs_;
  PrefetchQueue prefetch_;
  std::array<const RowPair*, 2> pairs_end_;
  std::array<BandPlan, tuning::kKeptBands> kept_{};
};

}  // namespace

KernelPtr make_kernel(const RowPlan& plan) { return make_kernel_of<RowWorker>(plan); }

}  // namespace kernels::cpu::depthwise
