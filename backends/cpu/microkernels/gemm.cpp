#include "microkernels/gemm.hpp"

#include <cstring>

#include "platform/machine.hpp"

#define HWY_TARGET_INCLUDE "microkernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kNrVectors = nr_vectors_for(HWY_REGISTERS);

// What a step does with one element of each operand.
template <class Element, bool kIsLanewise, bool kIsPaired = false>
struct Operation {
  using T = Element;
  static constexpr bool kLanewise = kIsLanewise;
  // Whether two rows may share a last vector that each fills only by half.
  static constexpr bool kCanShare = HWY_TARGET == HWY_AVX3 && sizeof(T) == sizeof(float) && !kIsLanewise;
  static constexpr bool kCanRound = kIsPaired && !kIsLanewise;
  // Sums start afresh after this many steps, and those sums after 64 of them. A float32 sum of n equal terms
  // is off by up to n * 2^-26 of itself, so both levels together stay under 7e-6.
  static constexpr int64_t kLongestSum = kLongestGemmSum / (kIsPaired ? 2 : 1);
  static constexpr int64_t kLongestRound = kLongestGemmRound / (kIsPaired ? 2 : 1);

  // Pairs that lie in the caller's tensor are aligned to one bfloat16 only.
  static HWY_INLINE Vector<T> load_factor(const T* from) {
    if constexpr (kLanewise) return hn::LoadU(Tag<T>(), from);
    T value;
    std::memcpy(&value, from, sizeof value);
    return hn::Set(Tag<T>(), value);
  }

  static HWY_INLINE Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
    if constexpr (!kIsPaired) {
      return hn::MulAdd(a, b, sum);
    } else {
#if HWY_TARGET == HWY_AVX3
      // Highway has this instruction only in a further target, for which every kernel would be compiled
      // again.
      asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
      return sum;
#else
      const hn::RebindToUnsigned<Tag<T>> du;
      const auto lower = [&](Vector<T> pairs) HWY_ATTR {
        return hn::BitCast(Tag<T>(), hn::ShiftLeft<16>(hn::BitCast(du, pairs)));
      };
      const auto upper = [&](Vector<T> pairs) HWY_ATTR {
        return hn::And(pairs, hn::BitCast(Tag<T>(), hn::Set(du, 0xFFFF0000)));
      };
      return hn::MulAdd(lower(a), lower(b), hn::MulAdd(upper(a), upper(b), sum));
#endif
    }
  }
};

// MR: as many rows as leave registers for the operands. Each row also takes an address register.
constexpr int mr(int vectors) { return std::min(kIsTuned ? 8 : 4, (HWY_REGISTERS - 1 - vectors) / vectors); }

// What to fetch into the cache, a few bytes with every step.
struct Ahead {
  uintptr_t address;
  uintptr_t stride;
};

// With kShares, an even row's last vector also holds that of the next row, in its upper half.
template <class Op, int kRows, int kVectors, bool kShares = false, class T = typename Op::T>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Gemm& gemm, const Offsets* rows, int64_t tiles,
                                             Ahead ahead) {
  const Tag<T> d;
  constexpr int kLast = kVectors - 1;
  const auto* b = reinterpret_cast<const T*>(gemm.b);
  const bool rounds = Op::kCanRound && gemm.rounds;
  const int64_t out_bytes = rounds ? sizeof(BFloat16) : sizeof(T);
  for (; tiles > 0; --tiles, rows += kRows) {
    const T* a[kRows];
    Vector<T> sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      a[row] = reinterpret_cast<const T*>(gemm.a) + rows[row].a;
      __builtin_prefetch(gemm.c + (rows[row].other + kVectors * kLanes<T> - 1) * out_bytes, 1);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::Zero(d);
    }
    for (int row = 0; gemm.residual != nullptr && row < kRows; ++row) {
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i)
        __builtin_prefetch(gemm.residual + (rows[row].other + i * kLanes<T>)*sizeof(T));
    }

    const auto take = [&](const Offsets* step) HWY_ATTR {
      Vector<T> columns[kVectors];
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) columns[i] = hn::LoadU(d, b + step->other + i * kLanes<T>);
      if constexpr (kShares) columns[kLast] = hn::ConcatLowerLower(d, columns[kLast], columns[kLast]);
      Vector<T> factors[kRows];
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        factors[row] = Op::load_factor(a[row] + step->a);
#pragma GCC unroll 4
        for (int i = 0; i < kVectors - (kShares ? 1 : 0); ++i)
          sums[row][i] = Op::multiply_add(factors[row], columns[i], sums[row][i]);
        if (kShares && row % 2 == 1) {
          const auto both = hn::IfThenElse(hn::FirstN(d, kLanes<T> / 2), factors[row - 1], factors[row]);
          sums[row - 1][kLast] = Op::multiply_add(both, columns[kLast], sums[row - 1][kLast]);
        }
      }
    };
    const Offsets* step = gemm.steps.data();
    const Offsets* const end = step + gemm.steps.size();
    // Two steps at a time save instructions for a core's other thread, but need a spare register.
    constexpr int kAtOnce = (kRows + 1) * kVectors + 1 < HWY_REGISTERS ? 2 : 1;
    if (gemm.steps.size() % kAtOnce != 0) take(step++);
    while (step != end) {
      const Offsets* pause = end;
      if (gemm.prefetch != nullptr) {
        pause = step + std::min<int64_t>(end - step, tuning::kStepsBetweenPrefetches);
        gemm.prefetch->advance((pause - step) * kRows * kVectors);
      }
      do {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += kAtOnce * ahead.stride), 0, 2);
        take(step);
        if constexpr (kAtOnce == 2) take(step + 1);
      } while ((step += kAtOnce) != pause);
    }

    if constexpr (kShares) {
#pragma GCC unroll 4
      for (int row = 0; row < kRows; row += 2) {
        sums[row + 1][kLast] = hn::ConcatUpperUpper(d, hn::Zero(d), sums[row][kLast]);
        sums[row][kLast] = hn::ConcatLowerLower(d, hn::Zero(d), sums[row][kLast]);
      }
    }
    auto* const result = reinterpret_cast<T*>(gemm.c);
    const auto* const start = reinterpret_cast<const T*>(gemm.start);
    if constexpr (Op::kCanRound) {
      if (rounds) {
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          BFloat16* out = reinterpret_cast<BFloat16*>(result) + rows[row].other;
#pragma GCC unroll 4
          for (int i = 0; i < kVectors; ++i) {
            store_natively(hn::Add(sums[row][i], hn::LoadU(d, start + i * kLanes<T>)), out + i * kLanes<T>);
          }
        }
        continue;
      }
    }
    if (gemm.clamp != nullptr) {
      const auto least = hn::Set(d, static_cast<T>(gemm.clamp->least)),
                 most = hn::Set(d, static_cast<T>(gemm.clamp->most));
      const auto* const residual = reinterpret_cast<const T*>(gemm.residual);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const int64_t place = rows[row].other;
        const T* before = start != nullptr ? start : result + place;
#pragma GCC unroll 4
        for (int i = 0; i < kVectors; ++i)
          sums[row][i] = hn::Add(sums[row][i], hn::LoadU(d, before + i * kLanes<T>));
        if (residual != nullptr) {
#pragma GCC unroll 4
          for (int i = 0; i < kVectors; ++i)
            sums[row][i] = hn::Add(sums[row][i], hn::LoadU(d, residual + place + i * kLanes<T>));
        }
#pragma GCC unroll 4
        for (int i = 0; i < kVectors; ++i)
          hn::StoreU(lowered_to(raised_to(sums[row][i], least), most), d, result + place + i * kLanes<T>);
      }
      continue;
    }
    const auto busy = hn::FirstN(d, kLanes<T> - gemm.idle_lanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      T* out = result + rows[row].other;
      const T* before = start != nullptr ? start : out;
      sums[row][kLast] = hn::IfThenElseZero(busy, sums[row][kLast]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        hn::StoreU(hn::Add(sums[row][i], hn::LoadU(d, before + i * kLanes<T>)), d, out + i * kLanes<T>);
      }
    }
  }
}

template <class Op, int kVectors, int... kRows>
constexpr auto tiles_by_rows(std::integer_sequence<int, kRows...> /*rows*/) {
  return std::array{multiply_tiles<Op, kRows + 1, kVectors>...};
}

// Cuts the rows into tiles of nearly equal size, since a small one would wait on its own sums.
template <class Op, int kVectors, class T = typename Op::T>
void multiply_rows(const Gemm& gemm) {
  static constexpr auto kTiles = tiles_by_rows<Op, kVectors>(std::make_integer_sequence<int, mr(kVectors)>());
  constexpr int kMr = mr(kVectors);
  const Offsets* next = gemm.rows.data();
  int64_t rows = std::ssize(gemm.rows), tiles = ceil_div(rows, kMr);
  if (rows == 0) return;
  Ahead ahead{reinterpret_cast<uintptr_t>(gemm.b + gemm.steps.back().other * sizeof(T)),
              gemm.b_streams ? static_cast<uintptr_t>(ceil_div(kVectors * sizeof(Vector<T>), tiles)) : 0};
  const auto run = [&](auto loop, int64_t size, int64_t count) HWY_ATTR {
    if (count > 0) loop(gemm, next, count, ahead);
    next += size * count;
    rows -= size * count;
    tiles -= count;
    ahead.address += count * gemm.steps.size() * ahead.stride;
  };
  // One vector would wait for its loads, and four gain little.
  if constexpr (Op::kCanShare && (kVectors == 2 || kVectors == 3)) {
    if (2 * gemm.idle_lanes >= kLanes<T>)
      run(multiply_tiles<Op, kMr, kVectors, true>, kMr,
          rows % kMr == 0 ? tiles : std::max<int64_t>(tiles - 2, 0));
    if (rows == 0) return;
  }
  const int64_t size = rows / tiles;
  if (rows % tiles > 0) run(kTiles[size], size + 1, rows % tiles);
  run(kTiles[size - 1], size, tiles);
}

template <class Op, int kVectors = kNrVectors>
void multiply_round(const Gemm& gemm) {
  if constexpr (kVectors > 1) {
    if (gemm.vectors < kVectors) return multiply_round<Op, kVectors - 1>(gemm);
  }
  const int64_t steps = std::ssize(gemm.steps);
  const int64_t length = sum_length(steps, Op::kLongestSum);
  Gemm part = gemm;
  for (int64_t first = 0; first < steps; first += length) {
    part.steps = gemm.steps.subspan(first, std::min(length, steps - first));
    part.clamp = first + length >= steps ? gemm.clamp : nullptr;
    multiply_rows<Op, kVectors>(part);
    part.start = nullptr;
  }
}

// Sums each round apart, for a few rows at a time, and adds up the rounds in a wider type.
template <class Op, class T = typename Op::T>
HWY_NOINLINE void multiply_by_rounds(const Gemm& gemm) {
  constexpr int64_t kRows = 24, kWidth = kNrVectors * kLanes<T>;
  using Total = std::conditional_t<std::is_same_v<T, float>, double, long double>;
  const int64_t width = gemm.vectors * kLanes<T>, steps = std::ssize(gemm.steps);
  HWY_ALIGN T sums[kRows][kWidth];
  Offsets rows[kRows];
  for (int64_t first = 0; first < std::ssize(gemm.rows); first += kRows) {
    const int64_t count = std::min(kRows, std::ssize(gemm.rows) - first);
    for (int64_t row = 0; row < count; ++row) rows[row] = {gemm.rows[first + row].a, row * kWidth};
    Total totals[kRows][kWidth] = {};
    for (int64_t step = 0; step < steps; step += Op::kLongestRound) {
      multiply_round<Op>({gemm.a, gemm.b, reinterpret_cast<std::byte*>(sums), kZeros.data(),
                          std::span(rows, count),
                          gemm.steps.subspan(step, std::min(Op::kLongestRound, steps - step)), gemm.vectors,
                          false, gemm.idle_lanes});
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t i = 0; i < width; ++i) totals[row][i] += sums[row][i];
      }
    }
    for (int64_t row = 0; row < count; ++row) {
      T* out = reinterpret_cast<T*>(gemm.c) + gemm.rows[first + row].other;
      const T* before = gemm.start != nullptr ? reinterpret_cast<const T*>(gemm.start) : out;
      for (int64_t i = 0; i < width; ++i) out[i] = static_cast<T>(before[i] + totals[row][i]);
    }
  }
}

template <class Op>
void multiply(const Gemm& gemm) {
  if (std::ssize(gemm.steps) > Op::kLongestRound) return multiply_by_rounds<Op>(gemm);
  multiply_round<Op>(gemm);
}

template <class T, bool kPaired = false>
GemmConfig config() {
  static_assert(kNrVectors * sizeof(Vector<T>) <= sizeof kZeros);
  return {sizeof(T) == sizeof(float) ? DType::float32 : DType::float64,
          sizeof(T),
          kLanes<T>,
          kNrVectors,
          multiply<Operation<T, false, kPaired>>,
          multiply<Operation<T, true, kPaired>>};
}

}  // namespace

GemmConfig gemm_config_of(DType dtype, bool paired) {
  if (paired) return config<float, kHasPairs>();
  return with_compute_type(dtype, []<class T>(std::type_identity<T>) { return config<T>(); });
}

bool multiplies_pairs() {
#if HWY_TARGET == HWY_AVX3
  return kHasPairs && machine().has_bfloat16_dot;
#else
  return kHasPairs;
#endif
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

GemmConfig gemm_config(DType dtype, bool paired) { return KERNELS_DISPATCH(gemm_config_of)(dtype, paired); }

bool has_paired_gemm() { return KERNELS_DISPATCH(multiplies_pairs)(); }

}  // namespace kernels::cpu
#endif
