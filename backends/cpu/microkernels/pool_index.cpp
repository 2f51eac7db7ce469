#include "microkernels/pool_index.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "microkernels/pool_config.hpp"
#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"

#define HWY_TARGET_INCLUDE "microkernels/pool_index.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// A plain float64 sum of this many terms is still accurate to 1e-13.
constexpr int64_t kMostFloat64Terms = 768;

// Adds a value to a sum, or assigns it if it is an unsigned integer, as values are that only move. With
// kSparse, sums are expected to be zero, and moving a value then takes less time than adding it.
template <bool kSparse, class Sum, class T>
HWY_INLINE void place(Sum& sum, const T& value) {
  if constexpr (std::is_integral_v<T>) {
    sum = value;
  } else if constexpr (kSparse) {
    using Bits = hwy::MakeUnsigned<Sum>;
    const auto bits = hwy::BitCastScalar<Bits>(value);
    // A negative zero is added, which makes it positive.
    if (HWY_LIKELY(hwy::BitCastScalar<Bits>(sum) == 0 && bits != hwy::SignMask<Sum>())) {
      std::memcpy(&sum, &bits, sizeof(Sum));
    } else {
      asm("" : "+m"(sum));
      store_one(load_one(&sum) + load_one(&value), &sum);
    }
  } else {
    sum += value;
  }
}

// A vector of positions is compared with the band at once, and those inside are followed one by one.
template <class T, class Sum, class Position, bool kSparse, bool kPlanar>
HWY_INLINE void scatter_runs(Band band, Entries entries) {
  const hn::ScalableTag<Position> d;
  constexpr int64_t kAll = hn::MaxLanes(d);
  if (band.positions.begin > hwy::LimitsMax<Position>()) return;
  const auto least = hn::Set(d, static_cast<Position>(band.positions.begin));
  const auto greatest = hn::Set(
      d, static_cast<Position>(std::min<int64_t>(band.positions.end - 1, hwy::LimitsMax<Position>())));
  const int64_t length = kPlanar ? entries.pixels : band.channels;
  const int64_t pitch = kPlanar ? sizeof(Sum) : band.pitch * sizeof(Sum);
  const uintptr_t first_origin = reinterpret_cast<uintptr_t>(band.data) - band.positions.begin * pitch;
  for (int64_t run = 0; run < (kPlanar ? entries.planes : entries.pixels); ++run) {
    const uintptr_t origin = first_origin + (kPlanar ? run * band.positions.size() * pitch : 0);
    const int64_t start = run * (kPlanar ? length : entries.pitch);
    const int64_t values_start = kPlanar ? start : run * entries.values_pitch;
    for (int64_t first = 0; first < length; first += kAll) {
      const auto* positions = static_cast<const Position*>(entries.positions) + start + first;
      const auto* values = static_cast<const T*>(entries.values) + values_start + first;
      prefetch(positions, tuning::kPoolAhead);
      prefetch(values, tuning::kPoolAhead);
      constexpr bool kWidens = sizeof(T) == 2 && !std::is_same_v<T, Sum>;
      std::array<float, kAll> widened;
      if constexpr (kWidens) {
        const hn::Rebind<float, decltype(d)> df;
        hn::StoreU(load_n(df, values, length - first), df, widened.data());
        asm("" : "+m"(widened));  // loads are cheaper than extracting the lanes
      }
      const auto follow = [&](int64_t lane) HWY_ATTR {
        auto* pixel = reinterpret_cast<Sum*>(origin + positions[lane] * pitch);
        Sum& sum = pixel[kPlanar ? 0 : first + lane];
        if constexpr (kWidens) {
          place<kSparse>(sum, widened[lane]);
        } else {
          place<kSparse>(sum, values[lane]);
        }
      };
      const auto at = load_n(d, positions, length - first);
      const auto inside = hn::AndNot(hn::Or(hn::Lt(at, least), hn::Gt(at, greatest)),
                                     hn::FirstN(d, std::min(length - first, kAll)));
      if (hn::AllTrue(d, inside)) {
        HWY_UNROLL(16)
        for (int64_t lane = 0; lane < kAll; ++lane) follow(lane);
      } else {
        std::array<uint8_t, 8> bits{};
        hn::StoreMaskBits(d, inside, bits.data());
        for (unsigned lanes = bits[0] | bits[1] << 8U; lanes != 0; lanes &= lanes - 1) {
          follow(std::countr_zero(lanes));
        }
      }
    }
  }
}

template <class T, class Sum, class Position, bool kSparse>
HWY_FLATTEN void scatter(const Band& band, const Entries& entries) {
  if (entries.pitch == 1) return scatter_runs<T, Sum, Position, kSparse, true>(band, entries);
  scatter_runs<T, Sum, Position, kSparse, false>(band, entries);
}

template <class T, class Sum>
void finish(const void* sums, void* to, int64_t count) {
  const auto* from = static_cast<const Sum*>(sums);
  if constexpr (std::is_same_v<Sum, Compute<T>>) {
    convert_row(from, static_cast<T*>(to), count);
  } else {
    for (int64_t i = 0; i < count; ++i) store_one(static_cast<Compute<T>>(from[i]), static_cast<T*>(to) + i);
  }
}

template <class T, class Sum, bool kSparse = false>
ScatterConfig config_for(DType positions) {
  ScatterConfig config{
      sizeof(Sum),
      positions == DType::int32 ? scatter<T, Sum, int32_t, kSparse> : scatter<T, Sum, int64_t, kSparse>,
      nullptr};
  if constexpr (!std::is_same_v<T, Sum>) config.finish = finish<T, Sum>;
  return config;
}

template <class T, class Position>
void gather(const Gathering& given) {
  const Gathering own = given;  // a copy, which no store can change
  const auto move = [&](int64_t entry, int64_t to, int64_t pitch, int64_t channel) {
    const int64_t at = static_cast<const Position*>(own.positions)[entry];
    static_cast<T*>(own.out)[to] =
        at < 0 ? static_cast<T>(own.missing) : static_cast<const T*>(own.source)[at * pitch + channel];
  };
  if (own.channels == 1) {
    HWY_UNROLL(4)
    for (int64_t pixel = 0; pixel < own.pixels; ++pixel) move(pixel, pixel, 1, 0);
    return;
  }
  for (int64_t pixel = 0; pixel < own.pixels; ++pixel) {
    HWY_UNROLL(4)
    for (int64_t channel = 0; channel < own.channels; ++channel)
      move(pixel * own.channels + channel, pixel * own.out_pitch + channel, own.source_pitch, channel);
  }
}

// As unsigned numbers, -1 is never the least position, and its successor never the greatest successor.
template <class Position>
Extremes extremes_of(const void* positions, int64_t count) {
  using Unsigned = hwy::MakeUnsigned<Position>;
  const hn::ScalableTag<Unsigned> d;
  constexpr int64_t kAll = hn::MaxLanes(d);
  const auto* from = static_cast<const Unsigned*>(positions);
  const auto none = hn::Set(d, hwy::LimitsMax<Unsigned>());
  auto begin = none;
  auto end = hn::Zero(d);
  const auto take = [&](auto some) HWY_ATTR {
    begin = hn::Min(begin, some);
    end = hn::Max(end, hn::Sub(some, none));
  };
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + kAll <= count; i += kAll) take(hn::LoadU(d, from + i));
  if (i < count) take(hn::LoadNOr(none, d, from + i, count - i));
  return {static_cast<Position>(hn::ReduceMin(d, begin)), static_cast<Position>(hn::ReduceMax(d, end) - 1)};
}

template <class Visit>
auto with_unsigned_type(DType dtype, const Visit& visit) {
  return size_of(dtype) == 2   ? visit(uint16_t())
         : size_of(dtype) == 4 ? visit(uint32_t())
                               : visit(uint64_t());
}

}  // namespace

ScatterConfig adding_config(DType dtype, DType positions, int64_t terms) {
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    constexpr bool kFloat64 = std::is_same_v<T, double>;
    if (terms == 1) return config_for<T, T, true>(positions);
    if (terms <= (kFloat64 ? kMostFloat64Terms : kMostPlainTerms))
      return config_for<T, Compute<T>>(positions);
    return config_for<T, std::conditional_t<kFloat64, long double, double>>(positions);
  });
}

ScatterConfig assigning_config(DType dtype, DType positions) {
  return with_unsigned_type(dtype, [&]<class T>(T) { return config_for<T, T>(positions); });
}

GatherFunction gather_function(DType dtype, DType positions) {
  return with_unsigned_type(
      dtype, [&]<class T>(T) { return positions == DType::int32 ? gather<T, int32_t> : gather<T, int64_t>; });
}

ExtremesFunction extremes_function(DType positions) {
  return positions == DType::int32 ? extremes_of<int32_t> : extremes_of<int64_t>;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

ScatterConfig adding_config(DType dtype, DType positions, int64_t terms) {
  return KERNELS_DISPATCH(adding_config)(dtype, positions, terms);
}
ScatterConfig assigning_config(DType dtype, DType positions) {
  return KERNELS_DISPATCH(assigning_config)(dtype, positions);
}
GatherFunction gather_function(DType dtype, DType positions) {
  return KERNELS_DISPATCH(gather_function)(dtype, positions);
}
ExtremesFunction extremes_function(DType positions) { return KERNELS_DISPATCH(extremes_function)(positions); }

}  // namespace kernels::cpu
#endif
