// The numbers that were chosen for speed in depthwise convolution, the bias passes, patches and copies.
#pragma once

#include <algorithm>

#include "platform/machine.hpp"

namespace kernels::cpu::tuning {

// ---- Splitting work ----

// With this many tiles each, workers' shares differ by a quarter at most.
inline constexpr int64_t kTilesPerThread = 4;
// Tiles of patches are cut finer until the average worker has this share of the busiest one's.
inline constexpr double kLeastBalance = 0.9;
// The cost of a byte of partial sums, which come in short runs from other cores' caches.
inline constexpr double kPartialSumCost = 8;

// ---- Depthwise convolution ----

// With a channel multiplier, fewer groups leave lanes empty, and more outputs make it a matrix product.
inline constexpr int64_t kLeastMultiplierGroups = 4;
inline constexpr int64_t kMostMultiplier = 16;
// Less data than this tends to be in cache already, and is not prefetched.
inline int64_t least_prefetched_bytes() {
  return std::min(machine().caches.last_level / 2, 8 * machine().caches.l2);
}
// A run of memory is prefetched as so many equal parts side by side, which keeps more requests under way.
inline constexpr int64_t kPrefetchStreams = 4;
// The runs that are prefetched for one tile. A tile with more has short ones, which gain little.
inline constexpr int64_t kMostPrefetchRuns = 512;

// Vectors across channels. What a tile touches of one vector of channels stays in the first-level cache.
inline int64_t channel_block_bytes() { return machine().caches.l1 * 3 / 4; }
// The source rows that later tiles read again stay in the second, and so does a tile of all its channels.
inline int64_t source_ring_bytes() { return machine().caches.l2 / 4; }
inline int64_t channel_tile_bytes() { return machine().caches.l2 * 3 / 4; }
// A channels-last tile takes whole pixels of up to so many channels, so that memory is read in order.
inline constexpr int64_t kMostTileChannels = 1024;
// Its result, for every nine taps: larger windows gain more from rows that share their sources.
inline int64_t channel_result_bytes() { return machine().caches.l2 / 8; }
// The least rows that a worker computes for each row of halo that it starts with.
inline constexpr int64_t kRowsPerHaloRow = 2;
// Larger tiles save no more halo, and only lengthen the tables.
inline constexpr int64_t kMostTileColumns = 128;
inline constexpr int64_t kMostTileRows = 64;
// Where each source has so many terms, packing pixels that are no whole vectors costs less than the unaligned
// loads.
inline constexpr int64_t kLeastTermsToAlign = 16;

// Vectors along rows. A band's source and result may exceed the first-level cache a little. A strided one
// mostly copies, which is faster well inside it.
inline int64_t row_band_bytes(bool strided) {
  return strided ? machine().caches.l1 / 3 : machine().caches.l1 * 3 / 2;
}
// A worker keeps the plans of so many bands of a plane. Where there are more, they are too long to notice it.
inline constexpr int64_t kKeptBands = 16;
// Shorter rows cost more to pack than to transpose.
inline constexpr int64_t kLeastRowWidth = 32;
// These bound the smallest band, which is one strip of each phase.
inline constexpr int64_t kMostRowWidth = 4096;
inline constexpr int64_t kMostRowSpan = 64;
inline constexpr int64_t kMostRowPeriod = 8;

// ---- Bias ----

// A pixel of at most so many channels is too short for vectors, so several of them make one line.
inline constexpr int64_t kMostRepeatedChannels = 64;
inline constexpr int64_t kRepeatedPixels = 16;
// A bias gradient reads runs of this length: long enough to stream, with totals that stay in cache.
inline constexpr int64_t kBiasRunBytes = 16 << 10;
// It adds so many lines in registers for each compensated addition, which are few enough streams to follow.
inline constexpr int64_t kBiasLinesAtOnce = 8;

// ---- Patches ----

// unfold writes so much for one row of taps, while the image rows that they all read stay in cache.
inline int64_t unfold_band_bytes() { return machine().caches.l2 / 4; }
// Small planes are unfolded together, up to this much, and share the cost of setting up each copy.
inline int64_t unfold_group_bytes() { return machine().caches.l1 / 2; }
// A long row of patches is not cut into fewer patches or taps than this, which is a transposed tile's side.
inline constexpr int64_t kLeastPatchesAtOnce = 64;
// fold adds every tap to a tile of sums, so that stays in cache while the columns stream through.
inline int64_t fold_tile_bytes() { return 2 * machine().caches.l1; }
// That tile has room for so many rows, which share the cost of finding each tap's run.
inline constexpr int64_t kLeastFoldRows = 4;
// A shorter row is copied column by column.
inline constexpr int64_t kLeastRowLength = 4;

// ---- Copies ----

// A transposed tile is this long on each side, or has that area, so that both sides use whole cache lines.
inline constexpr int64_t kTransposedTileSide = 64;
// Matrices of fewer elements do not repay a transposition in registers.
inline constexpr int64_t kLeastTransposedElements = 64;
// From these lengths on, the C library's memset and memcpy repay their calls.
inline constexpr int64_t kLeastMemsetBytes = 1 << 10;
inline constexpr int64_t kLeastMemcpyBytes = 16 << 10;
// Rows from this length on are written in whole cache lines, and are too long for a transposition to write
// without prefetching.
inline constexpr int64_t kLongRowBytes = 256;
// How far ahead a transposition prefetches each row that it writes.
inline constexpr int64_t kTransposedPrefetchBytes = 384;
// A copy of every other element prefetches the next row, or in rows of twice this length, so far ahead.
inline constexpr int64_t kRowPrefetchBytes = 2 << 10;
// Gaps are zeroed in pieces of this size, so that the zeros are still in cache when the values arrive.
inline constexpr int64_t kZeroedPieceBytes = 8 << 10;

}  // namespace kernels::cpu::tuning
