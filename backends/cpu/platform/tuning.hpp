// Every number that was chosen for speed, with its reason. None changes what a kernel can do or how accurate
// it is. Sizes follow the machine's caches; costs were fitted to `make bench` on Zen 3 and Zen 5.
#pragma once

#include "platform/machine.hpp"

namespace kernels::cpu::tuning {

// ---- Threads. Costs count bytes moved, where 4 floating-point operations are one byte. ----

// The least work for a worker: it takes about as long as starting and joining a parallel region.
inline constexpr double kLeastWorkerCost = 64 * 1024;
// Starting a team takes that long again for every so many threads in it.
inline constexpr int kThreadsPerStart = 16;

// ---- Caches ----

// The most scratch memory for one worker.
inline int64_t most_scratch_bytes() { return machine().caches.l2; }
// What stays in the second-level cache while the tensors stream through it.
inline double resident_bytes() { return machine().caches.l2 / 2.0; }
// Rows that lie a multiple of this apart fall into a few sets of the first-level cache.
inline constexpr int64_t kConflictingStrideBytes = 256;

// ---- Dense convolution. Its cost models count cycles of a core with two vector multiply-adds in each. ----

inline constexpr double kMultiplyAddCycles = 0.5;
// To bring a vector from a tensor into a tile, or back.
inline constexpr double kMoveCycles = 2.5;
// To move a vector into a plane of Winograd's transform, or out of one.
inline constexpr double kTransformCycles = 2.5;
// To set a task up: its tables of offsets, its bias, and the first misses.
inline constexpr double kTaskCycles = 1500;
// Cycles in the unit of the threads' costs.
inline constexpr double kCostPerCycle = 8;
// How much longer work takes when its data do not stay in cache: a fifth at first, and then slowly more.
inline double spill_factor(double bytes) {
  const double ratio = bytes / resident_bytes();
  return ratio <= 1 ? 1 : 1.2 - 0.2 / ratio + 0.005 * ratio;
}
// The most positions of a box. Larger ones save no more halo, and only lengthen the search.
inline constexpr int64_t kMostBoxPositions = 2048;
inline constexpr int64_t kMostWinogradBoxPositions = 1536;
// In a filter gradient, the most steps of a box: two of the microkernel's longest sums.
inline constexpr int64_t kMostBoxSteps = 768;
// Filters are packed and unpacked in multiples of so many rows, which is one transposition in registers.
inline constexpr int64_t kPackedRowsAtOnce = 4;
// The cost of packing one byte of a filter, which is a strided transposition.
inline constexpr double kPackingCost = 4;
// So many channels are too few to transpose, and few enough to read from planes of their own.
inline constexpr int64_t kFewChannels = 16;
// A 1x1 product along the planes repays its short rows from so many vectors of plane on. Beside more source
// channels than this, the transposition that it saves costs little. Its strips are at most so many vectors.
inline constexpr int64_t kLeastPointwiseVectors = 20;
inline constexpr int64_t kMostPointwiseChannels = 192;
inline constexpr int64_t kLongestStripVectors = 256;
// One group to a lane has to keep this many times as many lanes busy, as it loads a vector for each row.
inline constexpr double kLeastLanewiseGain = 1.2;
// Winograd's transforms need so many channels, and this share of the direct product's cycles at most.
inline constexpr int64_t kLeastWinogradChannels = 16;
inline constexpr double kMostWinogradCost = 0.9;
// oneDNN reorders a filter more slowly than we do, which shows beside fewer positions than this.
inline constexpr int64_t kLeastOneDnnPositions = 1024;

}  // namespace kernels::cpu::tuning
