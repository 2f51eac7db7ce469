// Maxima and their positions.
#include <cmath>

#define HWY_TARGET_INCLUDE "microkernels/pool_max.cpp"
#include <hwy/foreach_target.h>

#include "microkernels/pool_loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Puts the winner among the lanes' own winners into lane 0.
template <class V, class Positions>
HWY_INLINE void combine_lanes(V& best, Positions& position) {
  const hn::DFromV<V> d;
  const hn::DFromV<Positions> di;
  auto wins = hn::IsNaN(best);
  if (hn::AllFalse(d, wins)) wins = hn::Eq(best, hn::MaxOfLanes(d, best));
  const auto none = hn::Set(di, hwy::LimitsMax<hn::TFromV<Positions>>());
  const Positions candidates = hn::IfThenElse(hn::RebindMask(di, wins), position, none);
  position = hn::MinOfLanes(di, candidates);
  const auto lane = hn::FindKnownFirstTrue(di, hn::Eq(candidates, position));
  best = hn::TableLookupLanes(best, hn::IndicesFromVec(d, hn::Set(di, lane)));
}

// The first maximum, and with kMask its position too. One scan ignores NaN, but also sums products of the
// taps. Only if that sum is NaN does a second one look for the first NaN.
template <class T, bool kMask>
struct Max : ReducerOf<T> {
  using D = typename ReducerOf<T>::D;
  static constexpr bool kFractional = kMask;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    constexpr size_t kVectors = Taps::kVectors;
    const D d;
    const auto lowest = hn::Set(d, -INFINITY);
    const auto read = [&](const auto& tap) SIMD_INLINE {
      auto values = taps.read(Elements<T>{operands.source}, tap);
      if constexpr (Taps::kReadsOnlyWindows) return values;
      return each([&](auto value) SIMD_INLINE { return hn::IfThenElse(tap.valid, value, lowest); }, values);
    };
    auto best = repeated<kVectors>(lowest);
    auto positions = repeated<kVectors>(taps.first_position());
    const auto note = [&](const auto& tap, auto wins, auto& position) SIMD_INLINE {
      position = hn::IfThenElse(hn::RebindMask(hn::RebindToSigned<D>(), wins), tap.position, position);
    };
    auto total = hn::Zero(d);
    taps.for_each([&](const auto& tap) SIMD_INLINE {
      auto values = read(tap);
      HWY_UNROLL(4)
      for (size_t i = 0; i < kVectors; ++i) {
        if (!tap.first) note(tap, hn::Gt(values[i], best[i]), positions[i]);
        best[i] = tap.first ? values[i] : raised_to(best[i], values[i]);
      }
      total = hn::MulAdd(values.front(), values.back(), total);
    });
    // A NaN in the first tap has won already.
    if (HWY_UNLIKELY(!hn::AllFalse(
            d, hn::AndNot(hn::And(hn::IsNaN(best.front()), hn::IsNaN(best.back())), hn::IsNaN(total))))) {
      if constexpr (Taps::kUnrolled) {
        return false;
      } else {
        taps.for_each([&](const auto& tap) SIMD_INLINE {
          auto values = read(tap);
          HWY_UNROLL(4)
          for (size_t i = 0; i < kVectors; ++i) {
            const auto first_nan = hn::AndNot(hn::IsNaN(best[i]), hn::IsNaN(values[i]));
            note(tap, first_nan, positions[i]);
            best[i] = hn::IfThenElse(first_nan, values[i], best[i]);
          }
        });
      }
    }
    if constexpr (Taps::kAlongWindow) {
      HWY_UNROLL(4)
      for (size_t i = 0; i < kVectors; ++i) combine_lanes(best[i], positions[i]);
    }
    if (!kMask || operands.result.address != 0) {
      taps.store(Elements<T, !std::is_same_v<T, AnyFloat>>{operands.result}, best);
    }
    if constexpr (kMask) {
      if (operands.mask.dtype == DType::int32) {
        taps.store(Elements<int32_t>{operands.mask}, positions);
      } else if (operands.mask.dtype == DType::int64) {
        taps.store(Elements<int64_t>{operands.mask}, positions);
      }
    }
    return true;
  }
};

}  // namespace

PoolConfig max_config(PoolReducer reducer, DType dtype) {
  using Wide = Max<AnyFloat, true>;
  if (reducer == PoolReducer::wide_argmax) return with_window_loop<Wide>(general_config<Wide>());
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    // Along a window, even a plain maximum needs the positions to choose between the two zeros.
    return with_window_loop<Max<T, true>>(reducer == PoolReducer::max ? full_config<Max<T, false>>()
                                                                      : full_config<Max<T, true>>());
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::PoolConfig kernels::cpu::max_config(PoolReducer reducer, DType dtype) {
  return KERNELS_DISPATCH(max_config)(reducer, dtype);
}
#endif
