#include "conv/depthwise/channel_tiling.hpp"

namespace kernels::cpu::depthwise {
namespace {

// What a step touches of one block should stay in the first-level cache, and what it keeps in the second.
constexpr int64_t kBlockBytes = 24 << 10;
constexpr int64_t kRingBytes = 192 << 10;
// Channels-last steps take whole pixels where they can, so that memory is read in order.
constexpr int64_t kMostChannels = 1024;
constexpr int64_t kChunkBytes = 768 << 10;
// The result of such a step, for every nine taps: larger windows gain more from rows that share their
// sources.
constexpr int64_t kResultBytes = 64 << 10;

constexpr int64_t kMostTileBytes = 8 << 20;
constexpr int64_t kMostColumns = 128;
constexpr int64_t kMostRows = 64;
constexpr int64_t kStepsPerThread = 4;

Range part_at(int64_t begin, int64_t size, int64_t end) { return {begin, std::min(begin + size, end)}; }

// Whether the pixels under a strip would evict each other from a cache of 8 ways of 4 KiB, as they do when
// the channel count is a large power of two.
bool strip_conflicts(const Job& job, uint64_t pixel_bytes) {
  constexpr int kWays = 8;
  std::array<int, 64> lines_in_set{};
  const uint64_t row_bytes = pixel_bytes * job.width.sources() * job.height.axis().dilation;
  for (int64_t row = 0; row < std::min(job.height.taps(), job.height.most_needed(1)); ++row) {
    for (int64_t column = 0; column < std::min(job.width.sources(), kStrip + job.width.taps() - 1);
         ++column) {
      if (++lines_in_set[(row * row_bytes + column * pixel_bytes) / 64 % lines_in_set.size()] > kWays) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

ChannelTiling::ChannelTiling(const Job& job, int64_t vector_lanes, int64_t element_bytes, int threads)
    : lanes(vector_lanes), ring_slices(job.depth.most_needed(1)) {
  const bool channels_last = job.layout == Layout::NHWC;
  const int64_t vector_bytes = lanes * element_bytes;
  const int64_t all_blocks = ceil_div(job.channels, lanes);
  const int64_t height = job.height.targets();
  const int64_t width = job.width.targets();

  const int64_t parts = parts_of_sum(job.width.sweeps_per_target(), job.depth.taps() * job.height.taps());
  plugin::require(parts <= kMostParts, "needs a window whose rows are short enough for a running sum");

  const bool addressable = channels_last && size_of(job.dtype) >= sizeof(float) && job.channels >= lanes;
  source_in_place =
      addressable && job.source_multiplier() == 1 && !strip_conflicts(job, job.channels * element_bytes);
  // The last block overlaps the one before it, whose sums it must not add to.
  target_in_place = addressable && job.target_multiplier() == 1 && (job.channels % lanes == 0 || parts == 1);

  // For one block and `count` rows.
  const auto source_bytes = [&](int64_t count) {
    return static_cast<double>(ring_slices) * job.height.most_needed(count) * job.width.most_needed(columns) *
           vector_bytes;
  };
  const auto block_bytes = [&](int64_t count) {
    return source_bytes(count) + count * columns * vector_bytes;
  };

  columns = std::min(width, round_up(Tiling::even(width, kMostColumns).size, 2 * kStrip));
  while (columns > 2 * kStrip && block_bytes(1) > kRingBytes) columns = round_up(columns / 2, 2 * kStrip);
  plugin::require(block_bytes(1) <= kMostTileBytes, "needs a window whose rows fit in a tile of 8 MiB");

  int64_t most_rows = std::min({height, kMostRows, kMostParts / job.width.strips_per_tap(columns)});
  if (channels_last) {
    const int64_t row_bytes = columns * std::min(job.channels, kMostChannels) * element_bytes;
    most_rows = std::min(most_rows, kResultBytes * ceil_div(job.taps(), 9) / row_bytes);
  }
  rows = 1;
  while (rows < most_rows && block_bytes(rows + 1) <= kBlockBytes * (source_in_place ? 1 : ring_slices)) {
    ++rows;
  }
  rows = Tiling::even(height, rows).size;

  // A chunk of channels-last data has two blocks or more, so that a last, partial one can overlap.
  const int64_t most_chunks = std::max<int64_t>(1, all_blocks / (channels_last ? 2 : 1));
  const auto fitting = static_cast<int64_t>((channels_last ? kChunkBytes : kBlockBytes) /
                                            (block_bytes(rows) + job.taps() * vector_bytes));
  chunks =
      std::min(most_chunks, ceil_div(all_blocks, std::clamp<int64_t>(fitting, 1, kMostChannels / lanes)));

  const auto count_steps = [&] {
    return job.batch * ceil_div(width, columns) * job.depth.targets() * ceil_div(height, rows);
  };
  const int64_t wanted_steps = threads > 1 ? kStepsPerThread * threads : 1;
  const auto split_rows = [&] {
    while (rows > 1 && chunks * count_steps() < wanted_steps) rows = ceil_div(rows, 2);
  };
  // Threads are first given what lies apart in memory.
  if (channels_last) split_rows();
  chunks = std::clamp(ceil_div(wanted_steps, count_steps()), chunks, most_chunks);
  split_rows();
  blocks = ceil_div(all_blocks, chunks);

  // Slices are read again for the next slice of the result, so the ring keeps a whole band of each.
  band_rows = job.multiplier > 1 ? rows : round_up(height, rows);
  while (ring_slices > 1 && band_rows > 2 * rows &&
         source_bytes(std::min(band_rows, height)) * blocks > kRingBytes) {
    band_rows = round_up(band_rows / 2, rows);
  }
  ring_rows = job.height.most_needed(std::min(ring_slices > 1 ? band_rows : rows, height));
  ring_columns = job.width.most_needed(columns);

  chunk_steps = count_steps();
  loop = ParallelLoop(threads, chunks * chunk_steps, job.cost() / (chunks * chunk_steps));
}

Range ChannelTiling::channels_of(int64_t chunk, const Job& job) const {
  const int64_t all_blocks = ceil_div(job.channels, lanes);
  const auto start = [&](int64_t index) {
    return (all_blocks / chunks * index + std::min(index, all_blocks % chunks)) * lanes;
  };
  return {start(chunk), std::min(start(chunk + 1), job.channels)};
}

Step ChannelTiling::step(int64_t index, const Job& job) const {
  const int64_t height = job.height.targets();
  const int64_t column_steps = job.depth.targets() * ceil_div(height, rows);
  const int64_t band_steps = job.depth.targets() * (band_rows / rows);
  const int64_t column_tiles = ceil_div(job.width.targets(), columns);
  const Range band = part_at(index % column_steps / band_steps * band_rows, band_rows, height);
  const int64_t in_band = index % column_steps % band_steps;
  const int64_t slice_steps = ceil_div(band.size(), rows);
  return {.sample = index / column_steps / column_tiles,
          .columns = part_at(index / column_steps % column_tiles * columns, columns, job.width.targets()),
          .band = band,
          .slice = in_band / slice_steps,
          .rows = part_at(band.begin + in_band % slice_steps * rows, rows, band.end)};
}

void ChannelTiling::advance(Step& step, const Job& job) const {
  // Moves to the next part of `whole`, and tells whether that meant starting over.
  const auto wraps = [](Range& part, int64_t size, Range whole) {
    part = part_at(part.end < whole.end ? part.end : whole.begin, size, whole.end);
    return part.begin == whole.begin;
  };
  if (!wraps(step.rows, rows, step.band) || ++step.slice < job.depth.targets()) return;
  step.slice = 0;
  if (wraps(step.band, band_rows, {0, job.height.targets()}) &&
      wraps(step.columns, columns, {0, job.width.targets()})) {
    ++step.sample;
  }
  step.rows = part_at(step.band.begin, rows, step.band.end);
}

std::string ChannelTiling::describe() const {
  return "vectors across channels, " + std::to_string(chunks * chunk_steps) + " steps of " +
         std::to_string(blocks * lanes) + " channels x " + std::to_string(rows) + " rows x " +
         std::to_string(columns) + " columns, " + (source_in_place ? "in place" : "staged") +
         ", threads: " + std::to_string(loop.workers());
}

}  // namespace kernels::cpu::depthwise
