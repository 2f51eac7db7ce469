#include "microkernels/pool_index.hpp"

#include <array>

#include "microkernels/pool_config.hpp"

#define HWY_TARGET_INCLUDE "microkernels/pool_index.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// A plain float64 sum of so many terms is still accurate to 1e-13.
constexpr int64_t kMostFloat64Terms = 768;

template <class Visit>
HWY_INLINE void for_each_entry(int64_t pixels, int64_t channels, int64_t pitch, const Visit& visit) {
  if (pitch == 1) {
    HWY_UNROLL(4)
    for (int64_t pixel = 0; pixel < pixels; ++pixel) visit(pixel, 0);
    return;
  }
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    HWY_UNROLL(4)
    for (int64_t channel = 0; channel < channels; ++channel) visit(pixel * pitch + channel, channel);
  }
}

// Values that only move are unsigned integers.
template <class T, class Sum, class Position>
HWY_FLATTEN void scatter(const Band& shared, const Entries& entries) {
  Band band = shared;
  const auto* positions = static_cast<const Position*>(entries.positions);
  const auto* values = static_cast<const T*>(entries.values);
  const auto size = static_cast<uint64_t>(band.positions.size());
  const auto place = [&](Sum& slot, int64_t entry) HWY_ATTR {
    if constexpr (std::is_integral_v<T>) {
      slot = values[entry];
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      slot += hwy::F32FromBF16(values[entry]);
    } else if constexpr (sizeof(T) == 2) {
      slot += load_one(values + entry);
    } else {
      slot += values[entry];
    }
  };
  const int64_t pitch = band.pitch;
  if (!entries.straddles) {
    const auto visit = [&](int64_t entry, int64_t channel) HWY_ATTR {
      const uint64_t at = positions[entry] - band.positions.begin;
      if (HWY_LIKELY(at < size)) place(static_cast<Sum*>(band.data)[at * pitch + channel], entry);
    };
    return for_each_entry(entries.pixels, band.channels, entries.pitch, visit);
  }
  // A branch would be mispredicted, so entries outside the band go to spare slots, which are too many for one to wait for another.
  std::array<Sum, 256> spare{};
  for_each_entry(entries.pixels, band.channels, entries.pitch, [&](int64_t entry, int64_t channel) HWY_ATTR {
    const uint64_t at = positions[entry] - band.positions.begin;
    const uintptr_t inside = reinterpret_cast<uintptr_t>(band.data) + (at * pitch + channel) * sizeof(Sum);
    const auto outside = reinterpret_cast<uintptr_t>(&spare[entry % spare.size()]);
    place(*reinterpret_cast<Sum*>(outside ^ ((inside ^ outside) & -uintptr_t{at < size})), entry);
  });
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
  for_each_entry(pixels, channels, channels, [&](int64_t entry, int64_t channel) {
    const int64_t at = static_cast<const Position*>(positions)[entry];
    static_cast<T*>(out)[entry] =
        at < 0 ? static_cast<T>(missing) : static_cast<const T*>(source)[at * channels + channel];
  });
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
