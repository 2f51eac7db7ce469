// One thread's part of a stage. It tables the windows of a tile, and calls the microkernel that suits them.
#pragma once

#include "platform/arena.hpp"
#include "pool/stage.hpp"

namespace kernels::cpu {

// It lives at the start of its own scratch memory, and needs no destruction.
class StageWorker {
 public:
  // Images, and targets along each axis.
  using Box = std::array<Range, kAxes>;

  static size_t scratch_bytes(const Stage& stage);
  static StageWorker& make(const Stage& stage, void* scratch, const Windows& drawn = {});
  static StageWorker& in(void* scratch) { return *std::launder(static_cast<StageWorker*>(scratch)); }

  // No load passes the end of the first `images` images.
  void reduce(const PoolOperands& operands, const Box& box, Range channels, int64_t images);

 private:
  struct Table {
    AxisWindows windows;
    int64_t source_pixels;  // between neighbouring sources
    int64_t capacity;
    Range targets;
    PoolWindow* entries;
    std::byte* weights;
    int64_t first_weighted;  // the source that weights[0] is for
  };

  StageWorker(const Stage& stage, Arena& arena, const Windows& drawn);

  void reduce_images(const Box& box);
  void select(size_t axis, Range targets);
  void fill_table(size_t axis, Range targets);
  int64_t unrolled_taps() const;
  template <class Lane>
  void fill_weights(size_t axis);
  template <class Lane, class Index>
  void fill_groups();
  PoolFunction across_channels() const;
  void reduce_along_rows() const;

  const Stage& stage_;
  std::array<Table, 3> tables_;
  ColumnGroup* groups_;
  std::byte* group_vectors_;
  int64_t unrolled_ = 0;  // the index of the microkernel that the groups were made for
  int64_t row_end_ = 0;   // where its loads end in a line
  PoolTile tile_;
};

}  // namespace kernels::cpu
