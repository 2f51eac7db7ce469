// Lp norms and their gradient. The 2-norm has reducers of its own; any other is worked out in float64.
#include <cmath>

#define HWY_TARGET_INCLUDE "microkernels/pool_norm.cpp"
#include <hwy/foreach_target.h>
// Highway's headers go after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "microkernels/pool_loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Faster loops would gain little in float64, and in float16 the 2-norm is too rare to repay compiling them.
template <class T>
inline constexpr bool kIsCommon = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;

template <class T>
struct L2 : ReducerOf<T> {
  static constexpr bool kUnrolls = kIsCommon<T>;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    const Tag<T> d;
    const auto sum_squares = [&](const auto& scaled) SIMD_INLINE {
      return taps.sum([&](const auto& so_far, const auto& tap) SIMD_INLINE {
        return each([&](auto sum, auto x) SIMD_INLINE { return hn::MulAdd(scaled(x), scaled(x), sum); },
                    so_far, taps.read(Elements<T>{operands.source}, tap));
      });
    };
    auto sums = sum_squares([](auto x) SIMD_INLINE { return x; });
    auto norms = each([](auto sum) SIMD_INLINE { return hn::Sqrt(sum); }, sums);
    // Squares can leave float32's range although the norm does not. Those windows are summed again, scaled.
    if constexpr (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) {
      const auto too_small = [&](auto sum) SIMD_INLINE { return hn::Lt(sum, hn::Set(d, 0x1p-90F)); };
      const auto too_large = [&](auto sum) SIMD_INLINE { return hn::Eq(sum, hn::Set(d, INFINITY)); };
      const auto anywhere = [&](const auto& holds) SIMD_INLINE {
        auto any = hn::MaskFalse(d);
        HWY_UNROLL(4)
        for (size_t i = 0; i < Taps::kVectors; ++i) {
          auto lanes = holds(sums[i]);
          if constexpr (!Taps::kAlongWindow) lanes = hn::And(lanes, taps.active(i));
          any = hn::Or(any, lanes);
        }
        return !hn::AllFalse(d, any);
      };
      if (HWY_UNLIKELY(
              anywhere([&](auto sum) SIMD_INLINE { return hn::Or(too_small(sum), too_large(sum)); }))) {
        if constexpr (Taps::kUnrolled) {
          return false;
        } else {
          for (const float factor : {0x1p90F, 0x1p-90F}) {
            const auto needs_it = [&](auto sum)
                                      SIMD_INLINE { return factor > 1 ? too_small(sum) : too_large(sum); };
            if (!anywhere(needs_it)) continue;
            const auto mended = [&](auto norm, auto sum, auto again) SIMD_INLINE {
              return hn::IfThenElse(needs_it(sum), hn::Mul(hn::Sqrt(again), hn::Set(d, 1 / factor)), norm);
            };
            norms = each(mended, norms, sums,
                         sum_squares([&](auto x) SIMD_INLINE { return hn::Mul(x, hn::Set(d, factor)); }));
          }
        }
      }
    }
    taps.store(Elements<T>{operands.result}, norms);
    return true;
  }
};

// Sums out_grad * factor(x / out) over the windows whose `out` is not 0.
template <class T, bool kLong, class Taps, class Factor>
HWY_INLINE void sum_gradient(const Taps& taps, const PoolOperands& operands, const Factor& factor) {
  using D = typename Taps::D;
  auto inputs = taps.load(Elements<T>{operands.x});
  auto gradient = running_sum<D, Taps::kVectors, kLong>([&](const auto& step) SIMD_INLINE {
    taps.for_each([&](const auto& tap) SIMD_INLINE {
      auto norms = taps.read(Elements<T>{operands.out}, tap);
      auto gradients = taps.read(Elements<T>{operands.source}, tap);
      auto factors =
          factor(each([](auto x, auto norm) SIMD_INLINE { return hn::Div(x, norm); }, inputs, norms));
      const auto add = [&](auto sum, auto norm, auto out_grad, auto share) SIMD_INLINE {
        auto counts = hn::Not(hn::Eq(norm, hn::Zero(D())));
        if constexpr (!Taps::kAllValid) counts = hn::And(tap.valid, counts);
        return hn::IfThenElse(counts, hn::MulAdd(out_grad, share, sum), sum);
      };
      step([&](auto sums) SIMD_INLINE { return each(add, sums, norms, gradients, factors); });
    });
  });
  taps.store(Elements<T>{operands.result}, gradient);
}

// For at most kMostPlainTerms windows to an input.
template <class T>
struct L2Grad : ReducerOf<T> {
  static constexpr bool kUnrolls = kIsCommon<T>;
  static constexpr bool kGradient = true;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    sum_gradient<T, false>(taps, operands, [](const auto& ratios) SIMD_INLINE { return ratios; });
    return true;
  }
};

// Beyond this, an exponent or a logarithm would magnify rounding errors too much.
constexpr double kLargest = 32;

HWY_NOINLINE Vector<double> power_lane_by_lane(Vector<double> base, double exponent) {
  std::array<double, kLanes<double>> lanes;
  hn::StoreU(base, Tag<double>(), lanes.data());
  for (double& lane : lanes) lane = std::pow(lane, exponent);
  return hn::LoadU(Tag<double>(), lanes.data());
}

// C's pow, to within 1e-14, for an exponent that is no small integer.
HWY_NOINLINE Vector<double> real_power(Vector<double> base, double exponent) {
  const Tag<double> d;
  if (std::abs(exponent) > kLargest) return power_lane_by_lane(base, exponent);
  const auto positive = hn::Gt(base, hn::Zero(d));
  const auto logarithm =
      hn::Mul(hn::Log(d, hn::IfThenElse(positive, base, hn::Set(d, 1))), hn::Set(d, exponent));
  const auto otherwise =
      hn::IfThenElse(hn::Eq(base, hn::Zero(d)), hn::Set(d, exponent > 0 ? 0 : INFINITY), hn::Set(d, NAN));
  const auto usual = hn::IfThenElse(positive, hn::Exp(d, logarithm), otherwise);
  // The other lanes keep their bits, which must not depend on their neighbours.
  const auto extreme = hn::Or(hn::IsInf(base), hn::Gt(hn::Abs(logarithm), hn::Set(d, kLargest)));
  if (HWY_LIKELY(hn::AllFalse(d, extreme))) return usual;
  return hn::IfThenElse(extreme, power_lane_by_lane(base, exponent), usual);
}

template <size_t kCount>
HWY_INLINE auto powers(const std::array<Vector<double>, kCount>& bases, double exponent) {
  if (std::abs(exponent) > kLargest || static_cast<int>(exponent) != exponent) {
    return each([&](auto base) SIMD_INLINE { return real_power(base, exponent); }, bases);
  }
  const auto product = [](auto a, auto b) SIMD_INLINE { return hn::Mul(a, b); };
  auto results = repeated<kCount>(hn::Set(Tag<double>(), 1));
  auto squares = bases;
  if (exponent < 0) squares = each([](auto a, auto b) SIMD_INLINE { return hn::Div(a, b); }, results, bases);
  for (auto bits = static_cast<unsigned>(std::abs(exponent)); bits != 0; bits /= 2) {
    if (bits % 2 != 0) results = each(product, results, squares);
    squares = each(product, squares, squares);
  }
  return results;
}

struct Lp : ReducerOf<AnyFloat> {
  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    const PoolTile& tile = taps.tile;
    auto sums = taps.sum([&](const auto& so_far, const auto& tap) SIMD_INLINE {
      return each([](auto sum, auto term) SIMD_INLINE { return hn::Add(sum, term); }, so_far,
                  powers(taps.read(Elements<AnyFloat>{operands.source}, tap), tile.tap_exponent));
    });
    const auto empty = hn::RebindMask(D(), hn::Lt(taps.first_position(), position_of(D(), 0)));
    taps.store(Elements<AnyFloat>{operands.result},
               each([&](auto norm) SIMD_INLINE { return hn::IfThenZeroElse(empty, norm); },
                    powers(sums, tile.sum_exponent)));
    return true;
  }
};

// For any p but 1.
struct LpGrad : ReducerOf<AnyFloat> {
  static constexpr bool kGradient = true;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    sum_gradient<AnyFloat, true>(taps, operands, [&](const auto& ratios) SIMD_INLINE {
      return powers(ratios, taps.tile.tap_exponent);
    });
    return true;
  }
};

}  // namespace

PoolConfig norm_config(PoolReducer reducer, DType dtype) {
  if (reducer == PoolReducer::lp) return with_window_loop<Lp>(general_config<Lp>());
  if (reducer == PoolReducer::lp_grad) return general_config<LpGrad>();
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    constexpr bool kHasWholeLoops = !std::is_same_v<T, Float16>;
    return reducer == PoolReducer::l2 ? with_window_loop<L2<T>>(full_config<L2<T>, kHasWholeLoops>())
                                      : full_config<L2Grad<T>, kHasWholeLoops>();
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::PoolConfig kernels::cpu::norm_config(PoolReducer reducer, DType dtype) {
  return KERNELS_DISPATCH(norm_config)(reducer, dtype);
}
#endif
