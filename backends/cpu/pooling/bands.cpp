#include "pooling/bands.hpp"

namespace kernels::cpu {
namespace {

constexpr int64_t kBandBytes = 128 << 10;
constexpr int64_t kMostBandBytes = 1 << 20;
constexpr int64_t kMostChunks = 1024;

int64_t plane_of(const DLTensor& tensor) {
  return plugin::element_count(tensor) / tensor.shape[0] / tensor.shape[1];
}

// The elements of one step along the outermost spatial axis that has several.
int64_t outer_step(const DLTensor& tensor) {
  int axis = 2;
  while (axis + 1 < tensor.ndim && tensor.shape[axis] == 1) ++axis;
  return plane_of(tensor) / tensor.shape[axis];
}

}  // namespace

Positions::Positions(const Problem& problem, size_t input, const DLTensor& pointed_to, bool in_chunks)
    : images(pointed_to.shape[0] * (problem.layout() == Layout::NHWC ? 1 : pointed_to.shape[1])),
      channels(problem.layout() == Layout::NHWC ? pointed_to.shape[1] : 1),
      plane(plane_of(pointed_to)),
      position_size(problem.input(input).dtype.bits / 8),
      name_(problem.reducer() == plugin::Reducer::max ? "mask" : "indices"),
      find_(extremes_finder(position_size)) {
  const DLTensor& tensor = problem.input(input);
  const int64_t pixels = plane_of(tensor);
  const int64_t row = tensor.shape[tensor.ndim - 1];
  const int64_t least = std::max(ceil_div(pixels, kMostChunks), 256 / channels);
  chunks = {pixels, in_chunks ? std::min(pixels, round_up(least, row < pixels ? row : 1)) : pixels};
  loop_ = ParallelLoop(problem.threads(), images * pixels, static_cast<double>(channels * position_size));
}

std::span<const Extremes> Positions::check(const void* positions, void* workspace) const {
  const int64_t count = chunks.count();
  const auto table_of = [&](int worker) {
    return ParallelLoop::workspace_of<Extremes>(worker, workspace, table_bytes());
  };
  loop_.run([&](int64_t begin, int64_t end, int worker) {
    Extremes* table = table_of(worker);
    std::fill_n(table, count, Extremes());
    while (begin < end) {
      const int64_t pixel = begin % chunks.extent;
      const int64_t chunk = pixel / chunks.size;
      const int64_t pixels = count == 1 ? end - begin : std::min(end - begin, chunks[chunk].end - pixel);
      table[chunk].merge(find_(static_cast<const std::byte*>(positions) + begin * channels * position_size,
                               pixels * channels));
      begin += pixels;
    }
  });
  Extremes all;
  for (int64_t chunk = 0; chunk < count; ++chunk) {
    for (int worker = 1; worker < loop_.workers(); ++worker) {
      table_of(0)[chunk].merge(table_of(worker)[chunk]);
    }
    all.merge(table_of(0)[chunk]);
  }
  if (all.lowest < -1 || all.highest >= plane) {
    throw Error(KERNELS_INVALID_ARGUMENT,
                std::string(name_) + " holds " + std::to_string(all.lowest < -1 ? all.lowest : all.highest) +
                    ", outside the plane; expected -1 or 0 to " + std::to_string(plane - 1));
  }
  return {table_of(0), static_cast<size_t>(count)};
}

BandPlan::BandPlan(const Problem& problem, size_t positions_input, size_t values_input, int64_t sum_size,
                   int64_t period)
    : positions_input_(positions_input),
      values_input_(values_input),
      element_size_(static_cast<int64_t>(size_of(problem.dtype()))),
      threads_(problem.threads()),
      positions_(problem, positions_input, problem.output(0), false) {
  const int64_t plane = positions_.plane;
  const int64_t channels = positions_.channels;
  const int64_t step = outer_step(problem.output(0));
  const int64_t unit = std::min(period, plane / step) * step;
  // Blocks of channels are whole cache lines.
  const int64_t line = 64 / element_size_;
  blocks_ = {channels, std::min(channels, std::max(line, kMostBandBytes / sum_size / unit / line * line))};
  const int64_t pixel_bytes = blocks_.size * sum_size;
  const int64_t share = ceil_div(plane, ceil_div(threads_, positions_.images * blocks_.count()));
  const int64_t wanted = std::min(kBandBytes / pixel_bytes, std::max(share, kBandBytes / 8 / pixel_bytes));
  int64_t size = wanted >= plane ? plane : std::max<int64_t>(wanted / unit, 1) * unit;
  // Offsets within a band have 32 bits.
  size = std::max<int64_t>(1, std::min({size, kMostBandBytes / pixel_bytes, INT32_MAX / channels}));
  bands_ = {plane, size};
  if (size < plane) positions_ = Positions(problem, positions_input, problem.output(0), true);
  loop_ = loop_for(bands_);
}

ParallelLoop BandPlan::loop_for(const Tiling& bands) const {
  const double entries = static_cast<double>(positions_.chunks.extent) / bands.count();
  return {threads_, positions_.images * blocks_.count() * bands.count(),
          blocks_.size * (bands.size * element_size_ + 16 * entries)};
}

bool BandPlan::scattered(std::span<const Extremes> chunks) const {
  size_t visits = 0;
  for (const Extremes& chunk : chunks) {
    if (chunk.highest >= 0) visits += chunk.highest / bands_.size - chunk.lowest_real / bands_.size + 1;
  }
  return visits > 3 * chunks.size();
}

Range BandPlan::next_run(std::span<const Extremes> chunks, Range band, int64_t pixel) const {
  const auto meets = [&](const Extremes& chunk) {
    return chunk.lowest_real < band.end && chunk.highest >= band.begin;
  };
  const Tiling& tiling = positions_.chunks;
  if (pixel == tiling.extent) return {};
  const auto first = std::find_if(chunks.begin() + pixel / tiling.size, chunks.end(), meets);
  const auto last = std::find_if_not(first, chunks.end(), meets);
  return Range{(first - chunks.begin()) * tiling.size, (last - chunks.begin()) * tiling.size}.within(
      {0, tiling.extent});
}

}  // namespace kernels::cpu
