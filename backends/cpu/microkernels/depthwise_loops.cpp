#include "microkernels/depthwise_loops.hpp"

#include <utility>

#include "platform/machine.hpp"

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

// Makes the compiler forget what it knows about a value.
template <class T>
HWY_INLINE T& hide(T& value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Loads vectors of the source for one RowPair.
template <class Source, bool kIsGrouped>
class Reader {
 public:
  using Element = Source;
  using Real = Compute<Source>;
  static constexpr bool kGrouped = kIsGrouped;

  HWY_INLINE Reader(int64_t group, const RowPair& pair) {
    const hn::RebindToUnsigned<Tag<Real>> du;
    lanes_ = hn::Iota(du, 0);
    if constexpr (kGrouped) {
      lanes_ = hn::Or(hn::AndNot(hn::Set(du, group - 1), lanes_), hn::Set(du, pair.member));
    }
    if constexpr (kWidensByShuffle) lanes_ = hn::ShiftLeft<16>(lanes_);
  }

  HWY_INLINE Vector<Real> operator()(const Source* from) const {
    const Tag<Real> d;
    Vector<Real> value;
    if constexpr (kWidensByShuffle) {
#if HWY_TARGET == HWY_AVX3
      const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
      value.raw = _mm512_castsi512_ps(
          _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, lanes_.raw, _mm512_castsi256_si512(halves)));
#endif
    } else {
      value = load(d, from);
      if constexpr (kGrouped) value = hn::TableLookupLanes(value, hn::IndicesFromVec(d, lanes_));
    }
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    asm("" : "+v"(value.raw));  // or else GCC repeats the load in each multiply-add that uses it
#endif
    return value;
  }

 private:
  // One instruction then does what takes up to three elsewhere.
  static constexpr bool kWidensByShuffle = HWY_TARGET == HWY_AVX3 && sizeof(Source) == 2;

  hn::Vec<hn::RebindToUnsigned<Tag<Real>>> lanes_;
};

// A place in the target, which has the source's type or the compute type.
template <class Source>
struct Target {
  using Real = Compute<Source>;

  HWY_INLINE explicit Target(const Operands<Real>& operands)
      : place(static_cast<std::byte*>(operands.target)),
        is_narrow(sizeof(Source) == 2 && operands.target_is_bfloat16) {}

  HWY_INLINE Target moved(int64_t elements) const {
    Target result = *this;
    result.place += elements * static_cast<int64_t>(is_narrow ? sizeof(Source) : sizeof(Real));
    return result;
  }

  // Calls visit(a pointer of the right type).
  template <class Visit>
  HWY_INLINE void with_pointer(const Visit& visit) const {
    if (sizeof(Source) == 2 && is_narrow) return visit(reinterpret_cast<Source*>(place));
    visit(reinterpret_cast<Real*>(place));
  }

  std::byte* place;
  bool is_narrow;
};

// A bit for each column under a whole strip, but for a margin at either end.
constexpr uint64_t plain_columns(int taps, int stride, int margin) {
  return (uint64_t{1} << ((kStrip - 1) * stride + taps - margin)) - (uint64_t{1} << margin);
}

// Up to kStrip targets of a Conv1d, and the source columns under them. A plain strip is a whole one that
// lacks at most half a window of columns at either end, and so needs few tests.
template <class Read, int kTaps, int kStride, bool kPlain>
struct Strip {
  using Real = typename Read::Real;
  using Source = typename Read::Element;
  static constexpr int kColumns = (kStrip - 1) * kStride + kTaps;
  static constexpr uint32_t kPlainColumns = plain_columns(kTaps, kStride, kTaps / 2);
  // Twin rows need two of each sum and weight, a value, and room to shuffle it. Short or strided windows
  // share too little to gain.
  static constexpr bool kTakesTwins =
      2 * (kStrip + kTaps) + (std::is_same_v<Read, Reader<Real, false>> ? 1 : 3) <= HWY_REGISTERS &&
      kTaps >= 3 && kStride == 1;

  int64_t targets;
  uint64_t columns;  // a bit for each one that is read
  int segments;
  int64_t source_step, target_step, tap_step;
  int64_t group;
  bool rounds_natively;
  const Real* bounds;  // the least and the greatest target, if they are clamped

  HWY_INLINE bool has_target(int i) const { return kPlain || i < targets; }

  // Loads each column once, and calls visit(value, target, tap) for each term that it is in.
  template <class Visit>
  HWY_INLINE void for_each_term(const Source* source, const RowPair& pair, const Visit& visit) const {
    const Read read(group, pair);
    source += pair.source;
    // Unless the mask is hidden, the compiler hoists each test out of the loops, into a stack slot of its
    // own.
    auto present = static_cast<uint32_t>(columns);
    present = hide(present) | (kPlain ? kPlainColumns : 0);
#pragma GCC unroll 32
    for (int column = 0; column < kColumns; ++column, source += source_step) {
      if (HWY_UNLIKELY((present & (1U << column)) == 0)) continue;
      const auto value = read(source);
#pragma GCC unroll 8
      for (int target = 0; target < kStrip; ++target) {
        const int tap = column - target * kStride;
        if (tap >= 0 && tap < kTaps) visit(value, target, tap);
      }
    }
  }

  // Calls visit(strip, source, filter) for each segment, as for a window of its own.
  template <class Visit>
  HWY_INLINE void for_each_segment(const Source* source, auto* filter, const Visit& visit) const {
    Strip segment = *this;
    do {
      visit(segment, source, filter);
      segment.columns >>= kTaps;
      source += kTaps * source_step;
      filter += kTaps * tap_step;
    } while (kTaps == kMostTaps && kStride == 1 && HWY_UNLIKELY(--segment.segments > 0));
  }

  // Calls visit(i, the place of target i). The compiler would keep each one's offset in a spilled register.
  template <class T, class Visit>
  HWY_INLINE void for_each_target(T* place, const Visit& visit) const {
    unroll<kStrip>([&](int i) SIMD_INLINE {
      if (has_target(i)) visit(i, place);
      hide(place += target_step);
    });
  }

  // A vector for each target.
  using Row = Vector<Real>[kStrip];

  HWY_INLINE void load_weights(const Real* taps, Vector<Real> (&weights)[kTaps]) const {
    unroll<kTaps>([&](int tap) SIMD_INLINE {
      weights[tap] = hn::Load(Tag<Real>(), taps);
      hide(taps += tap_step);
    });
  }

  HWY_INLINE void add_terms(const Source* source, const Real* filter, const RowPair& pair, Row& sums) const {
    const Real* taps = filter + pair.filter;
    Vector<Real> weights[kTaps];
    load_weights(taps, weights);
    for_each_term(source, pair, [&](auto value, int i, int tap) SIMD_INLINE {
      // With every register in use the compiler spills a sum, so the longest window reloads one weight.
      if (HWY_REGISTERS == 16 && kPlain && kTaps == kMostTaps && tap == 0)
        weights[0] = hn::Load(Tag<Real>(), hide(taps));
      sums[i] = hn::MulAdd(value, weights[tap], sums[i]);
    });
  }

  HWY_INLINE void start_row(Row& sums, const Real* bias, bool adds) const {
    const auto start = adds ? hn::Zero(Tag<Real>()) : hn::Load(Tag<Real>(), bias);
    unroll<kStrip>([&](int i) SIMD_INLINE { sums[i] = start; });
  }

  HWY_INLINE void store_row(Row& sums, Target<Source> target, bool adds) const {
    const Tag<Real> d;
    if (HWY_UNLIKELY(adds)) {
      for_each_target(reinterpret_cast<const Real*>(target.place),
                      [&](int i, const Real* before)
                          SIMD_INLINE { sums[i] = hn::Add(sums[i], hn::LoadU(d, before)); });
    }
    if (bounds != nullptr) {
      const auto least = hn::Set(d, bounds[0]), most = hn::Set(d, bounds[1]);
      unroll<kStrip>([&](int i) SIMD_INLINE { sums[i] = lowered_to(raised_to(sums[i], least), most); });
    }
    target.with_pointer([&]<class T>(T* first) SIMD_INLINE {
      if (sizeof(T) == 2 && rounds_natively) {
        for_each_target(first, [&](int i, T* to) SIMD_INLINE { store_natively(sums[i], to); });
      } else {
        for_each_target(first, [&](int i, T* to) SIMD_INLINE { store(sums[i], d, to); });
      }
    });
  }

  // target = source * filter + (adds ? target : bias)
  HWY_INLINE void convolve(const Source* source, Target<Source> target, const Real* filter, const Real* bias,
                           const RowPair* pairs, const RowPair* end, bool adds) const {
    Row sums;
    start_row(sums, bias, adds);
    for_each_segment(source, filter,
                     [&](const Strip& segment, const Source* from, const Real* taps) SIMD_INLINE {
                       for (const RowPair& pair : std::span(pairs, end))
                         segment.add_terms(from, taps, pair, sums);
                     });
    store_row(sums, target, adds);
  }

  // The same for twin rows, whose pairs end at `middle` and at `end`. It loads the source rows that they
  // share once, and each target still adds its terms in the order of its own pairs.
  HWY_INLINE void convolve_twins(const Source* source, Target<Source> target, int64_t target_row,
                                 const Real* filter, const Real* bias, const RowPair* upper,
                                 const RowPair* middle, const RowPair* end, bool adds,
                                 PrefetchQueue& prefetch) const {
    Row upper_sums, lower_sums;
    start_row(upper_sums, bias, adds);
    start_row(lower_sums, bias, adds);
    for (const RowPair* lower = middle;; ++upper, ++lower) {
      for (; upper != middle && !upper->is_shared; ++upper) add_terms(source, filter, *upper, upper_sums);
      for (; lower != end && !lower->is_shared; ++lower) add_terms(source, filter, *lower, lower_sums);
      if (upper == middle) break;
      Vector<Real> upper_weights[kTaps], lower_weights[kTaps];
      load_weights(filter + upper->filter, upper_weights);
      load_weights(filter + lower->filter, lower_weights);
      for_each_term(source, *upper, [&](auto value, int i, int tap) SIMD_INLINE {
        upper_sums[i] = hn::MulAdd(value, upper_weights[tap], upper_sums[i]);
        lower_sums[i] = hn::MulAdd(value, lower_weights[tap], lower_sums[i]);
      });
    }
    prefetch.advance(2);  // here it delays the fewest loads
    store_row(upper_sums, target, adds);
    store_row(lower_sums, target.moved(target_row), adds);
  }

  HWY_INLINE void add_products(const Source* source, Real* filter, const RowPair& pair,
                               const Row& factors) const {
    const Tag<Real> d;
    constexpr int kChains = chains_for(kTaps);
    Vector<Real> sums[kChains * kTaps];
    unroll<kChains * kTaps>([&](int i) SIMD_INLINE { sums[i] = hn::Zero(d); });
    for_each_term(source, pair, [&](auto value, int i, int tap) SIMD_INLINE {
      const int chain = i % kChains * kTaps + tap;
      sums[chain] = hn::MulAdd(value, factors[i], sums[chain]);
    });
    Real* taps = filter + pair.filter;
    unroll<kTaps>([&](int tap) SIMD_INLINE {
      if constexpr (kChains == 2) sums[tap] = hn::Add(sums[tap], sums[kTaps + tap]);
      hn::Store(hn::Add(sums[tap], hn::Load(d, taps)), d, taps);
      hide(taps += tap_step);
    });
  }

  // filter += source * target. A strip that ends early multiplies its last columns by zeros, so with more
  // than one tap, a source that is not finite can leave NaN in a tap that never reads it.
  HWY_INLINE void correlate(const Source* source, Target<Source> target, Real* filter, const RowPair* pairs,
                            const RowPair* end) const {
    Row factors;
    unroll<kStrip>([&](int i) SIMD_INLINE { factors[i] = hn::Zero(Tag<Real>()); });
    target.with_pointer([&]<class T>(const T* first) SIMD_INLINE {
      const Reader<T, false> read(1, {});
      for_each_target(first, [&](int i, const T* from) SIMD_INLINE { factors[i] = read(from); });
    });
    for_each_segment(source, filter, [&](const Strip& segment, const Source* from, Real* taps) SIMD_INLINE {
      for (const RowPair& pair : std::span(pairs, end)) segment.add_products(from, taps, pair, factors);
    });
  }
};

// Runs the strip that starts at the target `first`, on every row of every block.
template <bool kCorrelates, class Read, int kTaps, int kStride, bool kPlain, class Real = typename Read::Real>
HWY_NOINLINE HWY_FLATTEN void run_strip(const Conv1d& conv, const Operands<Real>& operands, int64_t first,
                                        uint64_t columns) {
  using Source = typename Read::Element;
  const Strip<Read, kTaps, kStride, kPlain> strip{
      conv.targets - first,
      columns,
      conv.taps / kTaps,
      conv.source_step * operands.source_pixel,
      conv.target_step * operands.target_pixel,
      conv.tap_step * operands.weights_tap,
      operands.group,
      sizeof(Source) == 2 && HWY_TARGET == HWY_AVX3 && machine().has_bfloat16_dot,
      operands.bounds};
  const int64_t first_source =
      conv.first_source * operands.source_pixel + first * kStride * strip.source_step;
  const int64_t first_target = conv.first_target * operands.target_pixel + first * strip.target_step;
  const bool adds = conv.adds;
  for (int64_t block = 0; block < operands.blocks; ++block) {
    const Source* source =
        static_cast<const Source*>(operands.source) + block_start(operands, block) + first_source;
    auto target = Target<Source>(operands).moved(block_start(operands, block) + first_target);
    Real* weights = operands.weights + block * operands.weights_block;
    Real* filter = weights + conv.first_tap * operands.weights_tap;
    const Real* bias = weights + operands.bias;
    const RowPair* pairs = operands.pairs;
    std::span ends = operands.pairs_end;
    if constexpr (!kCorrelates && strip.kTakesTwins) {
      for (; operands.has_twins && ends.size() >= 2; ends = ends.subspan(2)) {
        strip.convolve_twins(source, target, operands.target_row, filter, bias, pairs, ends[0], ends[1], adds,
                             *operands.prefetch);
        pairs = ends[1];
        target = target.moved(2 * operands.target_row);
      }
    }
    for (const RowPair* end : ends) {
      operands.prefetch->advance();
      if constexpr (kCorrelates) {
        strip.correlate(source, target, filter, pairs, end);
      } else {
        for_each_part(pairs, end, adds,
                      [&](const RowPair* begin, const RowPair* last, bool more)
                          SIMD_INLINE { strip.convolve(source, target, filter, bias, begin, last, more); });
      }
      pairs = end;
      target = target.moved(operands.target_row);
    }
  }
}

// Only the rows of real networks' filters, and of their phases in a gradient, get a loop for plain strips. In
// float64 only rows of three taps do.
template <class Read>
constexpr bool is_usual(int taps, int stride) {
  if (std::is_same_v<typename Read::Real, double>) return kIsTuned && !Read::kGrouped && taps == 3;
  return kIsTuned && taps != 6 && (stride == 1 || taps >= 3);
}

template <bool kCorrelates, class Read, int kTaps, int kStride>
void run_strips(const Conv1d& conv, const Operands<typename Read::Real>& operands) {
  const uint64_t plain = plain_columns(conv.taps, kStride, kTaps / 2);
  for (int64_t first = 0; first < conv.targets; first += kStrip) {
    const int64_t targets = std::min<int64_t>(kStrip, conv.targets - first);
    const auto below = [&](int64_t column) {
      return (uint64_t{1} << std::clamp<int64_t>(column - first * kStride, 0,
                                                 (targets - 1) * kStride + conv.taps)) -
             1;
    };
    const uint64_t columns = below(conv.inside.end) & ~below(conv.inside.begin);
    if (targets == kStrip && (columns & plain) == plain) {
      run_strip<kCorrelates, Read, kTaps, kStride, is_usual<Read>(kTaps, kStride)>(conv, operands, first,
                                                                                   columns);
    } else {
      run_strip<kCorrelates, Read, kTaps, kStride, false>(conv, operands, first, columns);
    }
  }
}

template <bool kCorrelates, class Read>
void run_unrolled(const Conv1d& conv, const Operands<typename Read::Real>& operands) {
  constexpr int kTaps = Read::kGrouped ? kMostGroupedTaps : kMostTaps;
  static constexpr auto kLoops = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{run_strips<kCorrelates, Read, kIndex % kTaps + 1, kIndex / kTaps + 1>...};
  }(std::make_integer_sequence<int, kTaps * kMostStride>());
  kLoops[(conv.stride - 1) * kTaps + std::min(conv.taps, kTaps) - 1](conv, operands);
}

// The masked loops, for one target row of one block.
template <class Source, class Real = Compute<Source>>
struct MaskedRow {
  const Conv1d& conv;
  const Operands<Real>& operands;
  int64_t block;
  int64_t row;

  HWY_INLINE Target<Source> target(int64_t index) const {
    return Target<Source>(operands).moved(block_start(operands, block) + row * operands.target_row +
                                          (conv.first_target + index * conv.target_step) *
                                              operands.target_pixel);
  }
  HWY_INLINE Vector<Real> load_target(int64_t index) const {
    Vector<Real> value;
    target(index).with_pointer([&](const auto* from) HWY_ATTR { value = load(Tag<Real>(), from); });
    return value;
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
    const Source* source = static_cast<const Source*>(operands.source) + block_start(operands, block) +
                           pair.source +
                           (conv.first_source + column * conv.source_step) * operands.source_pixel;
    const Reader<Source, true> read(operands.group, pair);
    return hn::IfThenElse(lanes, hn::MulAdd(read(source), factor, sum), sum);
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
    if (adds) sum = hn::Add(sum, load_target(index));
    if (const Real* bounds = operands.bounds)
      sum = lowered_to(raised_to(sum, hn::Set(d, bounds[0])), hn::Set(d, bounds[1]));
    target(index).with_pointer([&](auto* to) HWY_ATTR { store(sum, d, to); });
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
          sum = add_term(sum, load_target(index), pair, lanes, index, tap);
        }
        return sum;
      };
      const auto sum = chains == 1 ? chain_from(first) : hn::Add(chain_from(first), chain_from(first + 1));
      hn::Store(hn::Add(sum, hn::Load(d, weight(pair, tap))), d, weight(pair, tap));
    }
  }
};

// Calls visit(row, its first pair, the end of its pairs).
template <class Source, class Real, class Visit>
HWY_INLINE void for_each_masked_row(const Conv1d& conv, const Operands<Real>& operands, const Visit& visit) {
  for (int64_t block = 0; block < operands.blocks; ++block) {
    const RowPair* pairs = operands.pairs;
    int64_t row = 0;
    for (const RowPair* end : operands.pairs_end) {
      visit(MaskedRow<Source>{conv, operands, block, row++}, std::exchange(pairs, end), end);
    }
  }
}

template <class Source, class Real = Compute<Source>>
HWY_FLATTEN void convolve_masked(const Conv1d& conv, const Operands<Real>& operands) {
  for_each_masked_row<Source>(
      conv, operands, [&](const auto& row, const RowPair* pairs, const RowPair* end) HWY_ATTR {
        for_each_part(pairs, end, conv.adds,
                      [&](const RowPair* begin, const RowPair* last, bool adds) HWY_ATTR {
                        for (int64_t index = 0; index < conv.targets; ++index)
                          row.convolve(index, begin, last, adds);
                      });
      });
}

template <class Source, class Real = Compute<Source>>
HWY_FLATTEN void correlate_masked(const Conv1d& conv, const Operands<Real>& operands) {
  for (int64_t first = 0; first < conv.targets; first += kStrip) {
    for_each_masked_row<Source>(conv, operands,
                                [&](const auto& row, const RowPair* pair, const RowPair* end) HWY_ATTR {
                                  for (; pair != end; ++pair) row.correlate(first, *pair);
                                });
  }
}

template <class Source>
void add_vectors(const void* source, int64_t step, int64_t count, Compute<Source>* sum) {
  const Tag<Source> d;
  hn::Store(hn::Add(hn::Load(d, sum), sum_vectors(d, static_cast<const Source*>(source), step, count)), d,
            sum);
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

template <class Source, class Real = Compute<Source>>
Config<Real> config_for(bool grouped) {
  Config<Real> config{kLanes<Real>,
                      convolve_masked<Source>,
                      correlate_masked<Source>,
                      convolve_masked<Source>,
                      correlate_masked<Source>,
                      add_vectors<Source>,
                      add_to_totals<Real>};
  if constexpr (kIsTuned || std::is_same_v<Source, float>) {
    using Plain = Reader<Source, false>;
    using Grouped = Reader<Source, true>;
    config.convolve = grouped ? run_unrolled<false, Grouped> : run_unrolled<false, Plain>;
    config.correlate = grouped ? run_unrolled<true, Grouped> : run_unrolled<true, Plain>;
  }
  return config;
}

}  // namespace

template <class Real>
Config<Real> depthwise_config(SourceForm form) {
  if constexpr (std::is_same_v<Real, float> && kCompiledFloats.contains(DType::bfloat16)) {
    if (form.is_bfloat16) return config_for<BFloat16>(form.group > 1);
  }
  if constexpr (std::is_same_v<Real, float> || kCompiledFloats.contains(DType::float64)) {
    return config_for<Real>(form.group > 1);
  }
  return {};
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu::depthwise {

template <class Real>
Config<Real> config(SourceForm form) {
  return KERNELS_DISPATCH(depthwise_config<Real>)(form);
}
template Config<float> config(SourceForm);
template Config<double> config(SourceForm);

}  // namespace kernels::cpu::depthwise
#endif
