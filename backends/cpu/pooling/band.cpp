#include "pooling/band.hpp"

#include <cstring>
#include <utility>

#include "platform/prefetch.hpp"

#define HWY_TARGET_INCLUDE "pooling/band.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Vector code turns entries into offsets and terms, so that the scalar loop that adds them has no branch. An
// entry outside the band adds zero to its first position.
template <class T, class Sum>
HWY_FLATTEN void add_entries(const Band& band, const Entries& entries) {
  constexpr int64_t kBatch = 256;
  constexpr int64_t kStep = kLanes<T>;
  const Tag<T> d;
  const hn::Rebind<uint32_t, Tag<T>> du;
  std::array<uint32_t, kBatch + 2 * kStep> offsets;
  std::array<Compute<T>, kBatch + 2 * kStep> terms;
  int64_t waiting = 0;
  // The scalar loop leaves the memory system idle, so it fetches the next band meanwhile.
  constexpr int64_t kRound = 16;
  const int64_t band_bytes = band.upcoming == nullptr ? 0 : band.positions.size() * band.channels * sizeof(T);
  const int64_t lines =
      std::min<int64_t>(8, ceil_div(band_bytes / kCacheLine * kRound, entries.count * band.channels));
  int64_t fetched = 0;
  const auto add_each = [&](int64_t count, const auto& add_one) {
    int64_t i = 0;
    for (; i + kRound <= count; i += kRound) {
      for (int64_t line = 0; line < lines && fetched < band_bytes; ++line, fetched += kCacheLine) {
        prefetch(band.upcoming, fetched);
      }
      HWY_UNROLL(16)
      for (int64_t j = 0; j < kRound; ++j) add_one(i + j);
    }
    for (; i < count; ++i) add_one(i);
  };
  auto* const sums = static_cast<Sum*>(band.data);
  const auto flush = [&] {
    add_each(std::exchange(waiting, 0), [&](int64_t i) { sums[offsets[i]] += terms[i]; });
  };

  // A single channel makes one long row, whose positions are offsets already.
  const bool flat = entries.position_pitch == 1 && entries.value_pitch == 1;
  if constexpr (std::is_same_v<T, Sum>) {
    if (flat) {
      const auto* positions = static_cast<const uint32_t*>(entries.positions);
      const auto* values = static_cast<const T*>(entries.values);
      const uint32_t first = band.positions.begin, size = band.positions.size();
      return add_each(entries.count, [&](int64_t i) {
        if (const uint32_t at = positions[i] - first; HWY_LIKELY(at < size)) sums[at] += values[i];
      });
    }
  }
  const int64_t rows = flat ? 1 : entries.count;
  const int64_t length = flat ? entries.count : band.channels;
  const auto first = hn::Set(du, band.positions.begin);
  const auto size = hn::Set(du, band.positions.size());
  const auto pitch = hn::Set(du, band.pitch);
  const auto lane_channels = flat ? hn::Zero(du) : hn::Iota(du, 0);
  const auto channel_step = hn::Set(du, flat ? 0 : kStep);
  for (int64_t row = 0; row < rows; ++row) {
    const uint32_t* positions =
        static_cast<const uint32_t*>(entries.positions) + row * entries.position_pitch;
    const T* values = static_cast<const T*>(entries.values) + row * entries.value_pitch;
    auto channels = lane_channels;
    const auto push = [&](auto absolute, auto value, int64_t count) HWY_ATTR {
      const auto position = hn::Sub(absolute, first);
      const auto inside = hn::Lt(position, size);
      hn::StoreU(hn::Add(hn::Mul(hn::IfThenElseZero(inside, position), pitch), channels), du,
                 &offsets[waiting]);
      if constexpr (sizeof(T) == 8) {
        const hn::RebindToUnsigned<Tag<T>> wide;
        hn::StoreU(hn::IfThenElseZero(hn::RebindMask(d, hn::PromoteMaskTo(wide, du, inside)), value), d,
                   &terms[waiting]);
      } else {
        hn::StoreU(hn::IfThenElseZero(hn::RebindMask(d, inside), value), d, &terms[waiting]);
      }
      channels = hn::Add(channels, channel_step);
      waiting += count;
    };
    int64_t i = 0;
    for (; i + kStep <= length; i += kStep) {
      push(hn::LoadU(du, positions + i), load(d, values + i), kStep);
      if (waiting >= kBatch) flush();
    }
    if (i < length) {
      push(hn::LoadN(du, positions + i, length - i), load_n(d, values + i, length - i), length - i);
    }
    if (waiting >= kBatch) flush();
  }
  flush();
}

template <class T, class Sum>
void round_sums(const Band& sums, const Band& band) {
  const bool flat = band.pitch == band.channels;
  const int64_t length = band.channels * (flat ? band.positions.size() : 1);
  for (int64_t row = 0; row < (flat ? 1 : band.positions.size()); ++row) {
    const Sum* from = static_cast<const Sum*>(sums.data) + row * sums.pitch;
    T* to = static_cast<T*>(band.data) + row * band.pitch;
    if constexpr (std::is_same_v<Sum, Compute<T>>) {
      int64_t i = 0;
      if constexpr (std::is_same_v<T, BFloat16>) {
        const Tag<T> d;
        const hn::Repartition<uint16_t, Tag<T>> d16;
        const auto rounded = [&](int64_t at) HWY_ATTR {
          return hn::BitCast(d16, round_result_to_bfloat16(d, hn::LoadU(d, from + at)));
        };
        for (; i + 2 * kLanes<T> <= length; i += 2 * kLanes<T>) {
          hn::StoreU(hn::ConcatOdd(d16, rounded(i + kLanes<T>), rounded(i)), d16,
                     reinterpret_cast<uint16_t*>(to + i));
        }
      }
      convert_row(from + i, to + i, length - i);
    } else {
      for (int64_t i = 0; i < length; ++i) store_one(static_cast<Compute<T>>(from[i]), to + i);
    }
  }
}

template <class T, class Sum>
BandAdder::Loops loops_of() {
  if constexpr (std::is_same_v<T, Sum>) return {add_entries<T, Sum>, nullptr, sizeof(Sum)};
  return {add_entries<T, Sum>, round_sums<T, Sum>, sizeof(Sum)};
}

template <class Position>
Extremes find_extremes(const void* data, int64_t count) {
  const auto* positions = static_cast<const Position*>(data);
  const auto scan = [&](auto d) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> du;
    const int64_t step = hn::MaxLanes(d);
    auto lowest = hn::LoadU(d, positions + count - step);
    auto highest = lowest;
    auto lowest_real = hn::BitCast(du, lowest);
    for (int64_t i = 0; i < count - step; i += step) {
      const auto next = hn::LoadU(d, positions + i);
      lowest = hn::Min(lowest, next);
      highest = hn::Max(highest, next);
      lowest_real = hn::Min(lowest_real, hn::BitCast(du, next));
    }
    const auto real = static_cast<Position>(hn::ReduceMin(du, lowest_real));
    return Extremes{hn::ReduceMin(d, lowest), real < 0 ? INT64_MAX : real, hn::ReduceMax(d, highest)};
  };
  const hn::ScalableTag<Position> d;
  return count >= static_cast<int64_t>(hn::MaxLanes(d)) ? scan(d) : scan(hn::CappedTag<Position, 1>());
}

}  // namespace

BandAdder::Loops adding_loops(DType dtype, int64_t most_terms) {
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    // A running sum of more terms could miss the stated accuracy, and is kept in a wider type.
    constexpr int64_t kMostTerms = sizeof(T) == 8 ? 768 : 128;
    using Wider = std::conditional_t<sizeof(T) == 8, long double, double>;
    return most_terms > kMostTerms ? loops_of<T, Wider>() : loops_of<T, Compute<T>>();
  });
}

FindExtremes extremes_finder(size_t position_size) {
  return position_size == sizeof(int32_t) ? find_extremes<int32_t> : find_extremes<int64_t>;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

BandAdder::BandAdder(DType dtype, int64_t most_terms)
    : loops_(KERNELS_DISPATCH(adding_loops)(dtype, most_terms)) {}

Band BandAdder::open(const Band& band, void* scratch, int64_t carried) const {
  Band sums = loops_.round == nullptr ? band : Band{scratch, band.positions, band.channels, band.channels};
  if (band.pitch == band.channels) {
    const int64_t bytes = loops_.round == nullptr ? band.positions.size() * band.pitch * loops_.sum_size : 0;
    sums.upcoming = static_cast<const std::byte*>(band.data) + bytes;
  }
  zero_band({static_cast<std::byte*>(sums.data) + carried * sums.pitch * loops_.sum_size,
             {carried, sums.positions.size()},
             sums.channels,
             sums.pitch},
            loops_.sum_size);
  return sums;
}

void BandAdder::close(const Band& sums, const Band& band, int64_t finished) const {
  if (loops_.round == nullptr) return;
  loops_.round(sums, {band.data, {0, finished}, band.channels, band.pitch});
  const int64_t position_bytes = sums.pitch * loops_.sum_size;
  std::memmove(sums.data, static_cast<std::byte*>(sums.data) + finished * position_bytes,
               (sums.positions.size() - finished) * position_bytes);
}

void zero_band(const Band& band, int64_t element_size) {
  const bool flat = band.pitch == band.channels;
  const int64_t bytes = band.channels * element_size * (flat ? band.positions.size() : 1);
  for (int64_t row = 0; row < (flat ? 1 : band.positions.size()); ++row) {
    std::memset(static_cast<std::byte*>(band.data) + row * band.pitch * element_size, 0, bytes);
  }
}

FindExtremes extremes_finder(size_t position_size) {
  return KERNELS_DISPATCH(extremes_finder)(position_size);
}

}  // namespace kernels::cpu
#endif
