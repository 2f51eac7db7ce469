// The source rows that a step needs: where they lie, or in a ring that keeps those that the next step reads
// too.
#if defined(KERNELS_CPU_DEPTHWISE_CHANNEL_SOURCE) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_CHANNEL_SOURCE
#undef KERNELS_CPU_DEPTHWISE_CHANNEL_SOURCE
#else
#define KERNELS_CPU_DEPTHWISE_CHANNEL_SOURCE
#endif

#include "conv/depthwise/channel_staging.hpp"
#include "conv/depthwise/channel_tiling.hpp"
#include "conv/depthwise/driver.hpp"
#include "conv/depthwise/stencil.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using depthwise::ChannelTiling;
using depthwise::Step;

// The distance between the blocks of a tile: an odd number of cache lines, so that they use all of its sets.
template <class Real>
constexpr int64_t block_stride(int64_t pixels) {
  constexpr int64_t kLine = 64 / sizeof(Real);
  return (ceil_div(pixels * kLanes<Real>, kLine) | 1) * kLine;
}

template <class T>
View<T> tile_view(T* tile, int64_t stride, Range channels) {
  return {tile, kLanes<std::remove_const_t<T>>, stride,
          (channels.size() - 1) / kLanes<std::remove_const_t<T>> * stride};
}

template <class T, class Real>
View<T> tensor_view(T* first, const ChannelFormat<Real>& format, Range channels) {
  return {first, format.pixel_stride, kLanes<Real>, channels.size() - kLanes<Real>};
}

template <class Real>
class ChannelSource {
 public:
  ChannelSource(const Job& job, const ChannelTiling& tiling, const ChannelFormat<Real>& format, Arena& arena)
      : job_(job),
        tiling_(tiling),
        format_(format),
        block_stride_(block_stride<Real>(tiling.ring_slices * tiling.ring_rows * tiling.ring_columns)),
        ring_(arena.take<Real>(tiling.source_in_place ? 0 : tiling.blocks * block_stride_)),
        held_(arena.take<Held>(tiling.ring_slices)) {}

  // Starts on a sample, a chunk or other columns.
  void open(const char* tensor, Range channels, const Step& step) {
    first_ = tensor + format_.byte_offset(step.sample, channels.begin, 0, 0);
    channels_ = channels;
    columns_ = job_.width.needed(step.columns);
    std::fill_n(held_, tiling_.ring_slices, Held{-1, {}});
  }

  void move_to(const Step& step) {
    slices_ = job_.depth.needed({step.slice, step.slice + 1});
    rows_ = job_.height.needed(step.rows);
    first_slice_place_ = slices_.begin % tiling_.ring_slices;
    first_row_place_ = rows_.begin % tiling_.ring_rows;
  }

  void stage() const {
    if (tiling_.source_in_place || columns_.empty()) return;
    for (int64_t slice = slices_.begin; slice < slices_.end; ++slice) stage(slice);
  }

  Range rows() const { return rows_; }

  View<const Real> view() const {
    return tiling_.source_in_place ? tensor_view(reinterpret_cast<const Real*>(first_), format_, channels_)
                                   : tile_view<const Real>(ring_, block_stride_, channels_);
  }

  // Where a row starts in each block of the view.
  int64_t offset(int64_t slice, int64_t row) const {
    if (tiling_.source_in_place) return slice * format_.slice_stride + pixel(row) * format_.pixel_stride;
    return (slice_place(slice) * tiling_.ring_rows + row_place(row)) * columns_.size() * kLanes<Real>;
  }

 private:
  // The rows that a place in the ring of slices holds.
  struct Held {
    int64_t slice;
    Range rows;
  };

  static int64_t wrap(int64_t place, int64_t size) { return place < size ? place : place - size; }
  int64_t slice_place(int64_t slice) const {
    return wrap(first_slice_place_ + slice - slices_.begin, tiling_.ring_slices);
  }
  int64_t row_place(int64_t row) const {
    return wrap(first_row_place_ + row - rows_.begin, tiling_.ring_rows);
  }
  int64_t pixel(int64_t row) const { return row * job_.width.sources() + columns_.begin; }

  void stage(int64_t slice) const {
    Held& held = held_[slice_place(slice)];
    if (held.slice != slice || rows_.begin < held.rows.begin || rows_.begin > held.rows.end) {
      held = {slice, {rows_.begin, rows_.begin}};
    }
    const bool whole_rows = columns_.size() == job_.width.sources();
    for (int64_t& row = held.rows.end; row < rows_.end;) {
      const int64_t count = whole_rows ? std::min(rows_.end - row, tiling_.ring_rows - row_place(row)) : 1;
      format_.load(first_ + format_.byte_offset(0, 0, slice, pixel(row)), ring_ + offset(slice, row),
                   format_.patch(channels_.size(), count * columns_.size(), block_stride_));
      row += count;
    }
    held.rows.begin = std::max(held.rows.begin, held.rows.end - tiling_.ring_rows);
  }

  const Job& job_;
  const ChannelTiling& tiling_;
  const ChannelFormat<Real>& format_;
  int64_t block_stride_;
  Real* ring_;
  Held* held_;

  const char* first_ = nullptr;
  Range channels_, slices_, rows_, columns_;
  int64_t first_slice_place_ = 0;
  int64_t first_row_place_ = 0;
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
