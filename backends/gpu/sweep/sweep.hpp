// Runs a sweep. What it sums and applies is up to a job, which derives from SweepJob.
//
// A thread sums at most kLongestFloatSum terms in the element's own precision. All that follows is in
// float64, which costs little even on a card where that is slow.
#pragma once

#include <cmath>

#include "sweep/finish.hpp"

namespace kernels::gpu {

enum class Summand {
  deviations,  // x - centre, and its square
  gradients,   // y_grad, and y_grad * (x - centre) * inverse
  y_grad       // that alone
};

// What a set's sums are taken about.
template <class Number>
struct Origin {
  Number centre;
  Number inverse;
};

// A job hides those of these members that it needs.
template <class T, Summand summand>
struct SweepJob {
  using Element = T;
  static constexpr Summand kSummand = summand;

  // A channel's numbers for `apply`.
  struct Entry {};

  // A thread sums its squares again in float64 if they come to less than this, or if a sum is not finite.
  float least_squares = 0;

  GPU_INLINE Origin<Real<T>> origin(int64_t /*set*/, int64_t /*first_element*/) const { return {}; }
  // What a channel's sums add to those of its set.
  GPU_INLINE Moments weighted(int64_t /*channel*/, const Moments& sums) const { return sums; }
  // Several threads may finish one set, and exactly one of them `writes` the set's outputs.
  GPU_INLINE SetFactors<Real<T>> finish_set(int64_t /*set*/, int64_t /*first_element*/,
                                            const Moments& /*sums*/, bool /*writes*/) const {
    return {};
  }
  GPU_INLINE void finish_channel(int64_t /*channel*/, const Moments& /*sums*/) const {}
  GPU_INLINE Entry entry(const SetFactors<Real<T>>& /*factors*/, int64_t /*channel*/) const { return {}; }
  GPU_INLINE Real<T> apply(const Entry& /*entry*/, Real<T> /*x*/, Real<T> /*y_grad*/) const { return 0; }
};

// `out` may be the memory of `y_grad`. Each is null if the job has no use for it.
template <class T>
struct SweptImages {
  const T* x;
  const T* y_grad;
  T* out;
};

template <class Traits, class Job>
struct Sweep {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Entry = typename Job::Entry;
  static constexpr int kThreads = kSweepThreads;
  static constexpr int kLanes = Traits::kLanes;
  static constexpr bool kReadsX = Job::kSummand != Summand::y_grad;
  static constexpr bool kReadsGradient = Job::kSummand != Summand::deviations;
  // This and kBatch were timed on an H100. With eight lanes, more resident threads beat more loads in each.
  static constexpr int kResidentBlocks = kLanes == 8 && Job::kSummand == Summand::deviations ? 4 : 3;

  // The tables have a column for each of the block's channels, and `cells` has a row for each sharer.
  struct Shared {
    Moments cells[kThreads * kLanes];
    Origin<Real<T>> origins[kThreads];
    Entry entries[kThreads];
  };

  // What a block has.
  struct Region {
    Index sample;
    Index part;
    Index strand;   // the first
    Index channel;  // likewise
    int channels;
  };

  // What a thread has: `count` packs of one strand, which lie `sharers` apart.
  struct Share {
    bool exists;
    int column;  // of its first lane
    int sharer;
    Index start;  // of its strand, in packs
    Index first;  // of its packs, within the strand
    Index count;
  };

  template <int lanes>
  struct Fetched {
    Pack<T, lanes> x, y_grad;
  };

  Job job;
  SetIndex<Index> sets;
  bool lanes_are_channels;
  Divisor<Index> width;
  Divisor<Index> sharers;
  Divisor<Index> tiles;
  Divisor<Index> parts;
  Divisor<Index> packs_per_run;
  Index run_step;  // from one run of a strand to its next, in packs
  Index strand_packs;
  Index packs_per_part;
  Index channels;
  Index last_block;
  bool aligned;
  bool sums;
  bool finishes_sets;      // from its own sums or, where a set needs none, from nothing
  bool finishes_channels;  // from its own sums
  Moments* partials;       // null unless a later launch needs the sums
  const SetFactors<Real<T>>* factors;
  SweptImages<T> images;

  GPU_INLINE int strand_channels() const { return lanes_are_channels ? kLanes : 1; }
  GPU_INLINE int columns() const { return static_cast<int>(width.value()) * strand_channels(); }
  // Neighbouring threads have neighbouring columns for each of their lanes, and so different banks.
  GPU_INLINE int lane_step() const { return lanes_are_channels ? static_cast<int>(width.value()) : 0; }
  GPU_INLINE int column_of(int channel) const {
    return lanes_are_channels ? channel % kLanes * lane_step() + channel / kLanes : channel;
  }

  // A launch that only applies goes backwards, since the end of the image is what the sums left in the cache.
  GPU_INLINE Region locate(const SweepBlock& block) const {
    Index rest = sums ? block.number() : last_block - block.number();
    const Index inner = lanes_are_channels ? tiles.take(rest) : parts.take(rest);
    const Index middle = lanes_are_channels ? parts.take(rest) : tiles.take(rest);
    const Index strand = (lanes_are_channels ? inner : middle) * width.value();
    const Index channel = strand * strand_channels();
    return {rest, lanes_are_channels ? middle : inner, strand, channel,
            static_cast<int>(least<Index>(columns(), channels - channel))};
  }

  GPU_INLINE Share locate(const Region& region, int thread) const {
    Index outer = thread;
    const Index inner = lanes_are_channels ? width.take(outer) : sharers.take(outer);
    const Index strand = lanes_are_channels ? inner : outer, sharer = lanes_are_channels ? outer : inner;
    const Index first = region.part * packs_per_part + sharer;
    const Index end = least(strand_packs, (region.part + 1) * packs_per_part);
    return {
        sharer < sharers.value() && strand * strand_channels() < region.channels,
        static_cast<int>(strand),
        static_cast<int>(sharer),
        region.sample * (sets.sample_elements / kLanes) + (region.strand + strand) * packs_per_run.value(),
        first,
        sharers.ceil(end - first)};
  }

  // Of the first element of the thread's pack i.
  GPU_INLINE Index offset(const Share& share, Index i) const {
    Index run = share.first + i * sharers.value();
    const Index within = packs_per_run.take(run);
    return (share.start + run * run_step + within) * kLanes;
  }

  template <int lanes, bool is_aligned>
  GPU_INLINE Fetched<lanes> fetch(Index at) const {
    Fetched<lanes> fetched{};
    if (kReadsX && (!kReadsGradient || images.x)) fetched.x = load<lanes>(images.x + at, is_aligned);
    if (kReadsGradient) fetched.y_grad = load<lanes>(images.y_grad + at, is_aligned);
    return fetched;
  }

  // How many fetches wait together. The rare paths are kept short instead.
  template <int lanes, bool is_aligned>
  static constexpr int kBatch = !is_aligned || sizeof(Index) == 8         ? 1
                                : lanes == 8 && kReadsX && kReadsGradient ? 2
                                : lanes * sizeof(T) > 8                   ? 4
                                                                          : 8;

  // The sums of `lanes` of the thread's lanes, from `lane` on, about their origins.
  //
  // In float32, deviations are taken from the thread's own first value and moved to the origin afterwards. So
  // the variance survives a distant mean, and an origin that is an outlier.
  template <class Sum, int lanes, bool is_aligned>
  GPU_INLINE Pack<Moments, lanes> sum_lanes(const Share& share, int lane, const Shared& shared) const {
    constexpr bool kShifts = Job::kSummand == Summand::deviations && std::is_same_v<Sum, float>;
    using Total = std::conditional_t<std::is_same_v<T, double>, CompensatedSum, Sum>;
    const auto origin = [&](int k) { return shared.origins[share.column + (lane + k) * lane_step()]; };
    Pack<Sum, lanes> centres{}, inverses{};
    if (kShifts && share.count > 0) centres = convert<Sum>(fetch<lanes, is_aligned>(offset(share, 0)).x);
    GPU_UNROLL
    for (int k = 0; k < lanes && kReadsX && !kShifts; ++k) {
      centres.lane[k] = origin(k).centre;
      inverses.lane[k] = origin(k).inverse;
    }

    Total first[lanes]{}, second[lanes]{};
    in_batches<kBatch<lanes, is_aligned>>(
        share.count, [&](Index i) { return fetch<lanes, is_aligned>(offset(share, i) + lane); },
        [&](const Fetched<lanes>& fetched, Index) {
          GPU_UNROLL
          for (int k = 0; k < lanes; ++k) {
            const Sum deviation = convert<Sum>(fetched.x.lane[k]) - centres.lane[k];
            const Sum term = kReadsGradient ? convert<Sum>(fetched.y_grad.lane[k]) : deviation;
            first[k] += term;
            if (kReadsX) second[k] += term * (kReadsGradient ? deviation * inverses.lane[k] : deviation);
          }
        });

    Pack<Moments, lanes> moments;
    GPU_UNROLL
    for (int k = 0; k < lanes; ++k) {
      Moments& own = moments.lane[k] = {first[k], second[k]};
      if constexpr (kShifts) {
        if (second[k] < job.least_squares) own.second = NAN;
        const double shift = double{centres.lane[k]} - origin(k).centre;
        const double moved = own.first + shift * static_cast<double>(share.count);
        own = {moved, own.second + shift * (own.first + moved)};
      }
    }
    return moments;
  }

  // Fills the thread's cells. Where its lanes are one channel, they share one cell.
  GPU_INLINE void sum_share(const Share& share, Shared& shared) const {
    using Sum = typename Traits::Sum;
    Moments* const cells = shared.cells + share.sharer * columns() + share.column;
    const Pack<Moments, kLanes> moments = kLanes == 1 || aligned
                                              ? sum_lanes<Sum, kLanes, true>(share, 0, shared)
                                              : sum_lanes<Sum, kLanes, false>(share, 0, shared);
    Moments whole{};
    GPU_UNROLL
    for (int k = 0; k < kLanes; ++k) {
      if (lanes_are_channels) cells[k * lane_step()] = moments.lane[k];
      add(whole, moments.lane[k]);
    }
    if (!lanes_are_channels) *cells = whole;
    if constexpr (std::is_same_v<Sum, float>) {
      if (!is_finite(whole)) [[unlikely]] {
        sum_again(share, cells, shared);
      }
    }
  }

  static GPU_INLINE bool is_finite(const Moments& sums) {
    // NOLINTNEXTLINE(misc-redundant-expression): x - x is zero only for a finite x
    return (sums.first - sums.first) + (sums.second - sums.second) == 0;
  }

  // Sums in float64 for the cells whose sums left float32's range. The others keep their bits.
  GPU_INLINE void sum_again(const Share& share, Moments* cells, const Shared& shared) const {
    GPU_NO_UNROLL
    for (int k = 0; k < kLanes; ++k) {
      Moments& cell = cells[k * lane_step()];
      if (lanes_are_channels && is_finite(cell)) continue;
      if (lanes_are_channels || k == 0) cell = {};
      add(cell, sum_lanes<double, 1, false>(share, k, shared).lane[0]);
    }
  }

  // `index` counts the block's channels.
  GPU_INLINE SetFactors<Real<T>> finish_set(const Region& region, int index, const Shared& shared) const {
    Index group = region.channel + index;
    const auto member = static_cast<int>(sets.group_channels.take(group));
    const Index set = region.sample * sets.groups.value() + group;
    if (!finishes_sets) return factors[set];
    Moments total{};
    GPU_NO_UNROLL
    for (int i = index - member; sums && i < index - member + sets.group_channels.value(); ++i) {
      add(total, job.weighted(region.channel + i, shared.cells[column_of(i)]));
    }
    return job.finish_set(set, sets.first_element(set), total, member == 0 && region.part == 0);
  }

  template <bool is_aligned>
  GPU_INLINE void apply(const Share& share, const Shared& shared) const {
    Entry entries[kLanes];
    GPU_UNROLL
    for (int k = 0; k < kLanes; ++k) entries[k] = shared.entries[share.column + k * lane_step()];
    const auto backwards = [&](Index i) { return offset(share, share.count - 1 - i); };
    in_batches<kBatch<kLanes, is_aligned>>(
        share.count, [&](Index i) { return fetch<kLanes, is_aligned>(backwards(i)); },
        [&](const Fetched<kLanes>& fetched, Index i) {
          Pack<T, kLanes> results;
          GPU_UNROLL
          for (int k = 0; k < kLanes; ++k) {
            results.lane[k] = convert<T>(job.apply(entries[k], convert<Real<T>>(fetched.x.lane[k]),
                                                   convert<Real<T>>(fetched.y_grad.lane[k])));
          }
          store(images.out + backwards(i), results, is_aligned);
        });
  }

  GPU_INLINE void operator()(const SweepBlock& block, Shared& shared) const {
    const Region region = locate(block);
    if (sums) {
      block.each([&](int thread) {
        if (!kReadsX || thread >= region.channels) return;
        const Index set = sets.set_of(region.sample, region.channel + thread);
        shared.origins[column_of(thread)] = job.origin(set, sets.first_element(set));
      });
      block.each([&](int thread) {
        if (const Share share = locate(region, thread); share.exists) sum_share(share, shared);
      });
      fold_rows(block, shared.cells, static_cast<int>(sharers.value()), columns());
    }
    block.each([&](int thread) {
      if (thread >= region.channels) return;
      const Index channel = region.channel + thread;
      const Moments& own = shared.cells[column_of(thread)];
      if (partials) partials[(region.sample * parts.value() + region.part) * channels + channel] = own;
      if (finishes_channels) job.finish_channel(channel, own);
      if (kReadsX && (finishes_sets || images.out)) {
        shared.entries[column_of(thread)] = job.entry(finish_set(region, thread, shared), channel);
      }
    });
    if (!kReadsX || !images.out) return;
    block.each([&](int thread) {
      const Share share = locate(region, thread);
      if (share.exists) kLanes == 1 || aligned ? apply<true>(share, shared) : apply<false>(share, shared);
    });
  }
};

template <class Traits, class Job>
void sweep_as(const SweepPlan& plan, const Run& run, const Job& job,
              const SweptImages<typename Job::Element>& images) {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using By = Divisor<Index>;
  const ChannelShape& shape = plan.shape;
  const SweepNeeds& needs = plan.needs;
  const int64_t packs_per_run = shape.lanes_are_channels() ? 1 : shape.repeat / Traits::kLanes;
  const bool sums = needs.set_sums || needs.channel_sums;
  const bool in_one_launch = plan.has_whole_sets || !sums;
  Sweep<Traits, Job> functor{
      .job = job,
      .sets = SetIndex<Index>(plan),
      .lanes_are_channels = shape.lanes_are_channels(),
      .width = By(plan.tiling.width),
      .sharers = By(plan.tiling.sharers),
      .tiles = By(plan.tiles()),
      .parts = By(plan.tiling.parts),
      .packs_per_run = By(packs_per_run),
      .run_step = static_cast<Index>(shape.strands(Traits::kLanes) * packs_per_run),
      .strand_packs = static_cast<Index>(shape.strand_packs(Traits::kLanes)),
      .packs_per_part = static_cast<Index>(plan.packs_per_part()),
      .channels = static_cast<Index>(shape.channels),
      .last_block = static_cast<Index>(plan.blocks() - 1),
      .aligned = alignment_of({images.x, images.y_grad, images.out}) % (Traits::kLanes * sizeof(T)) == 0,
      .sums = sums,
      .finishes_sets = in_one_launch,
      .finishes_channels = needs.channel_sums && shape.samples * plan.tiling.parts == 1,
      .partials = plan.partials_bytes() > 0
                      ? reinterpret_cast<Moments*>(run.workspace<char>() + plan.factors_bytes())
                      : nullptr,
      .factors = run.workspace<SetFactors<Real<T>>>(),
      .images = {images.x, images.y_grad, in_one_launch ? images.out : nullptr}};
  launch(Queue::of(run), plan.blocks(), functor);
  finish_parts(plan, run, job, needs.set_sums && !in_one_launch,
               needs.channel_sums && !functor.finishes_channels);
  if (in_one_launch || !images.out) return;

  functor.sums = functor.finishes_channels = false;
  functor.finishes_sets = !needs.set_sums;
  functor.partials = nullptr;
  functor.images = images;
  launch(Queue::of(run), plan.blocks(), functor);
}

template <class Job>
void sweep(const SweepPlan& plan, const Run& run, const Job& job,
           const SweptImages<typename Job::Element>& images) {
  using T = typename Job::Element;
  if (!plan.narrow) return sweep_as<Wide<T>>(plan, run, job, images);
  if (plan.tiling.lanes == 1) return sweep_as<Single<T>>(plan, run, job, images);
  if constexpr (sizeof(T) == 2) {
    if (plan.tiling.lanes == 4) return sweep_as<HalfPacked<T>>(plan, run, job, images);
  }
  sweep_as<Packed<T>>(plan, run, job, images);
}

}  // namespace kernels::gpu
