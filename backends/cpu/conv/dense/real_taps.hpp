// Which taps of a box of positions lie on the image, and not on its padding. The box falls into cells, in
// each of which every position has the same such taps.
#pragma once

#include "conv/dense/grid.hpp"

namespace kernels::cpu::dense {

class RealTaps {
 public:
  // Position q of the box reads the elements (box.origin + q) * step + tap. The arguments must outlive this.
  RealTaps(const Reaches& reaches, const Dims& extents, const Region& box, std::span<const Dims> taps)
      : reaches_(reaches), extents_(extents), box_(box), taps_(taps) {}

  // Calls visit(cell). A cell's origin counts from that of the box.
  template <class Visit>
  void for_each_cell(const Visit& visit) const {
    Region cell{{}, box_.count};
    const auto along = [&](size_t axis, const auto& next) {
      for (cell.origin[axis] = 0; cell.origin[axis] < box_.count[axis];
           cell.origin[axis] += cell.count[axis]) {
        cell.count[axis] = next_border(axis, cell.origin[axis]) - cell.origin[axis];
        next();
      }
    };
    if (volume(box_.count) == 0) return;
    along(kDepth, [&] { along(kHeight, [&] { along(kWidth, [&] { visit(cell); }); }); });
  }

  bool is_real(int64_t tap, const Region& cell) const {
    for (size_t axis = kDepth; axis < kAxes; ++axis) {
      const int64_t element =
          (box_.origin[axis] + cell.origin[axis]) * reaches_[axis].step + taps_[tap][axis];
      if (element < 0 || element >= extents_[axis]) return false;
    }
    return true;
  }

  // Copies a cell's entries of a list that has one for each position of the box, and returns them.
  std::span<const Offsets> select(std::span<const Offsets> list, const Region& cell,
                                  Offsets* selected) const {
    const Dims strides = dense_strides(box_.count, 1);
    Offsets* next = selected;
    for (int64_t n = 0; n < cell.count[kBatch]; ++n) {
      for (int64_t d = 0; d < cell.count[kDepth]; ++d) {
        for (int64_t h = 0; h < cell.count[kHeight]; ++h) {
          next = std::copy_n(&list[dot(cell.origin, strides) + dot({n, d, h, 0}, strides)],
                             cell.count[kWidth], next);
        }
      }
    }
    return {selected, next};
  }

 private:
  // The first position after `position` at which a tap enters or leaves the image, or else the end of the
  // box.
  int64_t next_border(size_t axis, int64_t position) const {
    const Reach& reach = reaches_[axis];
    int64_t next = box_.count[axis];
    for (const Dims& tap : taps_) {
      const Range real =
          steps_into({0, extents_[axis]}, box_.origin[axis] * reach.step + tap[axis], reach.step);
      for (const int64_t border : {real.begin, real.end})
        next = border > position ? std::min(next, border) : next;
    }
    return next;
  }

  const Reaches& reaches_;
  const Dims& extents_;
  const Region& box_;
  std::span<const Dims> taps_;
};

}  // namespace kernels::cpu::dense
