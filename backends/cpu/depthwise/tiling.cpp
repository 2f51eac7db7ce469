#include "depthwise/tiling.hpp"

namespace kernels::cpu::depthwise {
namespace {

constexpr int64_t kStepBytes = 24 << 10;
constexpr int64_t kRingBytes = 192 << 10;
constexpr int64_t kMostTileBytes = 8 << 20;
constexpr int64_t kMostColumns = 128;
constexpr int64_t kMostChannels = 256;
constexpr int64_t kMostRows = 64;
constexpr int64_t kStepsPerThread = 4;

// The size of the equal parts, of at most `most` each, that `extent` falls into.
int64_t even_part(int64_t extent, int64_t most) { return ceil_div(extent, ceil_div(extent, most)); }

Range part_at(int64_t begin, int64_t size, int64_t end) { return {begin, std::min(begin + size, end)}; }

}  // namespace

Tiling::Tiling(const Job& job, int64_t vector_lanes, int64_t vector_bytes, int threads)
    : lanes(vector_lanes) {
  const bool channels_last = job.layout == Layout::NHWC;
  const int64_t all_blocks = ceil_div(job.channels, lanes);
  const int64_t height = job.height.targets();
  const int64_t width = job.width.targets();
  const bool addressable = channels_last && size_of(job.dtype) >= sizeof(float) && job.channels >= lanes;
  source_in_place = addressable;
  // The last block overlaps the one before it, whose sums it must not add to.
  target_in_place = addressable && (job.channels % lanes == 0 || !job.width.has_adding_sweeps());

  prefetches = true;
  ring_slices = job.depth.most_needed(1);
  const auto source_bytes = [&](int64_t count) {
    return static_cast<double>(ring_slices * job.height.most_needed(count)) * job.width.most_needed(columns) *
           vector_bytes;
  };
  const auto block_bytes = [&](int64_t count) {
    return source_bytes(count) + count * columns * vector_bytes;
  };

  columns = std::min(width, round_up(even_part(width, kMostColumns), 2 * kStrip));
  while (columns > 2 * kStrip && block_bytes(1) > kRingBytes) columns = round_up(columns / 2, 2 * kStrip);
  plugin::require(block_bytes(1) <= kMostTileBytes, "needs a window whose rows fit in a tile of 8 MiB");

  rows = 1;
  while (rows < std::min(height, kMostRows) && block_bytes(rows + 1) <= kStepBytes * ring_slices) ++rows;
  rows = even_part(height, rows);

  // A chunk of channels-last data has two blocks or more, so that a last, partial one can overlap.
  const int64_t least_blocks = channels_last ? 2 : 1;
  const double filter_bytes = static_cast<double>(job.taps()) * vector_bytes;
  const auto fitting = static_cast<int64_t>((channels_last ? kRingBytes * 4 : kStepBytes) /
                                            (block_bytes(rows) + filter_bytes));
  const int64_t most_chunks = std::max<int64_t>(1, all_blocks / least_blocks);
  chunks =
      std::min(most_chunks, ceil_div(all_blocks, std::clamp<int64_t>(fitting, 1, kMostChannels / lanes)));

  const auto count_steps = [&] {
    return job.batch * ceil_div(width, columns) * job.depth.targets() * ceil_div(height, rows);
  };
  const int64_t wanted_steps = threads > 1 ? kStepsPerThread * threads : 1;
  chunks = std::clamp(ceil_div(wanted_steps, count_steps()), chunks, most_chunks);
  while (rows > 1 && chunks * count_steps() < wanted_steps) rows = ceil_div(rows, 2);
  blocks = ceil_div(all_blocks, chunks);

  // Slices are read again for the next slice of the result, so the ring keeps a whole band of each.
  band_rows = round_up(height, rows);
  while (ring_slices > 1 && band_rows > 2 * rows &&
         source_bytes(std::min(band_rows, height)) * blocks > kRingBytes) {
    band_rows = round_up(band_rows / 2, rows);
  }
  ring_rows = job.height.most_needed(std::min(ring_slices > 1 ? band_rows : rows, height));
  ring_columns = job.width.most_needed(columns);

  chunk_steps = count_steps();
  const double terms =
      static_cast<double>(job.taps()) * (job.roles.adjoint ? job.source_plane() : job.target_plane());
  const double cost = static_cast<double>(job.batch * all_blocks * vector_bytes) *
                      (job.source_plane() + job.target_plane() + terms * (job.convolves + job.sums_taps) / 8);
  loop = ParallelLoop(threads, chunks * chunk_steps, cost / (chunks * chunk_steps));
}

Range Tiling::channels_of(int64_t chunk, const Job& job) const {
  const int64_t all_blocks = ceil_div(job.channels, lanes);
  const auto start = [&](int64_t index) {
    return (all_blocks / chunks * index + std::min(index, all_blocks % chunks)) * lanes;
  };
  return {start(chunk), std::min(start(chunk + 1), job.channels)};
}

Step Tiling::step(int64_t index, const Job& job) const {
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

void Tiling::advance(Step& step, const Job& job) const {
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

std::string Tiling::describe() const {
  return std::to_string(chunks * chunk_steps) + " steps of " + std::to_string(blocks * lanes) +
         " channels x " + std::to_string(rows) + " rows x " + std::to_string(columns) + " columns, " +
         (source_in_place ? "in place" : "staged") + ", on " + std::to_string(loop.workers()) + " threads";
}

}  // namespace kernels::cpu::depthwise
