// What the stages of both directions of normalisation share.
#pragma once

#include <cmath>

#include "norm/norm.hpp"

namespace kernels::gpu {

// A tensor of parameters or statistics. Beside 16-bit images it may have their dtype, or float32.
template <class T>
struct Numbers {
  void* data = nullptr;
  bool widened = false;

  static Numbers input(const Run& run, size_t i) {
    if (!run.problem().has_input(i)) return {};
    return {const_cast<void*>(run.input(i)), run.problem().input(i).dtype.bits != 8 * sizeof(T)};
  }
  static Numbers output(const Run& run, size_t i) {
    if (!run.problem().has_output(i)) return {};
    return {run.output(i), run.problem().output(i).dtype.bits != 8 * sizeof(T)};
  }

  GPU_INLINE Real<T> get(int64_t i, Real<T> absent = 0) const {
    if (!data) return absent;
    return sizeof(T) > 2 || widened ? static_cast<const Real<T>*>(data)[i]
                                    : convert<Real<T>>(static_cast<const T*>(data)[i]);
  }
  // Does nothing to an output that is not wanted.
  GPU_INLINE void set(int64_t i, double value) const {
    if (!data) return;
    if (sizeof(T) > 2 || widened) {
      static_cast<Real<T>*>(data)[i] = static_cast<Real<T>>(value);
    } else {
      static_cast<T*>(data)[i] = convert<T>(value);
    }
  }
};

// Where a set's channels and elements are.
template <class Index>
struct SetIndex {
  Divisor<Index> groups;
  Divisor<Index> group_channels;
  Index sample_elements;
  Index repeat;

  explicit SetIndex(const NormalizationPass& pass)
      : groups(pass.sets.groups),
        group_channels(pass.sets.group_channels()),
        sample_elements(static_cast<Index>(pass.shape.channels * pass.shape.terms())),
        repeat(static_cast<Index>(pass.shape.repeat)) {}

  GPU_INLINE Index set_of(Index sample, Index channel) const {
    return sample * groups.value() + group_channels.floor(channel);
  }
  GPU_INLINE Index first_element(Index set) const {
    const Index group = groups.take(set);
    return set * sample_elements + group * group_channels.value() * repeat;
  }
};

GPU_INLINE void add(Moments& sums, const Moments& more) {
  sums.first += more.first;
  sums.second += more.second;
}

// For each output, a few threads add up job.term(output, i) for i below `terms`, and one calls
// job.finish(output, sums).
template <class Job>
struct SumMoments {
  using Index = int64_t;

  Job job;
  Index terms;
  int sharer_bits;

  GPU_INLINE void operator()(const Warp<Index>& warp) const {
    const int sharers = 1 << sharer_bits;
    PerThread<Moments> sums{};
    warp.each_item([&](int thread, Index item) {
      CompensatedSum first, second;
      GPU_NO_UNROLL
      for (Index i = item & (sharers - 1); i < terms; i += sharers) {
        const Moments term = job.term(item >> sharer_bits, i);
        first += term.first;
        second += term.second;
      }
      sums[thread] = {first, second};
    });
    warp.reduce(sums, sharers, 1, [](Moments& own, const Moments& other) { add(own, other); });
    warp.each_item([&](int thread, Index item) {
      if ((item & (sharers - 1)) == 0) job.finish(item >> sharer_bits, sums[thread]);
    });
  }
};

template <class Job>
void sum_moments(const Run& run, int64_t outputs, int64_t terms, const Job& job) {
  const int bits = std::bit_width(static_cast<uint64_t>(std::clamp<int64_t>(terms, 1, kWarpThreads) - 1));
  launch(Queue::of(run), outputs << bits, SumMoments<Job>{job, terms, bits});
}

// Calls visit(Traits{}, walk) for the last stage, in which a thread has a few packs of the same channels.
template <class Visit>
void with_last_stage(const NormalizationPass& pass, std::initializer_list<const void*> images,
                     const Visit& visit) {
  constexpr int64_t kPacksPerThread = 8;
  const ChannelShape& shape = pass.shape;
  const bool packed = shape.has_packs(pass.sets.dtype) && alignment_of(images) == kAccessBytes;
  with_traits<Single>(pass.sets.dtype, fits_narrow({shape.elements()}), packed, [&](auto traits) {
    using Traits = decltype(traits);
    const int64_t packs = shape.strand_packs(Traits::kLanes);
    // Threads along a channel come in whole sectors.
    const int64_t together =
        shape.lanes_are_channels() ? 1 : kSectorBytes / (Traits::kLanes * sizeof(typename Traits::Element));
    const int64_t parts = std::min(ceil_divide(packs, kPacksPerThread * together) * together, packs);
    visit(traits, ChannelWalk<Traits>(shape, parts));
  });
}

}  // namespace kernels::gpu
