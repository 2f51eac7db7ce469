#include "microkernels/depthwise_loops.hpp"

#include <utility>

#define HWY_TARGET_INCLUDE "microkernels/depthwise_loops.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

using namespace depthwise;

template <class Real>
HWY_INLINE int64_t block_start(const Operands<Real>& operands, int64_t block) {
  return std::min(block * kLanes<Real>, operands.last_block);
}

// With one sum for each of few taps, the multipliers would wait for each other.
constexpr int chains_for(int taps) { return taps <= 3 ? 2 : 1; }

// Calls add(first, last, adds) for each block of at most kMostPairs pairs, and once if there are none.
template <class Add>
HWY_INLINE void for_each_part(const RowPair* pairs, const RowPair* end, bool adds, const Add& add) {
  do {
    const RowPair* last = end - pairs > kMostPairs ? pairs + kMostPairs : end;
    add(std::exchange(pairs, last), last, std::exchange(adds, true));
  } while (HWY_UNLIKELY(pairs != end));
}

// Unrolls in the front end, so that arrays of vectors become registers.
template <int kCount, class Body>
HWY_INLINE void unroll(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) HWY_ATTR
      __attribute__((always_inline)) { (body(kIndex), ...); }(std::make_integer_sequence<int, kCount>());
}

// Makes the compiler forget what it knows about a value.
template <class T>
HWY_INLINE T& hide(T& value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Loads a vector into a register. Otherwise GCC repeats the load in each multiply-add that uses it.
template <class Real>
HWY_INLINE Vector<Real> load_once(const Real* from) {
  auto value = hn::LoadU(Tag<Real>(), from);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(value.raw));
#endif
  return value;
}

// Up to kStrip targets of a Conv1d, and the source columns under them. A plain strip is a whole one that
// lacks at most half a window of columns at either end, and so needs few tests.
template <class Real, int kTaps, int kStride, bool kPlain>
struct Strip {
  static constexpr int kColumns = (kStrip - 1) * kStride + kTaps;
  static constexpr uint32_t kPlainColumns = (1U << (kColumns - kTaps / 2)) - (1U << (kTaps / 2));

  int64_t targets;
  uint32_t columns;  // a bit for each one that is read
  int64_t source_step, target_step, tap_step;

  HWY_INLINE bool has_target(int i) const { return kPlain || i < targets; }

  // Loads each column once, and calls visit(value, target, tap) for each term that it is in.
  template <class Visit>
  HWY_INLINE void for_each_term(const Real* source, const Visit& visit) const {
    // Unless the mask is hidden, the compiler hoists each test out of the loops, into a stack slot of its
    // own.
    uint32_t present = columns;
    present = hide(present) | (kPlain ? kPlainColumns : 0);
#pragma GCC unroll 32
    for (int column = 0; column < kColumns; ++column, source += source_step) {
      if (HWY_UNLIKELY((present & (1U << column)) == 0)) continue;
      const auto value = load_once(source);
#pragma GCC unroll 8
      for (int target = 0; target < kStrip; ++target) {
        const int tap = column - target * kStride;
        if (tap >= 0 && tap < kTaps) visit(value, target, tap);
      }
    }
  }

  // target = source * filter + (adds ? target : bias)
  HWY_INLINE void convolve(const Real* source, Real* target, const Real* filter, const Real* bias,
                           const RowPair* pair, const RowPair* end, bool adds) const {
    const Tag<Real> d;
    Vector<Real> sums[kStrip];
    const auto start = adds ? hn::Zero(d) : hn::Load(d, bias);
    unroll<kStrip>([&](int i) HWY_ATTR { sums[i] = start; });
    for (; pair != end; ++pair) {
      const Real* taps = filter + pair->filter;
      Vector<Real> weights[kTaps];
      unroll<kTaps>([&](int tap) HWY_ATTR { weights[tap] = hn::Load(d, taps + tap * tap_step); });
      for_each_term(source + pair->source, [&](auto value, int i, int tap) HWY_ATTR {
        // With every register in use the compiler spills a sum, so the longest window reloads one weight.
        if (HWY_REGISTERS == 16 && kPlain && kTaps == kMostTaps && tap == 0)
          weights[0] = hn::Load(d, hide(taps));
        sums[i] = hn::MulAdd(value, weights[tap], sums[i]);
      });
    }
    if (HWY_UNLIKELY(adds)) {
      unroll<kStrip>([&](int i) HWY_ATTR {
        if (has_target(i)) sums[i] = hn::Add(sums[i], hn::LoadU(d, target + i * target_step));
      });
    }
    unroll<kStrip>([&](int i) HWY_ATTR {
      if (has_target(i)) hn::StoreU(sums[i], d, target + i * target_step);
    });
  }

  // filter += source * target. A strip that ends early multiplies its last columns by zeros, so with more
  // than one tap, a source that is not finite can leave NaN in a tap that never reads it.
  HWY_INLINE void correlate(const Real* source, const Real* target, Real* filter, const RowPair* pair,
                            const RowPair* end) const {
    const Tag<Real> d;
    constexpr int kChains = chains_for(kTaps);
    Vector<Real> factors[kStrip];
    unroll<kStrip>([&](int i) HWY_ATTR {
      factors[i] = has_target(i) ? hn::LoadU(d, target + i * target_step) : hn::Zero(d);
    });
    for (; pair != end; ++pair) {
      Vector<Real> sums[kChains * kTaps];
      unroll<kChains * kTaps>([&](int i) HWY_ATTR { sums[i] = hn::Zero(d); });
      for_each_term(source + pair->source, [&](auto value, int i, int tap) HWY_ATTR {
        const int chain = i % kChains * kTaps + tap;
        sums[chain] = hn::MulAdd(value, factors[i], sums[chain]);
      });
      Real* taps = filter + pair->filter;
      unroll<kTaps>([&](int tap) HWY_ATTR {
        if constexpr (kChains == 2) sums[tap] = hn::Add(sums[tap], sums[kTaps + tap]);
        hn::Store(hn::Add(sums[tap], hn::Load(d, taps + tap * tap_step)), d, taps + tap * tap_step);
      });
    }
  }
};

// Runs the strip that starts at the target `first`, on every row of every block.
template <bool kCorrelates, class Real, int kTaps, int kStride, bool kPlain>
HWY_NOINLINE HWY_FLATTEN void run_strip(const Conv1d& conv, const Operands<Real>& operands, int64_t first,
                                        uint32_t columns) {
  const Strip<Real, kTaps, kStride, kPlain> strip{
      conv.targets - first, columns, conv.source_step * operands.source_pixel,
      conv.target_step * operands.target_pixel, conv.tap_step * operands.weights_tap};
  const int64_t first_source =
      conv.first_source * operands.source_pixel + first * kStride * strip.source_step;
  const int64_t first_target = conv.first_target * operands.target_pixel + first * strip.target_step;
  const bool adds = conv.adds;
  for (int64_t block = 0; block < operands.blocks; ++block) {
    const Real* source = operands.source + block_start(operands, block) + first_source;
    Real* target = operands.target + block_start(operands, block) + first_target;
    Real* weights = operands.weights + block * operands.weights_block;
    Real* filter = weights + conv.first_tap * operands.weights_tap;
    const Real* bias = weights + operands.bias;
    const RowPair* pairs = operands.pairs;
    for (const RowPair* end : operands.pairs_end) {
      operands.prefetch->take_turn();
      if constexpr (kCorrelates) {
        strip.correlate(source, target, filter, pairs, end);
      } else {
        for_each_part(pairs, end, adds, [&](const RowPair* begin, const RowPair* last, bool more) HWY_ATTR {
          strip.convolve(source, target, filter, bias, begin, last, more);
        });
      }
      pairs = end;
      target += operands.target_row;
    }
  }
}

template <bool kCorrelates, class Real, int kTaps, int kStride>
void run_strips(const Conv1d& conv, const Operands<Real>& operands) {
  constexpr uint32_t kPlainColumns = Strip<Real, kTaps, kStride, true>::kPlainColumns;
  for (int64_t first = 0; first < conv.targets; first += kStrip) {
    const int64_t targets = std::min<int64_t>(kStrip, conv.targets - first);
    const auto below = [&](int64_t column) {
      return (1U << std::clamp<int64_t>(column - first * kStride, 0, (targets - 1) * kStride + kTaps)) - 1;
    };
    const uint32_t columns = below(conv.inside.end) & ~below(conv.inside.begin);
    if (targets == kStrip && (columns & kPlainColumns) == kPlainColumns) {
      run_strip<kCorrelates, Real, kTaps, kStride, true>(conv, operands, first, columns);
    } else {
      run_strip<kCorrelates, Real, kTaps, kStride, false>(conv, operands, first, columns);
    }
  }
}

template <bool kCorrelates, class Real>
void run_unrolled(const Conv1d& conv, const Operands<Real>& operands) {
  static constexpr auto kLoops = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{run_strips<kCorrelates, Real, kIndex % kMostTaps + 1, kIndex / kMostTaps + 1>...};
  }(std::make_integer_sequence<int, kMostTaps * kMostStride>());
  kLoops[(conv.stride - 1) * kMostTaps + conv.taps - 1](conv, operands);
}

// The masked loops, for one target row of one block.
template <class Real>
struct MaskedRow {
  const Conv1d& conv;
  const Operands<Real>& operands;
  int64_t block;
  int64_t row;

  Real* target(int64_t index) const {
    return operands.target + block_start(operands, block) + row * operands.target_row +
           (conv.first_target + index * conv.target_step) * operands.target_pixel;
  }
  Real* weights() const { return operands.weights + block * operands.weights_block; }
  Real* weight(const RowPair& pair, int tap) const {
    return weights() + pair.filter + (conv.first_tap + tap * conv.tap_step) * operands.weights_tap;
  }

  // The lanes in which both the source and the target are real pixels.
  HWY_INLINE hn::Mask<Tag<Real>> real_lanes(const RowPair& pair) const {
    const Tag<Real> d;
    if (operands.real_sources == nullptr) return hn::FirstN(d, kLanes<Real>);
    const int64_t column = block_start(operands, block);
    const auto sources = hn::LoadU(d, operands.real_sources + column + pair.source);
    const auto targets = hn::LoadU(d, operands.real_targets + column + row * operands.target_row);
    return hn::Gt(hn::Mul(sources, targets), hn::Zero(d));
  }

  // Adds `factor` times the source under a target's tap to `sum`, where there is such a term.
  HWY_INLINE Vector<Real> add_term(Vector<Real> sum, Vector<Real> factor, const RowPair& pair,
                                   hn::Mask<Tag<Real>> lanes, int64_t index, int tap) const {
    const int64_t column = index * conv.stride + tap;
    if (column < conv.inside.begin || column >= conv.inside.end) return sum;
    const Real* source = operands.source + block_start(operands, block) + pair.source +
                         (conv.first_source + column * conv.source_step) * operands.source_pixel;
    return hn::IfThenElse(lanes, hn::MulAdd(hn::LoadU(Tag<Real>(), source), factor, sum), sum);
  }

  HWY_INLINE void convolve(int64_t index, const RowPair* pair, const RowPair* end, bool adds) const {
    const Tag<Real> d;
    auto sum = adds ? hn::Zero(d) : hn::Load(d, weights() + operands.bias);
    for (; pair != end; ++pair) {
      const auto lanes = real_lanes(*pair);
      for (int tap = 0; tap < conv.taps; ++tap) {
        sum = add_term(sum, hn::Load(d, weight(*pair, tap)), *pair, lanes, index, tap);
      }
    }
    hn::StoreU(adds ? hn::Add(sum, hn::LoadU(d, target(index))) : sum, d, target(index));
  }

  // For the strip that starts at the target `first`.
  HWY_INLINE void correlate(int64_t first, const RowPair& pair) const {
    const Tag<Real> d;
    const auto lanes = real_lanes(pair);
    const int chains = chains_for(conv.taps);
    for (int tap = 0; tap < conv.taps; ++tap) {
      const auto chain_from = [&](int64_t index) HWY_ATTR {
        auto sum = hn::Zero(d);
        for (; index < std::min(first + kStrip, conv.targets); index += chains) {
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
HWY_INLINE void for_each_masked_row(const Conv1d& conv, const Operands<Real>& operands, const Visit& visit) {
  for (int64_t block = 0; block < operands.blocks; ++block) {
    const RowPair* pairs = operands.pairs;
    int64_t row = 0;
    for (const RowPair* end : operands.pairs_end) {
      visit(MaskedRow<Real>{conv, operands, block, row++}, std::exchange(pairs, end), end);
    }
  }
}

template <class Real>
HWY_FLATTEN void convolve_masked(const Conv1d& conv, const Operands<Real>& operands) {
  for_each_masked_row(conv, operands,
                      [&](const auto& row, const RowPair* pairs, const RowPair* end) HWY_ATTR {
                        for_each_part(pairs, end, conv.adds,
                                      [&](const RowPair* begin, const RowPair* last, bool adds) HWY_ATTR {
                                        for (int64_t index = 0; index < conv.targets; ++index)
                                          row.convolve(index, begin, last, adds);
                                      });
                      });
}

template <class Real>
HWY_FLATTEN void correlate_masked(const Conv1d& conv, const Operands<Real>& operands) {
  for (int64_t first = 0; first < conv.targets; first += kStrip) {
    for_each_masked_row(conv, operands,
                        [&](const auto& row, const RowPair* pair, const RowPair* end) HWY_ATTR {
                          for (; pair != end; ++pair) row.correlate(first, *pair);
                        });
  }
}

template <class Real>
void add_vectors(const Real* from, int64_t step, int64_t count, Real* sum) {
  const Tag<Real> d;
  hn::Store(hn::Add(hn::Load(d, sum), sum_vectors(d, from, step, count)), d, sum);
}

template <class Real>
bool add_to_totals(Real* terms, Real* totals, int64_t size) {
  const Tag<Real> d;
  auto is_nan = hn::MaskFalse(d);
  for (int64_t i = 0; i < size; i += kLanes<Real>) {
    add_compensated(d, hn::Zero(d), totals + i, terms + i);
    is_nan = hn::Or(is_nan, hn::IsNaN(hn::LoadU(d, totals + i)));
  }
  return !hn::AllFalse(d, is_nan);
}

}  // namespace

template <class Real>
Config<Real> depthwise_config() {
  return {kLanes<Real>,           run_unrolled<false, Real>, run_unrolled<true, Real>, convolve_masked<Real>,
          correlate_masked<Real>, add_vectors<Real>,         add_to_totals<Real>};
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu::depthwise {

template <class Real>
Config<Real> config() {
  return KERNELS_DISPATCH(depthwise_config<Real>)();
}
template Config<float> config();
template Config<double> config();

}  // namespace kernels::cpu::depthwise
#endif
