#include "norm/plan.hpp"

#include <numeric>

#include "platform/tuning.hpp"

namespace kernels::cpu::norm {
namespace {

bool is_balanced(int64_t tasks, int threads) {
  return static_cast<double>(tasks) >= tuning::kLeastBalance * round_up(tasks, threads);
}

// The pixels that make the fullest vectors, among those that divide the rows evenly.
int64_t choose_repeats(int64_t channels, int64_t pixels) {
  const auto use = [&](int64_t count) {
    return static_cast<double>(count * channels) / round_up(count * channels, kNormColumnGranule);
  };
  int64_t best = 1;
  for (int64_t count = 2; count <= kNormColumnGranule && channels < 2 * tuning::kLeastNormColumns; ++count) {
    if (pixels % count == 0 && pixels / count >= tuning::kLeastNormRows && use(count) > use(best))
      best = count;
  }
  return best;
}

}  // namespace

Plan::Plan(const plugin::Problem& problem)
    : Normalization(problem),
      gradient(problem.direction() != plugin::Direction::forward),
      planes(plane > 1 && (layout == Layout::NCHW || channels == 1)),
      element_bytes(size_of(dtype)),
      rows(batch / samples() * (planes ? 1 : plane)),
      chunk_groups{groups, groups} {
  const int threads =
      ParallelLoop(problem.threads(), problem.threads(), cost() * chunks() / problem.threads()).workers();
  bool channels_touch = true, pixels_touch = true;
  for (const DLTensor* tensor :
       {&problem.input(0), gradient ? &problem.input(5) : nullptr, problem.raw().outputs[0]}) {
    if (tensor == nullptr) continue;
    const ImageView image = ImageView::of(*tensor);
    channels_touch &= image.channel_stride == plane;
    pixels_touch &= row_stride(image) == channels;
    if (!planes && image.strides[kBatch] != plane * row_stride(image)) segments = batch / samples();
  }
  rows /= segments;
  planes ? cut_planes(threads) : cut_lines(threads, pixels_touch);
  while (!is_balanced(chunks() * parts, threads)) ++parts;
  mapping = walk_of(group_channels(), planes ? plane : 1);
  // A forward pass need not tell the channels of a group apart, if they lie side by side.
  summing = planes && channels_touch && !gradient ? walk_of(1, group_channels() * plane) : mapping;

  bypasses_cache =
      batch * channels * plane * element_bytes * (gradient ? 3.0 : 2.0) > tuning::uncached_bytes(threads);
  const int64_t stream = tuning::kNormAhead / element_bytes, row = channels * repeats;
  const auto ahead = [&](int64_t rows_at_once) {
    return planes ? stream / 2 : row * round_up(ceil_div(stream, row), rows_at_once);
  };
  summing_ahead = ahead(tuning::summed_rows(element_bytes));
  out_ahead = ahead(tuning::mapped_rows(element_bytes));
  const int64_t bytes = chunk_groups.size * set_size() * element_bytes * (gradient ? 2 : 1);
  const bool fetches_next =
      parts == 1 && bytes <= tuning::most_prefetched_chunk_bytes() && (planes || chunks() == samples());
  mapping_ahead = fetches_next ? chunk_groups.size * group_channels() * plane : out_ahead;
}

void Plan::cut_planes(int threads) {
  const int64_t cached = tuning::norm_chunk_bytes() / (set_size() * element_bytes);
  const int64_t shared = samples() * groups / (threads == 1 ? 1 : 2 * tuning::kTilesPerThread * threads);
  chunk_groups =
      Tiling::even(groups, std::min({cached, shared, tuning::kMostNormColumns / group_channels()}));
}

void Plan::cut_lines(int threads, bool pixels_touch) {
  const int64_t wanted_chunks =
      ceil_div(threads, samples() * std::max<int64_t>(segments * rows / tuning::kLeastNormRows, 1));
  const int64_t columns = std::clamp(round_up(ceil_div(channels, wanted_chunks), tuning::kLeastNormColumns),
                                     tuning::kLeastNormColumns, tuning::kMostNormColumns);
  chunk_groups = Tiling::even(groups, ceil_div(columns, group_channels()));
  // Chunks of whole vectors, where the groups allow it.
  const int64_t granule =
      kNormColumnGranule / std::gcd<uint64_t, uint64_t>(kNormColumnGranule, group_channels());
  if (chunk_groups.size >= granule)
    chunk_groups.size = std::min(groups, round_up(chunk_groups.size, granule));
  if (chunk_groups.count() == 1 && pixels_touch) repeats = choose_repeats(channels, rows);
  rows /= repeats;
}

Walk Plan::walk_of(int64_t columns_per_group, int64_t length) const {
  Walk walk{columns_per_group, length};
  const int64_t most_rows =
      planes ? kMostSummedElements / round_up(length, 2 * kNormColumnGranule) : kMostSummedRows;
  walk.row_blocks = std::min(rows, round_up(ceil_div(rows, std::max<int64_t>(most_rows, 1)),
                                            parts / std::gcd<uint64_t, uint64_t>(parts, segments)));
  const int64_t even = parts / std::gcd<uint64_t, uint64_t>(parts, segments * walk.row_blocks);
  walk.pieces =
      std::min(ceil_div(length, kNormColumnGranule), round_up(ceil_div(length, kMostSummedElements), even));
  return walk;
}

NormTile Plan::tile(const Walk& walk, const Chunk& chunk, int64_t index, const Images& images) const {
  const int64_t block = index / walk.pieces, segment = segments == 1 ? 0 : block / walk.row_blocks;
  const Range some_rows = share_of(rows, walk.row_blocks, block - segment * walk.row_blocks);
  const Range granules =
      share_of(ceil_div(walk.length, kNormColumnGranule), walk.pieces, index % walk.pieces);
  const Range piece =
      Range{granules.begin * kNormColumnGranule, granules.end * kNormColumnGranule}.within({0, walk.length});
  const auto operand = [&](const Image& image) {
    if (image.data == nullptr) return NormOperand{};
    const ImageView& view = image.view;
    const int64_t between_rows = row_stride(view) * repeats;
    const int64_t first = (chunk.sample + segment) * view.strides[kBatch] + some_rows.begin * between_rows +
                          chunk.groups.begin * group_channels() * view.channel_stride + piece.begin;
    return NormOperand{
        const_cast<std::byte*>(static_cast<const std::byte*>(image.data)) + first * element_bytes,
        between_rows,
        walk.columns_per_group == 1 ? group_channels() * view.channel_stride : view.channel_stride};
  };
  return {
      operand(images.x), operand(images.y_grad), operand(images.out), some_rows.size(), columns(walk, chunk),
      piece.size(),      images.ahead,           out_ahead,           bypasses_cache,   images.scale};
}

double Plan::cost() const {
  const double per_channel = static_cast<double>(set_size()) / static_cast<double>(group_channels()) *
                             sizeof(float) * (gradient ? 3 : 2);
  return (per_channel + tuning::kNormChannelCost) * chunk_groups.size * group_channels();
}

std::string Plan::describe() const {
  return std::string(planes ? "vectors along planes, " : "vectors across channels, ") +
         std::to_string(chunks()) + " chunks of " + std::to_string(chunk_groups.size) + " sets" +
         (parts > 1 ? ", each in " + std::to_string(parts) + " parts" : "");
}

}  // namespace kernels::cpu::norm
