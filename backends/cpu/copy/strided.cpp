#include "copy/strided.hpp"

#include <kernels/types.h>

#include <array>
#include <cstring>

#include "platform/tuning.hpp"

namespace kernels::cpu {

ViewPair::ViewPair(std::span<const int64_t> shape, std::span<const int64_t> from_strides,
                   std::span<const int64_t> to_strides) {
  for (size_t i = 0; i < shape.size(); ++i) {
    BlockAxis axis{shape[i], from_strides[i], to_strides[i]};
    if (axis.count > 1 && axis.to < 0) {
      origin = {origin.from + (axis.count - 1) * axis.from, origin.to + (axis.count - 1) * axis.to};
      axis = {axis.count, -axis.from, -axis.to};
    }
    axes.push_back(axis);
  }
  axes.resize(merge_axes(axes));
  if (axes.size() < 2) axes.resize(2, {1, 1, 1});
}

int64_t ViewPair::elements() const {
  int64_t count = 1;
  for (const BlockAxis& axis : axes) count *= axis.count;
  return count;
}

Step ViewPair::offset_of(int64_t element) const {
  Step offset = origin;
  for (const BlockAxis& axis : axes) {
    offset = {offset.from + element % axis.count * axis.from, offset.to + element % axis.count * axis.to};
    element /= axis.count;
  }
  return offset;
}

template <class Visit>
void ViewPair::walk(int64_t begin, int64_t end, const Visit& visit) const {
  const BlockAxis &along = axes[0], &across = axes[1];
  std::array<int64_t, KERNELS_MAX_RANK> index{};
  int64_t rest = begin;
  for (size_t i = 0; i < axes.size(); rest /= axes[i++].count) index[i] = rest % axes[i].count;

  Step offset = offset_of(begin);
  const auto advance = [&](size_t axis, int64_t count) {
    index[axis] += count;
    offset = {offset.from + count * axes[axis].from, offset.to + count * axes[axis].to};
  };
  while (begin < end) {
    Rows rows{across.count - index[1],
              std::min(along.count - index[0], end - begin),
              {across.from, across.to},
              {along.from, along.to}};
    if (rows.length < along.count) {
      rows.count = 1;
    } else if (rows.count * rows.length > end - begin) {
      rows.count = (end - begin) / rows.length;
    }
    visit(offset, rows);
    begin += rows.count * rows.length;
    advance(0, -index[0]);
    advance(1, rows.count);
    for (size_t axis = 1; axis + 1 < axes.size() && index[axis] == axes[axis].count; ++axis) {
      advance(axis, -axes[axis].count);
      advance(axis + 1, 1);
    }
  }
}

StridedCopy::StridedCopy(std::span<const int64_t> shape, std::span<const int64_t> from_strides,
                         std::span<const int64_t> to_strides, size_t element_size, int threads)
    : views_(shape, from_strides, to_strides),
      size_(static_cast<int64_t>(element_size)),
      copy_(row_copier(element_size)),
      loop_(threads, views_.elements(), 2.0 * size_) {
  const BlockAxis along = views_.axes[0];
  if (along.to != 1 || std::abs(along.from) <= 1) return;
  const auto unit_axis = std::ranges::find_if(views_.axes, [&](const BlockAxis& axis) {
    return axis.from == 1 && axis.count > 1 && axis.count * along.count >= tuning::kLeastTransposedElements;
  });
  if (unit_axis == views_.axes.end()) return;
  // A few columns with others between them fill no patch, but rows at such a step move in vectors.
  if (unit_axis->count < along.from && along.from <= kMostVectorStep) return;
  plan_transposition(unit_axis, threads);
}

// Makes the first two axes a matrix: the target's unit axis gives the rows, and the source's the columns. A
// tile has several small matrices, along the third.
void StridedCopy::plan_transposition(std::vector<BlockAxis>::iterator unit_axis, int threads) {
  std::rotate(views_.axes.begin() + 1, unit_axis, unit_axis + 1);
  const int64_t rows = views_.axes[0].count, columns = views_.axes[1].count;
  constexpr int64_t kSide = tuning::kTransposedTileSide;
  rows_ = {rows, std::min(rows, round_up(kSide * kSide / std::min(columns, kSide), kSide))};
  columns_ = {columns, std::min(columns, round_up(kSide * kSide / std::min(rows, kSide), kSide))};
  if (views_.axes.size() == 2) views_.axes.push_back({1, 0, 0});
  matrices_ = Tiling::even(views_.axes[2].count, kSide * kSide / (rows * columns));
  const int64_t tiles = views_.elements() / (rows * columns * matrices_.extent) * rows_.count() *
                        columns_.count() * matrices_.count();
  transpose_ = transposer(size_);
  loop_ = ParallelLoop(threads, tiles, 2.0 * size_ * rows_.size * columns_.size * matrices_.size);
}

void StridedCopy::transpose_tile(const std::byte* from, std::byte* to, int64_t tile) const {
  const Step pitch{views_.axes[0].from, views_.axes[1].to};
  const Range rows = rows_.take(tile);
  const Range columns = columns_.take(tile);
  const Range matrices = matrices_.take(tile);
  const int64_t elements = rows_.extent * columns_.extent;
  const Step matrix = views_.offset_of((tile * matrices_.extent + matrices.begin) * elements);
  const Step next{views_.axes[2].from, views_.axes[2].to};
  // A row may be read beyond its end only where the rows touch. Another thread may be writing between them.
  const bool rows_touch = pitch.from == columns_.extent && (matrices.size() == 1 || next.from == elements);
  transpose_(
      from + (matrix.from + rows.begin * pitch.from + columns.begin) * size_,
      to + (matrix.to + columns.begin * pitch.to + rows.begin) * size_,
      {.rows = rows.size(),
       .columns = columns.size(),
       .pitch = pitch,
       .count = matrices.size(),
       .next = next,
       .readable_end = rows_touch ? from + (matrix.from + matrices.size() * elements) * size_ : nullptr});
}

void StridedCopy::run(const void* from, void* to) const {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    if (transposes()) {
      for (int64_t tile = begin; tile < end; ++tile) transpose_tile(source, target, tile);
    } else {
      views_.walk(begin, end, [&](Step offset, const Rows& rows) {
        copy_(source + offset.from * size_, target + offset.to * size_, rows);
      });
    }
  });
}

StridedScatter::StridedScatter(ViewPair views, int64_t total, size_t element_size, int threads)
    : views_(std::move(views)),
      size_(static_cast<int64_t>(element_size)),
      scatter_(row_scatterer(element_size)),
      loop_(threads, total, 1.5 * size_) {}

int64_t StridedScatter::elements_below(int64_t target_offset) const {
  int64_t count = 0;
  int64_t inner = views_.elements();
  int64_t rest = target_offset - views_.origin.to;
  if (rest <= 0) return 0;
  // Finds the last element below the offset, axis by axis.
  --rest;
  for (size_t i = views_.axes.size(); i-- > 0;) {
    const BlockAxis& axis = views_.axes[i];
    const int64_t index = std::min(rest / axis.to, axis.count - 1);
    inner /= axis.count;
    count += index * inner;
    rest -= index * axis.to;
  }
  return count + 1;
}

void StridedScatter::run(const void* from, void* to) const {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    int64_t written = begin;
    const auto zero_up_to = [&](int64_t offset) {
      std::memset(target + written * size_, 0, (offset - written) * size_);
    };
    views_.walk(elements_below(begin), elements_below(end), [&](Step offset, const Rows& rows) {
      zero_up_to(offset.to);
      scatter_(source + offset.from * size_, target + offset.to * size_, rows);
      written = offset.to + (rows.count - 1) * rows.pitch.to + (rows.length - 1) * rows.step.to + 1;
    });
    zero_up_to(end);
  });
}

}  // namespace kernels::cpu
