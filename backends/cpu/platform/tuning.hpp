// Every number that was chosen for speed, with its reason. None changes what a kernel can do or how accurate
// it is. Sizes follow the machine's caches; costs were fitted to `make bench` on Zen 3 and Zen 5.
#pragma once

#include <algorithm>
#include <array>

#include "platform/machine.hpp"

namespace kernels::cpu::tuning {

// ---- Threads. Costs count bytes moved, where 4 floating-point operations are one byte. ----

// The cost of a multiply and an add.
inline constexpr double kMultiplyAddCost = 0.5;
// The least work for a worker: it takes about as long as starting and joining a parallel region.
inline constexpr double kLeastWorkerCost = 64 * 1024;
// Each group of this many threads adds kLeastWorkerCost to the time of starting a team.
inline constexpr int kThreadsPerStart = 16;
// With this many tiles each, workers' shares differ by a quarter at most.
inline constexpr int64_t kTilesPerThread = 4;
// Patches and normalisation are cut finer until the average worker has this share of the busiest one's.
inline constexpr double kLeastBalance = 0.9;
// The cost of a byte of partial sums, which come in short runs from other cores' caches.
inline constexpr double kPartialSumCost = 8;

// ---- Caches ----

// The most scratch memory for one worker.
inline int64_t most_scratch_bytes() { return machine().caches.l2; }
// What stays in the second-level cache while the tensors stream through it.
inline double resident_bytes() { return machine().caches.l2 / 2.0; }
// Tensors of more bytes than this leave the caches before they are used again. Many threads have several last
// levels.
inline double uncached_bytes(int threads) {
  return machine().caches.last_level * std::max(1.0, threads / 16.0);
}
// Rows that lie a multiple of this apart fall into a few sets of the first-level cache.
inline constexpr int64_t kConflictingStrideBytes = 256;
// A loop that steps down rows makes the CPU fetch up to 32 rows past its last one. Where those are another
// worker's scratch, their lines bounce between the cores, and across Zen 5's dies a layer takes up to 1.8
// times as long. So this much lies unused between them.
inline int64_t guard_bytes(int64_t row_bytes) { return std::min(32 * row_bytes, most_scratch_bytes()); }

// ---- Prefetching the next tile ----

// Less data than this tends to be in cache already, and is not prefetched.
inline int64_t least_prefetched_bytes() {
  return std::min(machine().caches.last_level / 2, 8 * machine().caches.l2);
}
// A run of memory is prefetched as this many equal parts side by side, which keeps more requests under way.
inline constexpr int64_t kPrefetchStreams = 4;
// Shorter runs would bring in mostly what is not needed.
inline constexpr int64_t kLeastPrefetchedRunBytes = 128;
// The series of evenly spaced runs for one tile. A tile with more has short runs, which gain little.
inline constexpr int64_t kMostPrefetchSeries = 64;
// A product prefetches after every this many steps. Longer bursts would stall it.
inline constexpr int64_t kStepsBetweenPrefetches = 32;

// ---- Elementwise programs ----

// The registers of a program share this much of the first-level cache, and one has at most an even share
// among this many. Larger ones would leave no room for the streams that pass through.
inline constexpr int64_t kProgramBytes = 32 << 10;
inline constexpr int64_t kLeastProgramRegisters = 4;
// Rows that are shorter than this are joined into one, where the result allows it.
inline constexpr int64_t kLeastProgramRowBytes = 128;
// A tile is transposed in pieces of this size, which stay in the first-level cache and have kStagedRows rows
// if they can.
inline constexpr int64_t kStagedBytes = 16 << 10;
inline constexpr int64_t kStagedRows = 16;
// Sums across channels add this many rows in registers before each compensated addition. More would be too
// many streams for the CPU to prefetch.
inline constexpr int64_t kSummedRows = 8;
// A program that runs alone gives each thread this many tiles, as long as their elements stay between these
// bounds.
inline constexpr int64_t kElementwiseTilesPerThread = 16;
inline constexpr int64_t kLeastElementwiseTile = 4 << 10;
inline constexpr int64_t kMostElementwiseTile = 64 << 10;
// The cost of one function of one element, in the unit of the threads' costs.
inline constexpr double kFunctionCost = 2;

// ---- Dense convolution. Its cost models count cycles of a core with two vector multiply-adds in each. ----

inline constexpr double kMultiplyAddCycles = 0.5;
// To bring a vector from a tensor into a tile, or back.
inline constexpr double kMoveCycles = 2.5;
// To write a vector to memory that another step reads again.
inline constexpr double kRoundTripCycles = 2 * kMoveCycles;
// With channels first, a move that transposes counts as this many, and starting each run of a plane as this
// many more.
inline constexpr double kTransposingMoves = 2;
inline constexpr double kStreamStartMoves = 32;
// A product takes as long as if it had this many more rows, since its first rows wait for B and its last fill
// no tile. The other two numbers say the same of a filter gradient, and of a whole direct layer beside
// Winograd's.
inline constexpr double kStartingRows = 4;
inline constexpr double kFilterGradStartingRows = 2;
inline constexpr double kDirectStartingRows = 8;
// Loading and storing its sums takes a product as long as this many more steps: in a filter gradient, and in
// a plane of Winograd's transform.
inline constexpr double kStepsOfABoxSum = 6;
inline constexpr double kStepsOfAPlaneProduct = 4;
// A filter gradient reads its sums once for a whole box, so only this share of them counts against the cache.
inline constexpr double kCachedSumsShare = 0.25;
// One plane of its transformed operands is read many times, and should take at most this share of the cache.
inline constexpr double kPlaneCacheShare = 0.25;
// To move a vector into a plane of Winograd's transform, or out of one.
inline constexpr double kTransformCycles = 2.5;
// To make one vector of a transformed filter that stays in cache.
inline constexpr double kCachedFilterTransformCycles = 7;
// To make one vector of a whole transformed filter in each run, or to read one that is kept.
inline constexpr double kFilterTransformCycles = 12;
inline constexpr double kKeptFilterCycles = 4;
// The two costs above grow by this factor if the filter fills much of the last-level cache.
inline double uncached_filter_factor(double bytes) {
  return bytes > machine().caches.last_level / 4.0 ? 2.5 : 1;
}
// The panels of a larger filter than this come from further away, and a product's first rows wait longer for
// them.
inline double near_filter_bytes() { return 8 * resident_bytes(); }
// To add one sum of a folded product to its result.
inline constexpr double kUnfoldCycles = 1.5;
// To set a task up: its tables of offsets, its bias, and the first misses.
inline constexpr double kTaskCycles = 1500;
// Cycles in the unit of the threads' costs.
inline constexpr double kCostPerCycle = 8;
// How much longer work takes when its data do not stay in cache: a fifth at first, and then slowly more.
inline double spill_factor(double bytes) {
  const double ratio = bytes / resident_bytes();
  return ratio <= 1 ? 1 : 1.2 - 0.2 / ratio + 0.005 * ratio;
}
// A factor on the cycles of a task whose tiles have this many bytes. By it, a blocking that outgrows a
// worker's scratch memory is taken only if all do. It leaves a quarter of that memory for tables and skewed
// strides.
inline double scratch_penalty(double bytes) { return bytes > 0.75 * most_scratch_bytes() ? 16 : 1; }
// With at most this many boxes, each task packs its own panels of a filter that is not constant.
inline constexpr int64_t kMostBoxesPackingInTask = 2;
// The most positions of a box. Larger ones save no more halo, and only lengthen the search.
inline constexpr int64_t kMostBoxPositions = 2048;
inline constexpr int64_t kMostWinogradBoxPositions = 1536;
// From this many threads on, a finer search for boxes repays its time, as each thread gets only one or two.
inline constexpr int kManyThreads = 16;
// A worker's first use of a vector of its scratch memory, which other work has pushed out of its cache.
inline constexpr double kColdScratchCycles = 6;
// In a filter gradient, the most steps of a box: two of the microkernel's longest sums.
inline constexpr int64_t kMostBoxSteps = 768;
// Filters are packed and unpacked in multiples of this many rows, which is one transposition in registers.
inline constexpr int64_t kPackedRowsAtOnce = 4;
// The cost of packing one byte of a filter, which is a strided transposition.
inline constexpr double kPackingCost = 4;
// Pairing an odd number of bfloat16 channels of a pixel takes two passes. It pays where a pair then meets at
// least this many vectors of weights.
inline constexpr int64_t kLeastOddPairUses = 3;
// An image with at most this many channels is not transposed. Each channel is read from a plane of its own.
inline constexpr int64_t kFewChannels = 16;
// The pointwise kernel multiplies along the planes, without transposing them. It needs planes of this many
// vectors.
inline constexpr int64_t kLeastPointwiseVectors = 20;
// With more source channels than this, the transposition that it saves is a small part of the work.
inline constexpr int64_t kMostPointwiseChannels = 192;
// It cuts a plane into strips of at most this many vectors.
inline constexpr int64_t kLongestStripVectors = 256;
// Each row of a strip starts a stream from memory, which takes as long as moving this many more vectors.
inline constexpr double kStripStartVectors = 16;
// Its products take as long as if they had this many more vectors and rows.
inline constexpr double kStripTailVectors = 0.5;
inline constexpr double kStripStartingRows = 2;
// Its source should take at most this share of the cache.
inline constexpr double kStripCacheShare = 0.5;
// A folded product serves windows whose first and last taps along the width are at most this far apart.
inline constexpr int64_t kMostFoldedRange = 128;
// A tile of fewer rows than this, or of fewer vectors in all, waits on its own sums.
inline constexpr int64_t kLeastBusyRows = 3;
inline constexpr int64_t kLeastBusySums = 6;
// A filter gradient puts the input's channels in its vectors if that takes at most this share of the
// multiply-adds. With one tap it also does so if they are the fewer, and keep at least the other share of the
// lanes as busy.
inline constexpr double kMostThinCost = 0.9;
inline constexpr double kLeastSwappedLaneUse = 0.95;
// A product that adds to its target, for one tap, takes as long as this many more steps.
inline constexpr double kStepsOfAnAccumulation = 8;
// With more phases than this, a transposed convolution's boxes are so small that each row of a phase costs
// this much to list, to start and to store.
inline constexpr int64_t kMostUsualPhases = 16;
inline constexpr double kPhaseRowCycles = 12;
// The tapwise kernel is chosen where it needs this share of the other kernels' cycles at most.
inline constexpr double kMostTapwiseCost = 0.97;
// The kernel that gives each group a lane loads a vector for each row. It is chosen only where it keeps this
// many times as many lanes busy as the direct kernel does.
inline constexpr double kLeastLanewiseGain = 1.2;
// To pack one vector of a filter that is not constant, or to unpack one of its gradient.
inline constexpr double kPackedVectorCycles = 12;
// The kernel that unfolds the image moves one element at a time, in blocks and in a few parallel loops. It
// moves the other image as vectors.
inline constexpr double kUnfoldedElementCycles = 1.5;
inline constexpr double kUnfoldedBlockCycles = 300;
inline constexpr double kUnfoldedCallCycles = 8000;
inline constexpr double kStagedElementCycles = 0.3;
// A multiply-add of vectors in each of its three passes, which load more than a packed product does.
inline constexpr double kDotProductCycles = 1;
inline constexpr double kScaledRowCycles = 1.6;
inline constexpr double kUnfoldedGradientCycles = 0.56;
// Its workspace may have this many elements, or as many as the filter has.
inline int64_t most_unfolded_elements() { return machine().caches.l2; }
// The most rows and columns of one of its tasks, whose results stay in the second-level cache.
inline constexpr int64_t kUnfoldedRows = 24;
inline constexpr int64_t kUnfoldedColumns = 1024;
// The kernel whose vectors run along rows: a vector or lone pixel of a tap, each plane in its sum, a row, and
// a call.
inline constexpr double kRowPieceCycles = 2.2;
inline constexpr double kRowPlaneCycles = 1.6;
inline constexpr double kRowLineCycles = 7;
inline constexpr double kRowCallCycles = 80;
// To add up the lanes and the workers' sums of one weight's gradient.
inline constexpr double kRowWeightCycles = 40;
// To bring one element of a channels-last image into a plane, or back.
inline constexpr double kGatheredElementCycles = 1.2;
// Its boxes are large, since a dilated window's sources lie far apart.
inline constexpr int64_t kMostRowwisePositions = 1 << 17;
// What a pixel costs the kernels whose vectors hold channels, if it fills only a part of one.
inline constexpr double kThinPixelCycles = 8;
// Winograd's method is chosen for at least this many channels, and at most this share of the direct product's
// cycles.
inline constexpr int64_t kLeastWinogradChannels = 16;
inline constexpr double kMostWinogradCost = 0.9;
// With a larger dilation, a tile's pixels lie too far apart to stay in cache.
inline constexpr int64_t kMostWinogradDilation = 16;
// Planes of the source that do not stay in cache are multiplied by this many columns at a time.
inline constexpr int64_t kWinogradColumnsAtOnce = 64;
// The source channels that a task may take at a time, where it transforms the filter. Whole vectors.
inline constexpr std::array<int64_t, 2> kWinogradChannelsAtOnce{16, 32};
// oneDNN reorders a filter more slowly than we do, which shows beside fewer positions than this.
inline constexpr int64_t kLeastOneDnnPositions = 1024;

// ---- Skipping zeros ----

// The block of B that the rows pass by leaves the rest of the first-level cache to those rows and their sums.
inline int64_t sparse_block_bytes() { return machine().caches.l1 * 3 / 4; }
// The rows that pass by one block. Their partial sums stay in the second-level cache.
inline constexpr int64_t kSparseRows = 256;
// With fewer rows, fetching B takes longer than any product. Shorter runs of neighbours in A do not repay
// their masks, and with fewer vectors of columns a row waits on its own sums.
inline constexpr int64_t kLeastSparseRows = 8;
inline constexpr int64_t kLeastSparseRun = 32;
inline constexpr int64_t kLeastSparseVectors = 4;
// Zeros are skipped if less than this share of A is not zero. It takes eight vectors of sums to keep both
// multipliers busy. Narrow vectors make a mask cost more, and so do rows that must be copied out of lanes.
inline double most_sparse_density(int64_t vectors, bool copies_rows) {
  const double usual = machine().isa != Isa::avx512 ? 0.55 : vectors >= 8 ? 0.75 : 0.6;
  return copies_rows ? usual - 0.12 : usual;
}
// A 1x1 layer's filter gradient keeps the input as its A, where zeros can be skipped, if the input's channels
// and the result's are multiples of this. Exchanging the operands would then save only a few percent.
inline constexpr int64_t kUnswappedChannels = 128;
// Behind a ReLU, a trained layer usually takes this share of its dense cycles.
inline constexpr double kUsualSparseCost = 0.6;
// A blocking is charged this much more for panels that it leaves without their partners in such a product.
inline constexpr double kLonePanelLoss = 0.12;

// ---- Matrix products ----

// The steps of a block of the inner axis. A panel of that length stays in the first-level cache.
inline constexpr int64_t kProductDepth = 256;
// The rows of A that pass by a block of B together. It is a multiple of every MR.
inline constexpr int64_t kProductRows = 96;
// Packing a block of B takes as long as multiplying it by this many rows, and reading a row of A as long as
// multiplying it by this many columns.
inline constexpr double kPackingRows = 8;
inline constexpr double kReadingColumns = 8;
// To set up one product of a batch, in the unit of the threads' costs.
inline constexpr double kProductCost = 500;
// Dot products serve up to kMostDotRows rows of A. Each beyond the first needs kDotVectorsPerRow more vectors
// along the inner axis, to repay adding up the lanes.
inline constexpr int64_t kMostDotRows = 32;
inline constexpr int64_t kDotVectorsPerRow = 2;
// Sums of scaled rows take kMostScaledRows rows of A and kThinStreams rows of B at a time. They serve
// products that have no more of one or the other.
inline constexpr int64_t kMostScaledRows = 9;
inline constexpr int64_t kThinStreams = 8;
// The results of a thin product that are summed together.
inline int64_t thin_tile_bytes() { return machine().caches.l2 / 8; }

// ---- Depthwise convolution ----

// A vector's term, with its loads.
inline constexpr double kDepthwiseTermCycles = 1.2;
// With a channel multiplier, fewer groups leave lanes empty, and more outputs make it a matrix product.
inline constexpr int64_t kLeastMultiplierGroups = 4;
inline constexpr int64_t kMostMultiplier = 16;
// At stride 1, wider groups of bfloat16 are faster on the dense kernels' dot products.
inline constexpr int64_t kMostUnpairedGroup = 4;

// These limits are for the kernel whose vectors hold channels. What a tile reads and writes for one vector of
// channels should fit the first-level cache.
inline int64_t channel_block_bytes() { return machine().caches.l1 * 3 / 4; }
// The source rows that later tiles read again should fit the second-level cache, and so should a whole tile.
inline int64_t source_ring_bytes() { return machine().caches.l2 / 4; }
inline int64_t channel_tile_bytes() { return machine().caches.l2 * 3 / 4; }
// A channels-last tile takes whole pixels of up to this many channels, so that memory is read in order.
inline constexpr int64_t kMostTileChannels = 1024;
// A tile's result has this size for every kUsualTaps taps, since larger windows gain more from rows that
// share their sources.
inline constexpr int64_t kUsualTaps = 9;
inline int64_t channel_result_bytes() { return machine().caches.l2 / 8; }
// A source that is not packed is read a strip at a time, so its tile may have this many rows however wide it
// is.
inline constexpr int64_t kLeastRowsInPlace = 3;
// The least rows that a worker computes for each row of halo that it starts with.
inline constexpr int64_t kRowsPerHaloRow = 2;
// Larger tiles save no more halo, and only lengthen the tables.
inline constexpr int64_t kMostTileColumns = 128;
inline constexpr int64_t kMostTileRows = 64;

// These limits are for the kernel whose vectors run along rows. A band's source and result may exceed the
// first-level cache a little. A strided band spends most of its time copying, which is faster well inside
// that cache.
// It still needs 22 KiB to repay the cost of starting a band.
inline int64_t row_band_bytes(bool strided) {
  return strided ? std::max<int64_t>(machine().caches.l1 / 3, 22 << 10) : machine().caches.l1 * 3 / 2;
}
// A worker keeps the plans of this many bands of a plane. A plane with more is so large that planning takes
// little of its time.
inline constexpr int64_t kKeptBands = 16;
// Shorter rows cost more to pack than to transpose.
inline constexpr int64_t kLeastRowWidth = 32;
// These bound the smallest band, which is one strip of each phase.
inline constexpr int64_t kMostRowWidth = 4096;
inline constexpr int64_t kMostRowSpan = 64;
inline constexpr int64_t kMostRowPeriod = 8;

// ---- Pooling. Costs are cycles on Zen 5. ----

// The most targets of an axis in a worker's tables, which so stay a small part of the second-level cache.
inline constexpr int64_t kMostPoolTargets = 512;
// The windows of an axis with at most this many targets are tabled once, which costs less than a table for
// each part.
inline constexpr int64_t kFewPoolTargets = 128;
// Rows are cut up until each thread has this many pieces, or all have equally many.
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
// To start a row of targets along rows, and a tap of a column group that is not unrolled.
inline constexpr double kPoolRowCycles = 20;
inline constexpr double kGeneralTapCycles = 7;
// Planes are transposed, and pooled across channels, where that takes at most this share of the cycles.
// Moving a byte there or back takes so many, and the planes of one transposition should fit the first-level
// cache.
inline constexpr double kMostTransposedPoolCost = 0.55;
inline constexpr double kTransposedByteCycles = 0.11;
inline double transposed_pool_bytes() { return machine().caches.l1 / 2.0; }
// The gradient of an average fills runs of one value, if a window's row has this many inputs.
inline constexpr int64_t kLeastSpreadRun = 16;
// It fills at least this many images side by side.
inline constexpr int64_t kLeastSpreadImages = 8;
// A tap of Lp takes about this many times as long as one of an average.
inline constexpr double kPowerTaps = 16;
// Across channels, a window of more taps reads more streams than the CPU prefetches, and is taken by axis.
inline constexpr int64_t kMostStreamTaps = 32;
// A window that is a whole axis is reduced in pieces of this many taps, which threads share. Across channels
// a piece is one plain sum. Along a plane it repays the reduction of its lanes.
inline constexpr int64_t kChannelPieceTaps = 128;
inline constexpr int64_t kPlanePieceTaps = 4096;
// How many bytes ahead a stream is prefetched. The CPU's own prefetchers fall behind on several short ones.
inline constexpr int64_t kPoolAhead = 2048;
// Inputs that lie in the same windows get their gradients together. Each of them is a stream of stores.
inline constexpr int64_t kMostColumnCopies = 8;
inline constexpr int64_t kMostRowCopies = 2;
// A max gradient gathers from windows of at most this many taps. Beyond, the scatter's constant cost is less.
inline constexpr int64_t kMostGatherTaps = 27;
// Where windows overlap, an input may lie in this many of them, if gathering saves writing a mask or widening
// the sums.
inline constexpr int64_t kMostGatheredWindows = 4;
// With a given mask and channels first, gathering needs a check of the mask. That pays only for windows of at
// most kMostCheckedTaps, and rows of at least kLeastCheckedWidth float32 numbers. Other dtypes need twice as
// many, to make up for converting or for fewer lanes.
inline constexpr int64_t kMostCheckedTaps = 4;
inline constexpr int64_t kLeastCheckedWidth = 96;
// With channels last, larger windows repay it too, but only with this many channels.
inline constexpr int64_t kLeastCheckedChannels = 32;
// Each thread fills a table of a row's windows, which takes as long as gathering about this many rows.
inline constexpr int64_t kLeastCheckedRows = 32;
// Where windows overlap, a pixel needs this many vectors of channels to repay finding the windows that hold
// it.
inline constexpr int64_t kLeastOverlappingVectors = 4;
// A max gradient without a mask needs this many rows of windows for each thread, or equally many for all.
inline constexpr int64_t kLeastBandsPerThread = 4;
// What pooling keeps between two of its steps: a stage's results, a band's masks, or a band of sums.
inline int64_t pool_band_bytes() { return machine().caches.l2 / 4; }
// Indices are checked in chunks of at least kLeastChunkPositions, and a plane has at most kMostChunks of
// them. Each band of a scatter reads the range of every chunk.
inline constexpr int64_t kLeastChunkPositions = 1024;
inline constexpr int64_t kMostChunks = 2048;
// A scatter fills this many bytes of small planes as one band, since starting a band takes as long as a few
// entries.
inline int64_t scattered_planes_bytes() { return machine().caches.l1 / 16; }
// Zeroing an element takes this share of the time of scattering one.
inline constexpr double kZeroingShare = 0.15;
// The cost of following one index, in the unit of the threads' costs.
inline constexpr double kIndexCost = 16;

// ---- Normalisation ----

// The planes that a worker sums and then maps at a time. They and the next ones stay in cache.
inline int64_t norm_chunk_bytes() { return machine().caches.l2 / 16; }
// The next chunk is prefetched while one is mapped, if chunks have at most this size. Larger ones are
// prefetched as a stream, kNormAhead bytes ahead.
inline int64_t most_prefetched_chunk_bytes() { return machine().caches.l2 / 3; }
inline constexpr int64_t kNormAhead = 4096;
// A chunk of pixels has at most kMostNormColumns channels, so that their tables stay in the first-level
// cache. It has fewer, down to kLeastNormColumns, if a worker would otherwise get less than kLeastNormRows
// rows.
inline constexpr int64_t kMostNormColumns = 1024;
inline constexpr int64_t kLeastNormColumns = 64;
inline constexpr int64_t kLeastNormRows = 96;
// Rows that are summed, or mapped, for one look at a column's tables. More would crowd the first-level cache.
constexpr int64_t summed_rows(int64_t element_bytes) { return element_bytes == 2 ? 8 : 4; }
constexpr int64_t mapped_rows(int64_t element_bytes) { return summed_rows(element_bytes) / 2; }
// The cost of combining one channel's sums, and of working out its map.
inline constexpr double kNormChannelCost = 200;
// What each worker's partial sum adds to that cost.
inline constexpr double kNormPartCost = 16;

// ---- Softmax and layer norm ----

// A group norm's sets are taken as such rows if its planes are smaller than this, since the work for each
// channel would then exceed that on the planes. The rows must be long enough to repay their sums across
// lanes.
inline constexpr int64_t kLeastNormPlane = 8;
constexpr int64_t least_norm_row(bool is_forward) { return is_forward ? 8 : 32; }
// Each pass over a row waits for the result of the last. So short rows go through each pass in groups, of at
// most this many rows and elements.
inline constexpr int64_t kMostGroupedRows = 32;
inline constexpr int64_t kMostGroupedElements = 1024;
inline int64_t grouped_rows(int64_t length) {
  return std::clamp<int64_t>(kMostGroupedElements / length, 1, kMostGroupedRows);
}

// Where the axis is not the innermost, a strip of columns has about this many bytes, so that it stays in
// cache.
inline int64_t softmax_strip_bytes() { return machine().caches.l2 / 4; }

// ---- Resampling ----

// What passes between two stages. Tiles of fewer rows than kLeastResampledRows would map too many rows twice.
inline int64_t resampled_tile_bytes() { return machine().caches.l2 / 8; }
inline constexpr int64_t kLeastResampledRows = 4;

// ---- Patches ----

// unfold writes this many bytes for one row of taps, while the image rows that they all read stay in cache.
inline int64_t unfold_band_bytes() { return machine().caches.l2 / 4; }
// Small planes are unfolded together, up to this much, and share the cost of setting up each copy.
inline int64_t unfold_group_bytes() { return machine().caches.l1 / 2; }
// A long row of patches is not cut into fewer patches or taps than this, which is a transposed tile's side.
inline constexpr int64_t kLeastPatchesAtOnce = 64;
// fold adds every tap to a tile of sums, so that stays in cache while the columns stream through.
inline int64_t fold_tile_bytes() { return 2 * machine().caches.l1; }
// That tile has room for this many rows, which share the cost of finding each tap's run.
inline constexpr int64_t kLeastFoldRows = 4;
// The columns are fetched this many bytes ahead, which also crosses from one tap's matrix into the next.
inline constexpr int64_t kFoldAhead = 4096;
// A shorter row is copied column by column.
inline constexpr int64_t kLeastRowLength = 4;
// Planes with such rows, and at most this many elements, are moved by a table, which stays in the first-level
// cache.
inline constexpr int64_t kMostLookedUpElements = 4096;
// To start on a plane of a fold, in the unit of the threads' costs.
inline constexpr double kPlaneCost = 600;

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
// A copy of every other element prefetches the next row, or in rows of twice this length, this many bytes
// ahead.
inline constexpr int64_t kRowPrefetchBytes = 2 << 10;
// Gaps are zeroed in pieces of this size, so that the zeros are still in cache when the values arrive.
inline constexpr int64_t kZeroedPieceBytes = 8 << 10;

}  // namespace kernels::cpu::tuning
