// The gradient of a maximum as a gather: each input adds the gradients of the windows whose mask names it.
#include <cmath>

#define HWY_TARGET_INCLUDE "microkernels/pool_max_grad.cpp"
#include <hwy/foreach_target.h>

#include "microkernels/pool_loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Tells whether every mask is -1 or one of its own window's taps, as the gather assumes.
template <class Position>
struct MaskCheck : ReducerOf<hwy::MakeFloat<Position>> {
  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    const hn::ScalableTag<Position> d;
    auto masks = taps.load(Elements<Position>{operands.mask});
    auto unmatched = each([&](auto mask) SIMD_INLINE { return hn::Ne(mask, hn::Set(d, -1)); }, masks);
    taps.for_each([&](const auto& tap) SIMD_INLINE {
      const auto still = [&](auto before, auto mask) SIMD_INLINE {
        if constexpr (Taps::kReadsOnlyWindows) return hn::And(before, hn::Ne(mask, tap.position));
        return hn::AndNot(hn::And(hn::RebindMask(d, tap.valid), hn::Eq(mask, tap.position)), before);
      };
      unmatched = each(still, unmatched, masks);
    });
    auto any = hn::MaskFalse(d);
    HWY_UNROLL(4)
    for (size_t i = 0; i < Taps::kVectors; ++i) {
      any = hn::Or(any, hn::And(unmatched[i], hn::RebindMask(d, taps.active(i))));
    }
    if (HWY_UNLIKELY(!hn::AllFalse(d, any))) operands.strayed->store(true, std::memory_order_relaxed);
    return true;
  }
};

template <class T, class Position>
struct MaxGrad : ReducerOf<T> {
  static constexpr bool kGradient = true;
  static constexpr bool kCopies = true;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    const Tag<T> d;
    auto zeros = repeated<Taps::kVectors>(hn::Zero(d));
    const auto read = [&](const auto& tap) SIMD_INLINE {
      return std::pair(taps.read(Elements<Position>{operands.mask}, tap),
                       taps.read(Elements<T>{operands.source}, tap));
    };
    const auto add = [&](auto sums, const auto& tap, const auto& terms, int64_t copy) SIMD_INLINE {
      const auto add_vector = [&](auto sum, auto mask, auto gradient) SIMD_INLINE {
        auto wins = hn::RebindMask(d, hn::Eq(mask, taps.target_position(copy)));
        if constexpr (!Taps::kAllValid) wins = hn::And(tap.valid, wins);
        return hn::MaskedAddOr(sum, wins, sum, gradient);
      };
      return each(add_vector, sums, terms.first, terms.second);
    };
    if constexpr (Taps::kOneTap) {
      // One window is read once for all of its inputs, and its gradient needs no rounding.
      taps.for_each([&](const auto& tap) SIMD_INLINE {
        auto terms = read(tap);
        taps.for_each_copy([&](int64_t copy) SIMD_INLINE {
          taps.store(Elements<T, true>{operands.result}, add(zeros, tap, terms, copy), copy);
        });
      });
    } else {
      taps.for_each_copy([&](int64_t copy) SIMD_INLINE {
        auto sums = zeros;
        taps.for_each([&](const auto& tap) SIMD_INLINE { sums = add(sums, tap, read(tap), copy); });
        taps.store(Elements<T>{operands.result}, sums, copy);
      });
    }
    return true;
  }
};

template <class Position>
PoolConfig config_for(PoolReducer reducer, DType dtype) {
  if (reducer == PoolReducer::mask_check) return full_config<MaskCheck<Position>>();
  return with_float_type(dtype,
                         []<class T>(std::type_identity<T>) { return full_config<MaxGrad<T, Position>>(); });
}

}  // namespace

PoolConfig max_grad_config(PoolReducer reducer, DType dtype, DType mask) {
  return mask == DType::int32 ? config_for<int32_t>(reducer, dtype) : config_for<int64_t>(reducer, dtype);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::PoolConfig kernels::cpu::max_grad_config(PoolReducer reducer, DType dtype, DType mask) {
  return KERNELS_DISPATCH(max_grad_config)(reducer, dtype, mask);
}
#endif
