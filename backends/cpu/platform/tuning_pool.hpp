// The numbers of pooling that were chosen for speed, each with its reason. Costs are cycles on Zen 5.
#pragma once

#include "platform/tuning.hpp"

namespace kernels::cpu::tuning {

// ---- Pooling ----

// The most targets of an axis in a worker's tables, which so stay a small part of the second-level cache.
inline constexpr int64_t kMostPoolTargets = 512;
// An axis of at most so many targets is tabled whole, as that costs less than doing it again for each part.
inline constexpr int64_t kFewPoolTargets = 128;
// Rows are cut up until each thread has so many pieces, or all have equally many.
inline constexpr int64_t kPoolPiecesPerThread = 12;
// What a target costs beside its taps, in taps across channels: to find its window, and to store it.
inline constexpr double kPoolTargetTaps = 8;
// What it adds to look up a vector of positions in the previous stage's mask, element by element.
inline constexpr double kPoolLookupTaps = 24;
// A tap that is loaded and shuffled on its own for a column group; a vector of taps along a window; and the
// reduction of that vector's lanes.
inline constexpr double kShuffledTapCycles = 2;
inline constexpr double kWindowVectorCycles = 1.5;
inline constexpr double kLaneReductionCycles = 10;
// A tap of Lp takes about so many times as long as one of an average.
inline constexpr double kPowerTaps = 16;
// Across channels, a window of more taps reads more streams than the CPU prefetches, and is taken by axis.
inline constexpr int64_t kMostStreamTaps = 32;
// A window that is a whole axis is reduced in pieces of so many taps, which threads share. Across channels a
// piece is one plain sum. Along a plane it repays the reduction of its lanes.
inline constexpr int64_t kChannelPieceTaps = 128;
inline constexpr int64_t kPlanePieceTaps = 4096;
// How many bytes ahead a stream is prefetched. The CPU's own prefetchers fall behind on several short ones.
inline constexpr int64_t kPoolAhead = 2048;
// Inputs that lie in the same windows get their gradients together. Each of them is a stream of stores.
inline constexpr int64_t kMostColumnCopies = 8;
inline constexpr int64_t kMostRowCopies = 2;
// A max gradient gathers from windows of at most so many taps. Beyond, the scatter's constant cost is less.
inline constexpr int64_t kMostGatherTaps = 27;
// Without a mask, it needs so many rows of windows for each thread, or equally many for all.
inline constexpr int64_t kLeastBandsPerThread = 4;
// What pooling keeps between two of its steps: a stage's results, a band's masks, or a band of sums.
inline int64_t pool_band_bytes() { return machine().caches.l2 / 4; }
// Positions are checked in chunks of at least so many, and a plane has at most so many chunks. Each band of a
// scatter reads the range of every chunk.
inline constexpr int64_t kLeastChunkPositions = 1024;
inline constexpr int64_t kMostChunks = 2048;
// Zeroing an element takes this share of the time of scattering one.
inline constexpr double kZeroingShare = 0.15;
// A position that is followed, in the unit of the threads' costs.
inline constexpr double kIndexCost = 16;

}  // namespace kernels::cpu::tuning
