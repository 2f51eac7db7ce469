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
    auto sums = taps.sum([&](const auto& so_far, const auto& tap) SIMD_INLINE {
      return each([](auto sum, auto value) SIMD_INLINE { return hn::Add(sum, value); }, so_far,
                  taps.read(Elements<From>{operands.source}, tap));
    });
    // The error of a reciprocal is lost in the rounding to 16 bits.
    const auto divisor = taps.divisor();
    const auto share = hn::Div(hn::Set(Tag<From>(), 1), divisor);
    const auto divided = [&](auto sum) SIMD_INLINE {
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
    auto sums = taps.sum([&](const auto& so_far, const auto& tap) SIMD_INLINE {
      return each([&](auto sum, auto value) SIMD_INLINE { return hn::MulAdd(value, tap.weight, sum); },
                  so_far, taps.read(Elements<From>{operands.source}, tap));
    });
    taps.for_each_copy([&](int64_t copy)
                           SIMD_INLINE { taps.store(Elements<To>{operands.result}, sums, copy); });
    return true;
  }
};

// A global average of small planes, as ends most networks, would spend its time on finding windows. This
// takes such tiles, whose axes have been merged into the row.

template <class T>
HWY_FLATTEN void average_along_window(const PoolTile& tile) {
  const int64_t size = tile.source_plane;
  const PoolWindow& window = tile.axes[2].windows[0];
  const bool is_global = tile.target_plane == 1 && window.count == size &&
                         tile.axes[0].windows[0].count * tile.axes[1].windows[0].count == 1;
  if (!is_global || tile.operands.result.strides.image != 1 || size > kMostPlainTerms * kLanes<T>)
    return along_window<Average<T, T>>(tile);
  const Tag<T> d;
  const auto divisor = hn::Set(d, static_cast<Compute<T>>(tile.axes[0].windows[0].divisor *
                                                          tile.axes[1].windows[0].divisor * window.divisor));
  const int64_t whole = (size - 1) / kLanes<T> * kLanes<T>;
  const auto* source = static_cast<const T*>(tile.operands.source.data());
  auto* result = static_cast<T*>(tile.operands.result.data());
  HWY_ALIGN Compute<T> sums[kLanes<T>] = {};
  for (int64_t first = tile.images.begin; first < tile.images.end; first += kLanes<T>) {
    const int64_t count = HWY_MIN(kLanes<T>, tile.images.end - first);
    for (int64_t i = 0; i < count; ++i) {
      const T* plane = source + tile.operands.source.offset(first + i, 0);
      auto sum = load_n(d, plane + whole, size - whole);
      for (int64_t x = 0; x < whole; x += kLanes<T>) sum = hn::Add(sum, load(d, plane + x));
      sums[i] = hn::ReduceSum(d, sum);
    }
    store_n(hn::Div(hn::Load(d, sums), divisor), d, result + first, count);
  }
}

template <class From, class To>
PoolConfig config_for(PoolReducer reducer) {
  const bool forward = reducer == PoolReducer::average;
  // Of a large window's stages, the one that reads or writes the input's side does nearly all the work.
  constexpr bool kWidens = sizeof(From)<sizeof(To), kNarrows = sizeof(From)> sizeof(To);
  PoolConfig config = forward
                          ? with_window_loop<Average<From, To>>(full_config<Average<From, To>, !kNarrows>())
                          : full_config<AverageGrad<From, To>, !kWidens>();
  if constexpr (std::is_same_v<From, To> && kIsTuned) {
    if (forward) config.along_window = average_along_window<From>;
  }
  return config;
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
