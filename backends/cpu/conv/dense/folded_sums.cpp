#include "conv/dense/folded_sums.hpp"

namespace kernels::cpu::dense {

TapMap folded(TapMap tap_map) {
  std::vector<int64_t>& offsets = tap_map.source[kWidth].offsets;
  const int64_t last = offsets.back();
  for (offsets.resize(1); offsets.back() < last;) offsets.push_back(offsets.back() + 1);
  return tap_map;
}

FoldedSums::FoldedSums(const TapMap& tap_map, const Phases& phases, const WeightPanels& panels,
                       const PackedLayout& target, const Dims& box)
    : tap_map_(tap_map),
      phases_(phases),
      target_(target),
      gemm_(panels.gemm()),
      copier_(BlockCopier::copying(gemm_.dtype, gemm_.dtype)),
      adder_(BlockCopier::adding(gemm_.dtype)),
      row_strides_(dense_strides(folded_rows(tap_map, box),
                                 skewed(panels.count() * panels.nr(), gemm_.element_bytes))),
      phase_stride_(box[kBatch] * row_strides_[kBatch]) {}

void FoldedSums::unfold(const Region& region, int64_t channels, const std::byte* sums, const std::byte* bias,
                        std::byte* target) const {
  const std::vector<TapMap::Tap>& taps = tap_map_.taps[kWidth];
  const auto block = [&](const Dims& offsets, int64_t channel_stride, const Dims& strides) {
    const Dims count = phases_.within_target(region, offsets);
    Block result{{{channels, channel_stride, 1}}};
    for (size_t axis = 0; axis < kAxes; ++axis)
      result[1 + axis] = {count[axis], strides[axis], target_.position_strides()[axis]};
    return result;
  };
  for (const Phases::Phase& phase : phases_.all()) {
    Dims offsets = phase.offsets;
    for (const int64_t offset : tap_map_.target[kWidth].offsets) {
      offsets[kWidth] = offset;
      copier_(bias, target + gemm_.bytes(target_.offset(offsets)), block(offsets, 1, {}));
    }
    for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
      offsets[kWidth] = taps[tap].phase;
      const int64_t shift = taps[tap].source - tap_map_.source[kWidth].offsets[0];
      adder_(sums + gemm_.bytes(shift * row_strides_[kWidth] + tap),
             target + gemm_.bytes(target_.offset(offsets)), block(offsets, std::ssize(taps), row_strides_));
    }
    sums += gemm_.bytes(phase_stride_);
  }
}

}  // namespace kernels::cpu::dense
