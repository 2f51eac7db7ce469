#include "conv/depthwise/channel_plan.hpp"

namespace kernels::cpu::depthwise {
namespace {

// Bounds a worker's scratch, where one row of a window's sources exceeds every cache.
constexpr int64_t kMostTileBytes = 8 << 20;

// Gradients keep this many more arrays of the size of the weights.
constexpr int64_t kGradientCopies = 3;

Range part_at(int64_t begin, int64_t size, int64_t end) { return {begin, std::min(begin + size, end)}; }

// Whether the pixels under a strip would evict each other from the first-level cache, as they do when the
// channel count is a large power of two.
bool strip_conflicts(const Job& job) {
  const Caches& caches = machine().caches;
  std::vector<int> lines_in_set(std::max<int64_t>(1, caches.l1 / caches.l1_ways / kCacheLine));
  const uint64_t pixel_bytes = job.source->image().strides[kWidth] * job.element_bytes;
  const uint64_t row_bytes = pixel_bytes * job.width.sources() * job.height.dilation;
  for (int64_t row = 0; row < std::min(job.height.taps(), job.height.most_needed(1)); ++row) {
    for (int64_t column = 0; column < std::min(job.width.sources(), kStrip + job.width.taps() - 1);
         ++column) {
      const uint64_t line = (row * row_bytes + column * pixel_bytes) / kCacheLine;
      if (++lines_in_set[line % lines_in_set.size()] > caches.l1_ways) return true;
    }
  }
  return false;
}

}  // namespace

ChannelPlan::ChannelPlan(const Job& whole) : job(whole), ring_slices(job.depth.most_needed(1)) {
  const bool channels_last = job.layout == Layout::NHWC;
  const int64_t vector_bytes = job.lanes * job.real_bytes;
  const int64_t all_blocks = ceil_div(job.channels, job.lanes);
  const int64_t height = job.height.targets();
  const int64_t width = job.width.targets();

  const int64_t parts = job.width.parts_of_sum(job.filter_rows());
  require(parts <= kMostParts, "needs a window whose rows are short enough for a running sum");

  // A block that overlaps the one before it must not add to that one's sums.
  const bool overlap_suits = job.channels > job.lanes && parts == 1;
  const bool addressable =
      channels_last && job.dtype != DType::float16 && (job.channels % job.lanes == 0 || overlap_suits);
  source_in_place =
      addressable && job.source_multiplier() == 1 && job.source->is_plain() && !strip_conflicts(job);
  target_in_place = addressable && job.target_multiplier() == 1 && job.allows_targets_in_place();
  // A result is rounded once, after all that is added to it.
  if (job.dtype == DType::bfloat16)
    target_in_place &= source_in_place && parts == 1 && (!job.result || job.result->is_plain());

  if (target_in_place && parts == 1 && job.result) {
    if (const auto simple = job.result->as_clamped_residual(); simple && !simple->residual)
      clamp = simple->clamp;
  }

  has_twins = job.filter_rows() <= kMostPairs && std::abs(job.height.tap_shift()) < job.height.taps();

  // For one block and `count` rows.
  const auto source_bytes = [&](int64_t count) {
    return static_cast<double>(ring_slices) * job.height.most_needed(count) * job.width.most_needed(columns) *
           vector_bytes;
  };
  const auto block_bytes = [&](int64_t count) {
    return source_bytes(count) + count * columns * vector_bytes;
  };

  columns = std::min(width, round_up(Tiling::even(width, tuning::kMostTileColumns).size, 2 * kStrip));
  while (columns > 2 * kStrip && block_bytes(1) > tuning::source_ring_bytes())
    columns = round_up(columns / 2, 2 * kStrip);
  require(block_bytes(1) <= kMostTileBytes, "needs a window whose rows fit in a tile of 8 MiB");

  const int64_t row_limit =
      std::min({height, tuning::kMostTileRows, kMostParts / job.width.strips_per_tap(columns)});
  int64_t most_rows = row_limit;
  if (channels_last) {
    const int64_t row_bytes = columns * std::min(job.channels, tuning::kMostTileChannels) * job.real_bytes;
    most_rows = std::min(
        most_rows, tuning::channel_result_bytes() * ceil_div(job.weights(), tuning::kUsualTaps) / row_bytes);
  }
  const int64_t most_block_bytes = std::min(
      tuning::channel_block_bytes() * (source_in_place ? 1 : ring_slices), tuning::source_ring_bytes());
  rows = source_in_place ? std::clamp<int64_t>(most_rows, 1, tuning::kLeastRowsInPlace) : 1;
  while (rows < most_rows && block_bytes(rows + 1) <= most_block_bytes) ++rows;
  rows = Tiling::even(height, rows).size;
  if (has_twins && rows < row_limit) rows = round_up(rows, 2);

  // A chunk has two blocks or more where the last may overlap.
  const int64_t most_chunks = std::max<int64_t>(1, all_blocks / (channels_last ? 2 : 1));
  const int64_t weight_bytes =
      job.weight_vectors() * vector_bytes * (job.has_sums() && channels_last ? 1 + kGradientCopies : 1);
  const auto fitting =
      static_cast<int64_t>((channels_last ? tuning::channel_tile_bytes() : tuning::channel_block_bytes()) /
                           (block_bytes(rows) + weight_bytes));
  chunks =
      std::min(most_chunks,
               ceil_div(all_blocks, std::clamp<int64_t>(fitting, 1, tuning::kMostTileChannels / job.lanes)));

  const auto count_tiles = [&] {
    return job.batch * ceil_div(width, columns) * job.depth.targets() * ceil_div(height, rows);
  };
  const int64_t wanted_tiles = job.threads > 1 ? tuning::kTilesPerThread * job.threads : 1;
  const auto split_rows = [&] {
    while (rows > 1 && chunks * count_tiles() < wanted_tiles) rows = ceil_div(rows, 2);
  };
  // Threads are first given what lies apart in memory.
  if (channels_last) split_rows();
  chunks = std::clamp(ceil_div(wanted_tiles, count_tiles()), chunks, most_chunks);
  split_rows();
  // A worker's first tile needs a whole window of rows, so it rather takes more rows of fewer channels.
  const int64_t wanted_rows = (job.threads - 1) * (job.height.most_needed(1) - 1) * tuning::kRowsPerHaloRow;
  chunks = std::clamp(wanted_rows / (count_tiles() * rows) + 1, chunks, most_chunks);
  chunk_tiles = count_tiles();
  blocks = ceil_div(all_blocks, chunks);
  pixel = skewed(blocks * job.lanes, job.real_bytes);

  // Slices are read again for the next slice of the result, so the ring keeps a whole band of each.
  band_rows = job.multiplier > 1 ? rows : round_up(height, rows);
  while (ring_slices > 1 && band_rows > rows &&
         source_bytes(std::min(band_rows, height)) * blocks >
             (band_rows > 2 * rows ? tuning::source_ring_bytes() : tuning::channel_tile_bytes())) {
    band_rows = round_up(band_rows / 2, rows);
  }
  ring_rows = job.height.most_needed(std::min(ring_slices > 1 ? band_rows : rows, height));
  ring_columns = job.width.most_needed(columns);
}

int64_t ChannelPlan::strided_row_bytes() const {
  const int64_t packed_columns = std::max(source_in_place ? 0 : ring_columns, target_in_place ? 0 : columns);
  return packed_columns * pixel * job.real_bytes;
}

Range ChannelPlan::channels_of(int64_t chunk) const {
  const Range share = share_of(ceil_div(job.channels, job.lanes), chunks, chunk);
  return {share.begin * job.lanes, std::min(share.end * job.lanes, job.channels)};
}

Tile ChannelPlan::tile(int64_t index) const {
  const int64_t height = job.height.targets();
  const int64_t column_tiles = job.depth.targets() * ceil_div(height, rows);
  const int64_t band_tiles = job.depth.targets() * (band_rows / rows);
  const Range band = part_at(index % column_tiles / band_tiles * band_rows, band_rows, height);
  const int64_t in_band = index % column_tiles % band_tiles;
  const Tiling slice{band.size(), rows};
  int64_t sample = index / column_tiles;
  const Range tile_columns = Tiling{job.width.targets(), columns}.take(sample);
  return {sample, tile_columns, band, in_band / slice.count(),
          slice[in_band % slice.count()].moved(band.begin)};
}

void ChannelPlan::advance(Tile& tile) const {
  // Moves to the next part of `whole`, and tells whether that meant starting over.
  const auto wraps = [](Range& part, int64_t size, Range whole) {
    part = part_at(part.end < whole.end ? part.end : whole.begin, size, whole.end);
    return part.begin == whole.begin;
  };
  if (!wraps(tile.rows, rows, tile.band) || ++tile.slice < job.depth.targets()) return;
  tile.slice = 0;
  if (wraps(tile.band, band_rows, {0, job.height.targets()}) &&
      wraps(tile.columns, columns, {0, job.width.targets()})) {
    ++tile.sample;
  }
  tile.rows = part_at(tile.band.begin, rows, tile.band.end);
}

std::string ChannelPlan::describe() const {
  return "vectors across channels, " + std::to_string(chunks * chunk_tiles) + " tiles of " +
         std::to_string(blocks * job.lanes) + " channels x " + std::to_string(rows) + " rows x " +
         std::to_string(columns) + " columns, " + (source_in_place ? "in place" : "packed");
}

}  // namespace kernels::cpu::depthwise
