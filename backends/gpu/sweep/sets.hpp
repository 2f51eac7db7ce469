// What the two kernels of a sweep share: where its sets are, and how a block adds up its threads' sums.
#pragma once

#include "sweep/plan.hpp"

namespace kernels::gpu {

using SweepBlock = Block<kSweepThreads>;

// Where a set's channels and elements are.
template <class Index>
struct SetIndex {
  Divisor<Index> groups;
  Divisor<Index> group_channels;
  Index sample_elements;
  Index repeat;

  explicit SetIndex(const SweepPlan& plan)
      : groups(plan.groups),
        group_channels(plan.group_channels()),
        sample_elements(static_cast<Index>(plan.shape.channels * plan.shape.terms())),
        repeat(static_cast<Index>(plan.shape.repeat)) {}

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

// Adds all rows of a table in shared memory into its first, in an order that only the table's shape decides.
GPU_INLINE void fold_rows(const SweepBlock& block, Moments* cells, int rows, int columns) {
  constexpr int kRowsPerThread = 8;
  GPU_NO_UNROLL
  while (rows > 1) {
    const int kept = (rows + kRowsPerThread - 1) / kRowsPerThread;
    block.each([&](int thread) {
      GPU_NO_UNROLL
      for (int cell = thread; cell < kept * columns; cell += kSweepThreads) {
        Moments sums = cells[cell];
        GPU_UNROLL
        for (int i = 1; i < kRowsPerThread; ++i) {
          if (const int other = cell + i * kept * columns; other < rows * columns) add(sums, cells[other]);
        }
        cells[cell] = sums;
      }
    });
    rows = kept;
  }
}

}  // namespace kernels::gpu
