// Averages and their gradient.
#include <cmath>

#define HWY_TARGET_INCLUDE "microkernels/pool_average.cpp"
#include <hwy/foreach_target.h>

#include "microkernels/pool_loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
struct Average : ReducerOf<From> {
  // The dtypes differ only between the stages of a large window.
  static constexpr bool kUnrolls = std::is_same_v<From, To>;
  static constexpr bool kReorders = true;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    auto sums = taps.sum([&](const auto& so_far, const auto& tap) POOL_INLINE {
      return each([](auto sum, auto value) POOL_INLINE { return hn::Add(sum, value); }, so_far,
                  taps.read(Elements<From>{operands.source}, tap));
    });
    // The error of a reciprocal is lost in the rounding to 16 bits.
    const auto divisor = taps.divisor();
    const auto share = hn::Div(hn::Set(Tag<From>(), 1), divisor);
    const auto divided = [&](auto sum) POOL_INLINE {
      return sizeof(To) == 2 ? hn::Mul(sum, share) : hn::Div(sum, divisor);
    };
    taps.store(Elements<To>{operands.result}, each(divided, sums));
    return true;
  }
};

template <class From, class To>
struct AverageGrad : ReducerOf<From> {
  static constexpr bool kGradient = true;
  static constexpr bool kWeighted = true;
  static constexpr bool kCopies = true;
  static constexpr bool kReorders = true;
  static constexpr bool kUnrolls = Average<From, To>::kUnrolls;

  template <class Taps>
  static HWY_INLINE bool reduce(const Taps& taps, const PoolOperands& operands) {
    auto sums = taps.sum([&](const auto& so_far, const auto& tap) POOL_INLINE {
      return each([&](auto sum, auto value) POOL_INLINE { return hn::MulAdd(value, tap.weight, sum); },
                  so_far, taps.read(Elements<From>{operands.source}, tap));
    });
    taps.for_each_copy([&](int64_t copy)
                           POOL_INLINE { taps.store(Elements<To>{operands.result}, sums, copy); });
    return true;
  }
};

template <class From, class To>
PoolConfig config_for(PoolReducer reducer) {
  if (reducer == PoolReducer::average) {
    return with_window_loop<Average<From, To>>(full_config<Average<From, To>>());
  }
  return full_config<AverageGrad<From, To>>();
}

}  // namespace

PoolConfig average_config(PoolReducer reducer, DType source, DType result) {
  return with_float_type(size_of(source) == 2 ? source : result, [&]<class T>(std::type_identity<T>) {
    if (source == result) return config_for<T, T>(reducer);
    return size_of(source) == 2 ? config_for<T, Compute<T>>(reducer) : config_for<Compute<T>, T>(reducer);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::PoolConfig kernels::cpu::average_config(PoolReducer reducer, DType source, DType result) {
  return KERNELS_DISPATCH(average_config)(reducer, source, result);
}
#endif
