// The source rows that a tile needs: where they lie, or packed in a ring that keeps those that the next tile
// reads too.
#pragma once

#include "conv/depthwise/channel_plan.hpp"

namespace kernels::cpu::depthwise {

template <class Real>
class SourceRing {
 public:
  SourceRing(const ChannelPlan& plan, Arena& arena)
      : plan_(plan),
        job_(plan.job),
        ring_(arena.take<Real>(packed_pixels() * plan.pixel)),
        held_(arena.take<Held>(plan.ring_slices)) {}

  // Starts on a sample, a chunk or other columns.
  void open(const Run& run, Range channels, const Tile& tile) {
    run_ = &run;
    sample_ = tile.sample;
    channels_ = channels;
    columns_ = job_.width.needed(tile.columns);
    first_ = job_.source->address(run, image().offset({sample_, 0, 0, columns_.begin}, channels.begin));
    std::fill_n(held_, plan_.ring_slices, Held{-1, {}});
  }

  // Packs the rows that a tile needs and the ring lacks.
  void move_to(const Tile& tile) {
    slices_ = job_.depth.needed({tile.slice, tile.slice + 1});
    rows_ = job_.height.needed(tile.rows);
    if (plan_.source_in_place) return;
    first_slice_place_ = slices_.begin % plan_.ring_slices;
    first_row_place_ = rows_.begin % plan_.ring_rows;
    for (int64_t slice = slices_.begin; slice < slices_.end && !columns_.empty(); ++slice) pack(slice);
  }

  Range rows() const { return rows_; }
  Real* packed() const { return ring_; }
  int64_t packed_pixels() const {
    return plan_.source_in_place ? 0 : plan_.ring_slices * plan_.ring_rows * plan_.ring_columns;
  }

  const void* data(int64_t offset = 0) const {
    if (plan_.source_in_place) return first_ + offset * job_.element_bytes;
    return ring_ + offset;
  }
  int64_t pixel() const { return plan_.source_in_place ? image().strides[kWidth] : plan_.pixel; }
  // Where a row starts, from data().
  int64_t offset(int64_t slice, int64_t row) const {
    if (plan_.source_in_place) return image().offset({0, slice, row, 0}, 0);
    return (slice_place(slice) * plan_.ring_rows + row_place(row)) * columns_.size() * plan_.pixel;
  }

 private:
  // The rows that a place in the ring of slices holds.
  struct Held {
    int64_t slice;
    Range rows;
  };

  static int64_t wrap(int64_t place, int64_t size) { return place < size ? place : place - size; }
  int64_t slice_place(int64_t slice) const {
    return wrap(first_slice_place_ + slice - slices_.begin, plan_.ring_slices);
  }
  int64_t row_place(int64_t row) const { return wrap(first_row_place_ + row - rows_.begin, plan_.ring_rows); }
  const ImageView& image() const { return job_.source->image(); }

  void pack(int64_t slice) const {
    Held& held = held_[slice_place(slice)];
    if (held.slice != slice || rows_.begin < held.rows.begin || rows_.begin > held.rows.end) {
      held = {slice, {rows_.begin, rows_.begin}};
    }
    for (int64_t& row = held.rows.end; row < rows_.end;) {
      const int64_t count = std::min(rows_.end - row, plan_.ring_rows - row_place(row));
      const Tile rows{.sample = sample_, .columns = columns_, .slice = slice, .rows = {row, row + count}};
      job_.source->pack(*run_, plan_.block_of(rows, channels_), ring_ + offset(slice, row));
      row += count;
    }
    held.rows.begin = std::max(held.rows.begin, held.rows.end - plan_.ring_rows);
  }

  const ChannelPlan& plan_;
  const Job& job_;
  Real* ring_;
  Held* held_;

  const std::byte* first_ = nullptr;
  const Run* run_ = nullptr;
  int64_t sample_ = 0;
  Range channels_, slices_, rows_, columns_;
  int64_t first_slice_place_ = 0;
  int64_t first_row_place_ = 0;
};

}  // namespace kernels::cpu::depthwise
