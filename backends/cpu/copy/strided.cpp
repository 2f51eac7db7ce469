#include "copy/strided.hpp"

#include <kernels/types.h>

#include <array>
#include <cstring>

namespace kernels::cpu {

ViewPair::ViewPair(std::span<const int64_t> shape, std::span<const int64_t> from_strides,
                   std::span<const int64_t> to_strides) {
  std::vector<Axis> sorted;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Step step{from_strides[i], to_strides[i]};
    if (step.to < 0) {
      origin = {origin.from + (shape[i] - 1) * step.from, origin.to + (shape[i] - 1) * step.to};
      step = {-step.from, -step.to};
    }
    sorted.push_back({shape[i], step});
  }
  std::sort(sorted.begin(), sorted.end(), [](const Axis& a, const Axis& b) { return a.step.to > b.step.to; });
  for (const Axis& axis : sorted) {
    if (!axes.empty() && axes.back().step.from == axis.extent * axis.step.from &&
        axes.back().step.to == axis.extent * axis.step.to) {
      axes.back() = {axes.back().extent * axis.extent, axis.step};
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), {1, {1, 1}});
}

int64_t ViewPair::elements() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

Step ViewPair::offset_of(int64_t element) const {
  Step offset = origin;
  for (size_t i = axes.size(); i-- > 0; element /= axes[i].extent) {
    offset.from += element % axes[i].extent * axes[i].step.from;
    offset.to += element % axes[i].extent * axes[i].step.to;
  }
  return offset;
}

template <class Visit>
void ViewPair::walk(int64_t begin, int64_t end, const Visit& visit) const {
  const size_t last = axes.size() - 1;
  const Axis& along = axes[last];
  const Axis& across = axes[last - 1];
  std::array<int64_t, KERNELS_MAX_RANK> index{};
  int64_t rest = begin;
  for (size_t i = axes.size(); i-- > 0; rest /= axes[i].extent) index[i] = rest % axes[i].extent;

  Step offset = offset_of(begin);
  const auto advance = [&](size_t axis, int64_t count) {
    index[axis] += count;
    offset = {offset.from + count * axes[axis].step.from, offset.to + count * axes[axis].step.to};
  };
  while (begin < end) {
    Rows rows{across.extent - index[last - 1], std::min(along.extent - index[last], end - begin), across.step,
              along.step};
    if (rows.length < along.extent) {
      rows.count = 1;
    } else if (rows.count * rows.length > end - begin) {
      rows.count = (end - begin) / rows.length;
    }
    visit(offset, rows);
    begin += rows.count * rows.length;
    advance(last, -index[last]);
    advance(last - 1, rows.count);
    for (size_t axis = last - 1; axis > 0 && index[axis] == axes[axis].extent; --axis) {
      advance(axis, -axes[axis].extent);
      advance(axis - 1, 1);
    }
  }
}

StridedCopy::StridedCopy(std::span<const int64_t> shape, std::span<const int64_t> from_strides,
                         std::span<const int64_t> to_strides, size_t element_size, int threads)
    : views_(shape, from_strides, to_strides),
      size_(static_cast<int64_t>(element_size)),
      copy_(row_copier(element_size)),
      loop_(threads, views_.elements(), 2.0 * size_) {
  const ViewPair::Axis along = views_.axes.back();
  if (along.step.to != 1 || (along.step.from >= -1 && along.step.from <= 1)) return;
  for (size_t i = 0; i + 1 < views_.axes.size(); ++i) {
    const ViewPair::Axis& axis = views_.axes[i];
    if (axis.step.from == 1 && axis.extent > 1 && axis.extent * along.extent >= 64) {
      plan_transposition(i, threads);
      return;
    }
  }
}

// Makes the last two axes a matrix: the source's unit axis gives the columns, and the target's the rows.
void StridedCopy::plan_transposition(size_t unit_axis, int threads) {
  auto& axes = views_.axes;
  std::rotate(axes.begin() + unit_axis, axes.begin() + unit_axis + 1, axes.end() - 1);
  const int64_t rows = axes.back().extent;
  const int64_t columns = axes[axes.size() - 2].extent;
  constexpr int64_t kSide = 64;
  tile_rows_ = std::min(rows, round_up(kSide * kSide / std::min(columns, kSide), kSide));
  tile_columns_ = std::min(columns, round_up(kSide * kSide / std::min(rows, kSide), kSide));
  const int64_t tiles =
      views_.elements() / (rows * columns) * ceil_div(rows, tile_rows_) * ceil_div(columns, tile_columns_);
  // Only where the rows touch: another thread may be writing what lies between those of a view.
  if (axes.back().step.from == columns) source_end_ = rows * columns;
  transpose_ = transposer(size_);
  loop_ = ParallelLoop(threads, tiles, 2.0 * size_ * tile_rows_ * tile_columns_);
}

void StridedCopy::transpose_tile(const std::byte* from, std::byte* to, int64_t tile) const {
  const ViewPair::Axis& down = views_.axes.back();
  const ViewPair::Axis& across = views_.axes[views_.axes.size() - 2];
  const int64_t row_tiles = ceil_div(down.extent, tile_rows_);
  const int64_t column_tiles = ceil_div(across.extent, tile_columns_);
  const int64_t row = tile % row_tiles * tile_rows_;
  const int64_t column = tile / row_tiles % column_tiles * tile_columns_;
  const Step matrix = views_.offset_of(tile / row_tiles / column_tiles * down.extent * across.extent);
  transpose_(from + (matrix.from + row * down.step.from + column) * size_,
             to + (matrix.to + column * across.step.to + row) * size_,
             {.rows = std::min(tile_rows_, down.extent - row),
              .columns = std::min(tile_columns_, across.extent - column),
              .pitch = {down.step.from, across.step.to},
              .readable_end = source_end_ == 0 ? nullptr : from + (matrix.from + source_end_) * size_});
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
      spread_(row_spreader(element_size)),
      loop_(threads, total, 1.5 * size_) {}

int64_t StridedScatter::elements_below(int64_t target_offset) const {
  int64_t count = 0;
  int64_t inner = views_.elements();
  int64_t rest = target_offset - views_.origin.to;
  if (rest <= 0) return 0;
  // Finds the last element below the offset, axis by axis.
  --rest;
  for (const ViewPair::Axis& axis : views_.axes) {
    const int64_t index = std::min(rest / axis.step.to, axis.extent - 1);
    inner /= axis.extent;
    count += index * inner;
    rest -= index * axis.step.to;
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
      spread_(source + offset.from * size_, target + offset.to * size_, rows);
      written = offset.to + (rows.count - 1) * rows.pitch.to + (rows.length - 1) * rows.step.to + 1;
    });
    zero_up_to(end);
  });
}

}  // namespace kernels::cpu
