// A product multiplies padding as zeros, which a weight that is not finite turns into NaN. This notices that,
// and computes the product again so that a tap over padding reads zeros in place of its weights. The order of
// every sum stays the same, so results that were not spoiled keep their bits.
#pragma once

#include "conv/dense/tap_map.hpp"
#include "conv/finite.hpp"
#include "gemm/grid.hpp"

namespace kernels::cpu::dense {

class PaddingRepair {
 public:
  // A product has at most this many steps and rows, and writes `result_dtype`. The footprint must outlive
  // this.
  PaddingRepair(const Layer& layer, const Footprint& footprint, GemmFunction multiply, int64_t steps,
                int64_t rows, DType result_dtype);

  bool is_needed() const { return is_needed_; }
  // The size of a worker's buffer.
  int64_t buffer_bytes() const { return is_needed_ ? (steps_ + rows_) * int64_t{sizeof(Offsets)} : 0; }
  // Whether a product that has just been computed may need it.
  bool may_be_spoiled(const Gemm& gemm) const;
  // The product's rows are the positions of `box`. Its steps are those of each of `taps` in turn.
  void multiply(Gemm gemm, const Region& box, std::span<const Dims> taps, std::byte* buffer) const;

 private:
  int64_t next_border(const Region& box, std::span<const Dims> taps, size_t axis, int64_t position) const;
  bool is_on_image(const Dims& position, const Dims& tap) const;

  bool is_needed_;
  const Footprint& footprint_;
  Dims extents_;  // of the source
  GemmConfig gemm_;
  GemmFunction multiply_;
  int64_t steps_, rows_;
  int64_t result_bytes_;
  FinitenessTest is_finite_;
};

}  // namespace kernels::cpu::dense
