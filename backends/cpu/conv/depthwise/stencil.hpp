// The inner loops: one sweep over the rows of a step, for each block of channels.
#if defined(KERNELS_CPU_DEPTHWISE_STENCIL) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_STENCIL
#undef KERNELS_CPU_DEPTHWISE_STENCIL
#else
#define KERNELS_CPU_DEPTHWISE_STENCIL
#endif

#include <utility>

#include "conv/depthwise/mapping.hpp"
#include "conv/depthwise/prefetch.hpp"
#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using depthwise::kMostPairs;
using depthwise::kMostStride;
using depthwise::kMostTaps;
using depthwise::kStrip;
using depthwise::PrefetchQueue;
using depthwise::RowPair;
using depthwise::Sweep;

// A step's pixels, in a tile or in their tensor. Distances are in elements.
template <class Real>
struct View {
  Real* data;
  int64_t pixel;
  int64_t block;
  int64_t last_block;  // from `data`; it may overlap the block before it

  Real* at(int64_t index) const { return data + std::min(index * block, last_block); }
};

template <class Real>
struct Operands {
  View<const Real> source;
  View<Real> target;
  int64_t target_row;
  Real* weights;  // a vector per tap
  int64_t weights_block;
  int64_t bias;  // in a block of weights
  int64_t blocks;
  const RowPair* pairs;
  std::span<const RowPair* const> pairs_end;  // for each target row
  PrefetchQueue* prefetch;
  // Where lanes can be padding: a row of the source and one of the target, with 1 for each real pixel.
  const Real* real_sources = nullptr;
  const Real* real_targets = nullptr;
};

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

// Up to kStrip targets of a sweep, and the source columns under them. A plain strip is a whole one that lacks
// at most half a window of columns at either end, and so needs few tests.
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
    // In the open, each test would be moved out of the loops, into a stack slot of its own.
    uint32_t present = columns;
    present = hide(present) | (kPlain ? kPlainColumns : 0);
#pragma GCC unroll 32
    for (int column = 0; column < kColumns; ++column, source += source_step) {
      if (HWY_UNLIKELY((present & (1U << column)) == 0)) continue;
      const auto value = hn::LoadU(Tag<Real>(), source);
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
        if (kPlain && kTaps == kMostTaps && tap == 0) weights[0] = hn::Load(d, hide(taps));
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
  // than one tap, a source that is not finite can leave NaN in a tap that never reads it. See
  // masked_stencil.hpp.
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

// Runs the strip that starts at a sweep's target `first`, on every row of every block.
template <bool kCorrelates, class Real, int kTaps, int kStride, bool kPlain>
HWY_NOINLINE HWY_FLATTEN void run_strip(const Sweep& sweep, const Operands<Real>& operands, int64_t first,
                                        uint32_t columns) {
  const Strip<Real, kTaps, kStride, kPlain> strip{
      sweep.targets - first, columns, sweep.source_step * operands.source.pixel,
      sweep.target_step * operands.target.pixel, sweep.tap_step * kLanes<Real>};
  const int64_t first_source =
      sweep.first_source * operands.source.pixel + first * kStride * strip.source_step;
  const int64_t first_target = sweep.first_target * operands.target.pixel + first * strip.target_step;
  const bool adds = sweep.adds;
  for (int64_t block = 0; block < operands.blocks; ++block) {
    const Real* source = operands.source.at(block) + first_source;
    Real* target = operands.target.at(block) + first_target;
    Real* weights = operands.weights + block * operands.weights_block;
    Real* filter = weights + sweep.first_tap * kLanes<Real>;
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
void run_sweep(const Sweep& sweep, const Operands<Real>& operands) {
  constexpr uint32_t kPlainColumns = Strip<Real, kTaps, kStride, true>::kPlainColumns;
  for (int64_t first = 0; first < sweep.targets; first += kStrip) {
    const int64_t targets = std::min<int64_t>(kStrip, sweep.targets - first);
    const auto below = [&](int64_t column) {
      return (1U << std::clamp<int64_t>(column - first * kStride, 0, (targets - 1) * kStride + kTaps)) - 1;
    };
    const uint32_t columns = below(sweep.inside.end) & ~below(sweep.inside.begin);
    if (targets == kStrip && (columns & kPlainColumns) == kPlainColumns) {
      run_strip<kCorrelates, Real, kTaps, kStride, true>(sweep, operands, first, columns);
    } else {
      run_strip<kCorrelates, Real, kTaps, kStride, false>(sweep, operands, first, columns);
    }
  }
}

template <class Real>
using SweepLoop = void (*)(const Sweep&, const Operands<Real>&);

template <bool kCorrelates, class Real>
void run_unrolled(const Sweep& sweep, const Operands<Real>& operands) {
  static constexpr auto kLoops = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{run_sweep<kCorrelates, Real, kIndex % kMostTaps + 1, kIndex / kMostTaps + 1>...};
  }(std::make_integer_sequence<int, kMostTaps * kMostStride>());
  kLoops[(sweep.stride - 1) * kMostTaps + sweep.taps - 1](sweep, operands);
}

template <class Real>
inline constexpr SweepLoop<Real> kConvolve = run_unrolled<false, Real>;
template <class Real>
inline constexpr SweepLoop<Real> kCorrelate = run_unrolled<true, Real>;

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
