// The small kernel of a sweep. It adds up the sums that the blocks left for their parts, and gives the job
// the totals of each set, of each channel, or of both.
#pragma once

#include "sweep/sets.hpp"

namespace kernels::gpu {

// The outputs are the sets and then the channels. A block has 2^width_bits of them, and its other threads
// share their terms.
template <class Job>
struct FinishParts {
  using Index = int64_t;
  static constexpr int kThreads = kSweepThreads;
  static constexpr int kBatch = 4;

  struct Shared {
    Moments cells[kThreads];
  };

  Job job;
  SetIndex<Index> sets;
  Index set_outputs;
  Index outputs;
  Index samples;
  Index parts;
  Index channels;
  int width_bits;
  const Moments* partials;
  SetFactors<Real<typename Job::Element>>* factors;

  GPU_INLINE Moments term(Index output, Index i) const {
    if (output >= set_outputs) return partials[i * channels + output - set_outputs];
    Index sample = output;
    const Index channel =
        sets.groups.take(sample) * sets.group_channels.value() + sets.group_channels.take(i);
    return job.weighted(channel, partials[(sample * parts + i) * channels + channel]);
  }

  GPU_INLINE void operator()(const SweepBlock& block, Shared& shared) const {
    const int width = 1 << width_bits, sharers = kThreads >> width_bits;
    const Index first_output = Index{block.number()} << width_bits;
    block.each([&](int thread) {
      const Index output = first_output + (thread & (width - 1));
      const int sharer = thread >> width_bits;
      const Index terms =
          output >= outputs ? 0 : parts * (output < set_outputs ? sets.group_channels.value() : samples);
      CompensatedSum first, second;
      in_batches<kBatch>(((terms - sharer + sharers - 1) << width_bits) / kThreads,
                         [&](Index i) { return term(output, sharer + i * sharers); },
                         [&](const Moments& sums, Index) {
                           first += sums.first;
                           second += sums.second;
                         });
      shared.cells[thread] = {first, second};
    });
    fold_rows(block, shared.cells, sharers, width);
    block.each([&](int thread) {
      const Index output = first_output + thread;
      if (thread >= width || output >= outputs) return;
      if (output >= set_outputs) return job.finish_channel(output - set_outputs, shared.cells[thread]);
      factors[output] = job.finish_set(output, sets.first_element(output), shared.cells[thread], true);
    });
  }
};

template <class Job>
void finish_parts(const SweepPlan& plan, const Run& run, const Job& job, bool of_sets, bool of_channels) {
  const ChannelShape& shape = plan.shape;
  const int64_t set_outputs = of_sets ? plan.set_count() : 0;
  const int64_t outputs = set_outputs + (of_channels ? shape.channels : 0);
  if (outputs == 0) return;
  const int64_t terms =
      plan.tiling.parts * std::max(of_sets ? plan.group_channels() : 1, of_channels ? shape.samples : 1);
  const auto sharers = std::min<uint64_t>(ceil_divide(terms, FinishParts<Job>::kBatch), kSweepThreads);
  const int width_bits = std::countr_zero(kSweepThreads / std::bit_ceil(sharers));
  launch(
      Queue::of(run), ceil_divide(outputs, int64_t{1} << width_bits),
      FinishParts<Job>{.job = job,
                       .sets = SetIndex<int64_t>(plan),
                       .set_outputs = set_outputs,
                       .outputs = outputs,
                       .samples = shape.samples,
                       .parts = plan.tiling.parts,
                       .channels = shape.channels,
                       .width_bits = width_bits,
                       .partials = reinterpret_cast<Moments*>(run.workspace<char>() + plan.factors_bytes()),
                       .factors = run.workspace<SetFactors<Real<typename Job::Element>>>()});
}

}  // namespace kernels::gpu
