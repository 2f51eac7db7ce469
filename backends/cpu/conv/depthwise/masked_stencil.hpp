// The inner loops for data that is not finite. Those of stencil.hpp multiply by zero where a term is missing,
// which turns an infinity into NaN. These leave such terms out, and add the others in the same order, so a
// result that was not spoiled keeps its bits.
#if defined(KERNELS_CPU_DEPTHWISE_MASKED_STENCIL) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_MASKED_STENCIL
#undef KERNELS_CPU_DEPTHWISE_MASKED_STENCIL
#else
#define KERNELS_CPU_DEPTHWISE_MASKED_STENCIL
#endif

#include "conv/depthwise/stencil.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// One sweep over one target row of one block.
template <class Real>
struct MaskedRow {
  const Sweep& sweep;
  const Operands<Real>& operands;
  int64_t block;
  int64_t row;

  Real* target(int64_t index) const {
    return operands.target.at(block) + row * operands.target_row +
           (sweep.first_target + index * sweep.target_step) * operands.target.pixel;
  }
  Real* weights() const { return operands.weights + block * operands.weights_block; }
  Real* weight(const RowPair& pair, int tap) const {
    return weights() + pair.filter + (sweep.first_tap + tap * sweep.tap_step) * kLanes<Real>;
  }

  // The lanes in which both the source and the target are real pixels.
  HWY_INLINE hn::Mask<Tag<Real>> real_lanes(const RowPair& pair) const {
    const Tag<Real> d;
    if (operands.real_sources == nullptr) return hn::FirstN(d, kLanes<Real>);
    const int64_t column = operands.source.at(block) - operands.source.data;
    const auto sources = hn::LoadU(d, operands.real_sources + column + pair.source);
    const auto targets = hn::LoadU(d, operands.real_targets + column + row * operands.target_row);
    return hn::Gt(hn::Mul(sources, targets), hn::Zero(d));
  }

  // Adds `factor` times the source under a target's tap to `sum`, where there is such a term.
  HWY_INLINE Vector<Real> add_term(Vector<Real> sum, Vector<Real> factor, const RowPair& pair,
                                   hn::Mask<Tag<Real>> lanes, int64_t index, int tap) const {
    const int64_t column = index * sweep.stride + tap;
    if (column < sweep.inside.begin || column >= sweep.inside.end) return sum;
    const Real* source = operands.source.at(block) + pair.source +
                         (sweep.first_source + column * sweep.source_step) * operands.source.pixel;
    return hn::IfThenElse(lanes, hn::MulAdd(hn::LoadU(Tag<Real>(), source), factor, sum), sum);
  }

  HWY_INLINE void convolve(int64_t index, const RowPair* pair, const RowPair* end, bool adds) const {
    const Tag<Real> d;
    auto sum = adds ? hn::Zero(d) : hn::Load(d, weights() + operands.bias);
    for (; pair != end; ++pair) {
      const auto lanes = real_lanes(*pair);
      for (int tap = 0; tap < sweep.taps; ++tap) {
        sum = add_term(sum, hn::Load(d, weight(*pair, tap)), *pair, lanes, index, tap);
      }
    }
    hn::StoreU(adds ? hn::Add(sum, hn::LoadU(d, target(index))) : sum, d, target(index));
  }

  // For the strip that starts at the target `first`.
  HWY_INLINE void correlate(int64_t first, const RowPair& pair) const {
    const Tag<Real> d;
    const auto lanes = real_lanes(pair);
    const int chains = chains_for(sweep.taps);
    for (int tap = 0; tap < sweep.taps; ++tap) {
      const auto chain_from = [&](int64_t index) HWY_ATTR {
        auto sum = hn::Zero(d);
        for (; index < std::min(first + kStrip, sweep.targets); index += chains) {
          sum = add_term(sum, hn::LoadU(d, target(index)), pair, lanes, index, tap);
        }
        return sum;
      };
      const auto sum = chains == 1 ? chain_from(first) : hn::Add(chain_from(first), chain_from(first + 1));
      hn::Store(hn::Add(sum, hn::Load(d, weight(pair, tap))), d, weight(pair, tap));
    }
  }
};

// Calls visit(row, its first pair, the end of its pairs).
template <class Real, class Visit>
HWY_INLINE void for_each_masked_row(const Sweep& sweep, const Operands<Real>& operands, const Visit& visit) {
  for (int64_t block = 0; block < operands.blocks; ++block) {
    const RowPair* pairs = operands.pairs;
    int64_t row = 0;
    for (const RowPair* end : operands.pairs_end) {
      visit(MaskedRow<Real>{sweep, operands, block, row++}, std::exchange(pairs, end), end);
    }
  }
}

template <class Real>
HWY_FLATTEN void convolve_masked(const Sweep& sweep, const Operands<Real>& operands) {
  for_each_masked_row(sweep, operands,
                      [&](const auto& row, const RowPair* pairs, const RowPair* end) HWY_ATTR {
                        for_each_part(pairs, end, sweep.adds,
                                      [&](const RowPair* begin, const RowPair* last, bool adds) HWY_ATTR {
                                        for (int64_t index = 0; index < sweep.targets; ++index)
                                          row.convolve(index, begin, last, adds);
                                      });
                      });
}

template <class Real>
HWY_FLATTEN void correlate_masked(const Sweep& sweep, const Operands<Real>& operands) {
  for (int64_t first = 0; first < sweep.targets; first += kStrip) {
    for_each_masked_row(sweep, operands,
                        [&](const auto& row, const RowPair* pair, const RowPair* end) HWY_ATTR {
                          for (; pair != end; ++pair) row.correlate(first, *pair);
                        });
  }
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
