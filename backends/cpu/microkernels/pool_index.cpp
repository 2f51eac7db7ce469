#include "microkernels/pool_index.hpp"

#include <array>
#include <bit>

#include "microkernels/pool_config.hpp"
#include "platform/prefetch.hpp"

#define HWY_TARGET_INCLUDE "microkernels/pool_index.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// A plain float64 sum of so many terms is still accurate to 1e-13.
constexpr int64_t kMostFloat64Terms = 768;

using Offsets = hn::ScalableTag<int32_t>;
constexpr int64_t kOffsetLanes = hn::MaxLanes(Offsets());

// Up to a vector of positions, counted from `begin`. Those too far from it saturate.
template <class Position>
HWY_INLINE hn::Vec<Offsets> load_relative(const Position* positions, int64_t count, int64_t begin) {
  const hn::ScalableTag<Position> d;
  const auto relative = [&](int64_t first) HWY_ATTR {
    return hn::Sub(load_n(d, positions + first, HWY_MAX(count - first, 0)), hn::Set(d, static_cast<Position>(begin)));
  };
  if constexpr (sizeof(Position) == sizeof(int32_t)) {
    return relative(0);
  } else {
    return hn::OrderedDemote2To(Offsets(), relative(0), relative(kOffsetLanes / 2));
  }
}

// Offsets are computed by vectors, and followed one by one. Values that only move are unsigned integers.
template <class T, class Sum, class Position>
HWY_FLATTEN void scatter(const Band& shared, const Entries& entries) {
  Band band = shared;
  if (band.positions.begin > hwy::LimitsMax<Position>()) return;
  const Offsets d;
  const hn::RebindToUnsigned<Offsets> du;
  const bool planar = entries.pitch == 1;
  const int64_t length = planar ? entries.pixels : band.channels;
  const auto size = hn::Set(du, static_cast<uint32_t>(band.positions.size()));
  const auto pitch = hn::Set(d, static_cast<int32_t>(band.pitch));
  const auto lane_channels = planar ? hn::Zero(d) : hn::Iota(d, 0);
  for (int64_t run = 0; run < (planar ? 1 : entries.pixels); ++run) {
    const auto* positions = static_cast<const Position*>(entries.positions) + run * entries.pitch;
    const auto* values = static_cast<const T*>(entries.values) + run * entries.pitch;
    for (int64_t first = 0; first < length; first += kOffsetLanes) {
      const int64_t count = std::min(length - first, kOffsetLanes);
      const auto at = load_relative(positions + first, count, band.positions.begin);
      const auto inside = hn::And(hn::Lt(hn::BitCast(du, at), size), hn::FirstN(du, count));
      alignas(kCacheLine) std::array<int32_t, kOffsetLanes> offsets;
      hn::Store(hn::MulAdd(at, pitch, lane_channels), d, offsets.data());
      alignas(kCacheLine) std::array<float, kOffsetLanes> widened;
      constexpr bool kWidens = !std::is_integral_v<T> && sizeof(T) == 2;
      if constexpr (kWidens) hn::Store(load_n(Tag<T>(), values + first, count), Tag<T>(), widened.data());
      // The lanes are read back from memory, which is faster than extracting them.
      asm("" : "+m"(offsets), "+m"(widened));
      Sum* sums = static_cast<Sum*>(band.data) + (planar ? 0 : first);
      const auto place = [&](int64_t lane) {
        if constexpr (std::is_integral_v<T>) {
          sums[offsets[lane]] = values[first + lane];
        } else if constexpr (kWidens) {
          sums[offsets[lane]] += widened[lane];
        } else {
          sums[offsets[lane]] += values[first + lane];
        }
      };
      if (hn::AllTrue(du, inside)) {
        HWY_UNROLL(16)
        for (int64_t lane = 0; lane < kOffsetLanes; ++lane) place(lane);
      } else {
        std::array<uint8_t, 8> bits{};
        hn::StoreMaskBits(du, inside, bits.data());
        for (unsigned lanes = bits[0] | bits[1] << 8U; lanes != 0; lanes &= lanes - 1) place(std::countr_zero(lanes));
      }
    }
  }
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

template <class T, class Sum>
ScatterConfig config_for(DType positions) {
  ScatterConfig config{sizeof(Sum),
                       positions == DType::int32 ? scatter<T, Sum, int32_t> : scatter<T, Sum, int64_t>, nullptr};
  if constexpr (!std::is_same_v<T, Sum>) config.finish = finish<T, Sum>;
  return config;
}

template <class T, class Position>
void gather(const void* source, const void* positions, void* out, int64_t pixels, int64_t channels,
            int64_t missing) {
  const auto move = [&](int64_t entry, int64_t channel) {
    const int64_t at = static_cast<const Position*>(positions)[entry];
    static_cast<T*>(out)[entry] =
        at < 0 ? static_cast<T>(missing) : static_cast<const T*>(source)[at * channels + channel];
  };
  if (channels == 1) {
    HWY_UNROLL(4)
    for (int64_t pixel = 0; pixel < pixels; ++pixel) move(pixel, 0);
    return;
  }
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    HWY_UNROLL(4)
    for (int64_t channel = 0; channel < channels; ++channel) move(pixel * channels + channel, channel);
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
  return size_of(dtype) == 2 ? visit(uint16_t()) : size_of(dtype) == 4 ? visit(uint32_t()) : visit(uint64_t());
}

}  // namespace

ScatterConfig adding_config(DType dtype, DType positions, int64_t terms) {
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    constexpr bool kFloat64 = std::is_same_v<T, double>;
    if (terms <= (kFloat64 ? kMostFloat64Terms : kMostPlainTerms)) return config_for<T, Compute<T>>(positions);
    return config_for<T, std::conditional_t<kFloat64, long double, double>>(positions);
  });
}

ScatterConfig assigning_config(DType dtype, DType positions) {
  return with_unsigned_type(dtype, [&]<class T>(T) { return config_for<T, T>(positions); });
}

GatherFunction gather_function(DType dtype, DType positions) {
  return with_unsigned_type(dtype, [&]<class T>(T) {
    return positions == DType::int32 ? gather<T, int32_t> : gather<T, int64_t>;
  });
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
