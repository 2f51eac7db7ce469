#include "sweep/plan.hpp"

#include <numeric>

namespace kernels::gpu {
namespace {

// A thread issues this many loads before it waits for the first.
constexpr int64_t kFewestPacksPerThread = 4;
// Beyond this, a block's fixed costs no longer show, and longer blocks would only balance worse.
constexpr int64_t kMostPacksPerThread = 32;
// Enough blocks to keep the largest card busy, since each thread has several loads under way.
constexpr int64_t kFullGrid = kFullDevice / kSweepThreads / 2;
// Where channels are last, a block reads runs of this many bytes if it can.
constexpr int64_t kWidestRunBytes = 256;
// A block with whole sets makes this many loads in a thread in the time of the two launches that it saves.
constexpr int64_t kMostPacksOfFewBlocks = 16;
// If there are enough such blocks, this many packs still find most of their second reading in the cache.
constexpr int64_t kMostPacksOfManyBlocks = 64;

int64_t count_lanes(const ChannelShape& shape, DType dtype) {
  if (shape.has_packs(dtype)) return kAccessBytes / static_cast<int64_t>(size_of(dtype));
  return size_of(dtype) == 2 && shape.run() % 4 == 0 ? 4 : 1;
}

}  // namespace

SweepPlan::SweepPlan(const Problem& problem, const ChannelShape& image, int64_t group_count,
                     SweepNeeds wanted)
    : dtype(problem.dtype()),
      shape(image),
      groups(group_count),
      needs(wanted),
      narrow(fits_narrow({image.elements()})) {
  const bool sums = needs.set_sums || needs.channel_sums;
  tiling.lanes = narrow ? count_lanes(shape, dtype) : 1;
  if (sums && !needs.keeps_factors && try_whole_sets()) return;
  split(problem.raw().workspace_limit);
  if (!narrow || !sums || packs_per_thread() <= kLongestFloatSum) return;
  narrow = false;
  tiling.lanes = 1;
  split(problem.raw().workspace_limit);
}

size_t SweepPlan::factors_bytes() const {
  return needs.set_sums && !has_whole_sets ? workspace_part(set_count() * sizeof(SetFactors<double>)) : 0;
}

size_t SweepPlan::partials_bytes() const {
  const bool finishes_channels = shape.samples * tiling.parts == 1;
  const bool wanted = (needs.set_sums && !has_whole_sets) || (needs.channel_sums && !finishes_channels);
  return wanted ? shape.samples * tiling.parts * shape.channels * sizeof(Moments) : 0;
}

// Where channels are first, a strand gets as many threads as have a batch of loads each.
int64_t SweepPlan::sharers_along_run() const {
  const int64_t wanted = ceil_divide(shape.strand_packs(tiling.lanes), kFewestPacksPerThread);
  return std::min<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))), kSweepThreads);
}

bool SweepPlan::try_whole_sets() {
  // A block has a multiple of `unit` strands, and each of its channels needs a thread.
  const int64_t strand_channels = shape.lanes_are_channels() ? tiling.lanes : 1;
  const int64_t unit = std::lcm(group_channels(), strand_channels) / strand_channels;
  const int64_t widest = std::min(kSweepThreads / strand_channels, shape.strands(tiling.lanes));
  if (unit > widest) return false;
  tiling.parts = 1;
  const auto set_width = [&](int64_t width) {
    tiling.width = std::clamp(width / unit * unit, unit, widest / unit * unit);
    tiling.sharers = kSweepThreads / tiling.width;
  };
  if (shape.lanes_are_channels()) {
    // Runs get shorter, down to a sector, until there are enough blocks.
    const int64_t pack_bytes = tiling.lanes * static_cast<int64_t>(size_of(dtype));
    for (int64_t bytes = kWidestRunBytes; bytes >= kSectorBytes; bytes /= 2) {
      set_width(ceil_divide(bytes / pack_bytes, unit) * unit);
      if (packs_per_thread() <= kFewestPacksPerThread) break;
      if (blocks() >= kFullGrid / 2 && packs_per_thread() <= kMostPacksOfFewBlocks) break;
    }
  } else {
    set_width(kSweepThreads / sharers_along_run());
  }
  has_whole_sets =
      packs_per_thread() <= (blocks() >= kFullGrid / 2 ? kMostPacksOfManyBlocks : kMostPacksOfFewBlocks);
  return has_whole_sets;
}

void SweepPlan::split(size_t workspace_limit) {
  const int64_t strands = shape.strands(tiling.lanes);
  if (shape.lanes_are_channels()) {
    // Equal tiles, each a whole number of sectors.
    const int64_t pack_bytes = tiling.lanes * static_cast<int64_t>(size_of(dtype));
    const int64_t sector = kSectorBytes / pack_bytes;
    const int64_t equal = ceil_divide(strands, ceil_divide(strands * pack_bytes, kWidestRunBytes));
    tiling.width = std::min(ceil_divide(equal, sector) * sector, strands);
  } else {
    tiling.width = std::min(kSweepThreads / sharers_along_run(), strands);
  }
  tiling.sharers = kSweepThreads / tiling.width;

  const int64_t rounds = ceil_divide(shape.strand_packs(tiling.lanes), tiling.sharers);
  const int64_t per_thread = std::clamp<int64_t>(rounds * shape.samples * tiles() / kFullGrid,
                                                 kFewestPacksPerThread, kMostPacksPerThread);
  tiling.parts = ceil_divide(rounds, per_thread / kFewestPacksPerThread * kFewestPacksPerThread);
  if (workspace_bytes() <= workspace_limit) return;
  const size_t room = workspace_limit - std::min(workspace_limit, factors_bytes());
  tiling.parts = std::max<int64_t>(static_cast<int64_t>(room / (partials_bytes() / tiling.parts)), 1);
}

}  // namespace kernels::gpu
