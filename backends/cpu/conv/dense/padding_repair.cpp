// A box falls into *cells*, in each of which every position has the same taps on the image. Each cell is a
// product.
#include "conv/dense/padding_repair.hpp"

namespace kernels::cpu::dense {
namespace {

// Copies a cell's entries of a list that has one for each position of a box, and returns them.
std::span<const Offsets> select(std::span<const Offsets> list, const Dims& box, const Region& cell,
                                Offsets* selected) {
  const Dims strides = dense_strides(box, 1);
  Offsets* next = selected;
  for (int64_t n = 0; n < cell.count[kBatch]; ++n) {
    for (int64_t d = 0; d < cell.count[kDepth]; ++d) {
      for (int64_t h = 0; h < cell.count[kHeight]; ++h)
        next = std::copy_n(&list[dot(cell.origin, strides) + dot({n, d, h, 0}, strides)], cell.count[kWidth],
                           next);
    }
  }
  return {selected, next};
}

}  // namespace

PaddingRepair::PaddingRepair(const Layer& layer, const Footprint& footprint, GemmFunction multiply,
                             int64_t steps, int64_t rows, DType result_dtype)
    : is_needed_(multiplies_padding(layer)),
      footprint_(footprint),
      extents_(layer.source().extents),
      gemm_(gemm_config(layer.dtype)),
      multiply_(multiply),
      steps_(steps),
      rows_(rows),
      result_bytes_(static_cast<int64_t>(size_of(result_dtype))),
      is_finite_(finiteness_test(result_dtype)) {}

// A weight that is not finite shows in every row of its column, so the first row tells.
bool PaddingRepair::may_be_spoiled(const Gemm& gemm) const {
  return !gemm.rows.empty() &&
         !is_finite_(gemm.c + gemm.rows.front().other * result_bytes_, gemm.vectors * gemm_.lanes);
}

void PaddingRepair::multiply(Gemm gemm, const Region& box, std::span<const Dims> taps,
                             std::byte* buffer) const {
  if (volume(box.count) == 0) return;
  const std::span all_steps = gemm.steps, all_rows = gemm.rows;
  auto* const steps = reinterpret_cast<Offsets*>(buffer);
  const size_t tap_steps = all_steps.size() / taps.size();
  const int64_t zeros =
      (reinterpret_cast<intptr_t>(kZeros.data()) - reinterpret_cast<intptr_t>(gemm.b)) / gemm_.element_bytes;
  gemm.steps = {steps, all_steps.size()};
  Region cell{{}, box.count};  // its origin counts from that of the box
  const auto multiply_cell = [&] {
    Dims position;
    std::ranges::transform(box.origin, cell.origin, position.begin(), std::plus());
    for (size_t tap = 0, step = 0; tap < taps.size(); ++tap) {
      const bool is_real = is_on_image(position, taps[tap]);
      for (const size_t end = step + tap_steps; step < end; ++step)
        steps[step] = {all_steps[step].a, is_real ? all_steps[step].other : zeros};
    }
    gemm.rows = select(all_rows, box.count, cell, steps + steps_);
    multiply_(gemm);
    gemm.b_streams = false;
  };
  const auto along = [&](size_t axis, const auto& next) {
    for (cell.origin[axis] = 0; cell.origin[axis] < box.count[axis]; cell.origin[axis] += cell.count[axis]) {
      cell.count[axis] = next_border(box, taps, axis, cell.origin[axis]) - cell.origin[axis];
      next();
    }
  };
  along(kDepth, [&] { along(kHeight, [&] { along(kWidth, multiply_cell); }); });
}

// The first position after `position` at which a tap enters or leaves the image, or else the end of the box.
int64_t PaddingRepair::next_border(const Region& box, std::span<const Dims> taps, size_t axis,
                                   int64_t position) const {
  const int64_t step = footprint_[axis].step;
  int64_t next = box.count[axis];
  for (const Dims& tap : taps) {
    const Range real = steps_into({0, extents_[axis]}, box.origin[axis] * step + tap[axis], step);
    for (const int64_t border : {real.begin, real.end})
      next = border > position ? std::min(next, border) : next;
  }
  return next;
}

bool PaddingRepair::is_on_image(const Dims& position, const Dims& tap) const {
  for (size_t axis = kDepth; axis < kAxes; ++axis) {
    const int64_t element = position[axis] * footprint_[axis].step + tap[axis];
    if (element < 0 || element >= extents_[axis]) return false;
  }
  return true;
}

}  // namespace kernels::cpu::dense
