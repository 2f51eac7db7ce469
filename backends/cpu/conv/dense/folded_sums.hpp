// A result of few channels would leave most lanes idle. So a *folded* product is pointwise along the width,
// over every source element that a box touches, and has a column for each channel and each tap along the
// width. Its sums are then shifted and added up.
#pragma once

#include "conv/dense/phases.hpp"

namespace kernels::cpu::dense {

// Makes a map's source cover every element along the width between its first tap and its last.
TapMap folded(TapMap tap_map);

// The rows of a folded product, for a box of positions.
inline Dims folded_rows(const TapMap& tap_map, Dims box) {
  box[kWidth] = tap_map.source[kWidth].span(box[kWidth]);
  return box;
}

class FoldedSums {
 public:
  // The arguments must outlive this.
  FoldedSums(const TapMap& tap_map, const Phases& phases, const WeightPanels& panels,
             const PackedLayout& target, const Dims& box);

  // A worker's buffer has the rows of each phase in turn. These two count elements.
  int64_t buffer_bytes() const { return gemm_.bytes(std::ssize(phases_.all()) * phase_stride_); }
  int64_t phase_stride() const { return phase_stride_; }
  const Dims& row_strides() const { return row_strides_; }

  // Writes the bias plus the taps' sums to the packed target.
  void unfold(const Region& region, int64_t channels, const std::byte* sums, const std::byte* bias,
              std::byte* target) const;

 private:
  const TapMap& tap_map_;
  const Phases& phases_;
  const PackedLayout& target_;
  GemmConfig gemm_;
  BlockCopier copier_, adder_;
  Dims row_strides_;
  int64_t phase_stride_;
};

}  // namespace kernels::cpu::dense
