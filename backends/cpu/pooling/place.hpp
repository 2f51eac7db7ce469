// A rule says how a window is reduced. A place is some vectors of targets that it does so for, and says where
// their taps are. This file has what the two places, ChannelPlace and RowPlace, share.
#if defined(KERNELS_CPU_POOLING_PLACE) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOLING_PLACE
#undef KERNELS_CPU_POOLING_PLACE
#else
#define KERNELS_CPU_POOLING_PLACE
#endif

#include "pooling/lanes.hpp"
#include "pooling/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

struct Tap {
  const Line& line;
  int64_t x;
};

// Some lines of a window, and some taps of each.
struct Taps {
  std::span<const Line> lines;
  int64_t begin;
  int64_t end;

  int64_t size() const { return std::ssize(lines) * (end - begin); }

  template <class Visit>
  HWY_INLINE void walk(const Visit& visit) const {
    for (const Line& line : lines) {
      for (int64_t x = begin; x < end; ++x) visit(Tap{line, x});
    }
  }
};

// A running sum of this many terms keeps the stated accuracy.
inline constexpr int64_t kShortSum = 128;

// Adds up sum_of(taps), an array of vectors, over parts of at most `most` taps.
template <class Sum>
HWY_NOINLINE auto sum_by_halves(const Taps& taps, int64_t most, const Sum& sum_of) -> decltype(sum_of(taps)) {
  if (taps.size() <= most) return sum_of(taps);
  Taps first = taps;
  Taps second = taps;
  if (const size_t half = taps.lines.size() / 2; half > 0) {
    first.lines = taps.lines.first(half);
    second.lines = taps.lines.subspan(half);
  } else {
    first.end = second.begin = (taps.begin + taps.end) / 2;
  }
  auto sums = sum_by_halves(first, most, sum_of);
  const auto more = sum_by_halves(second, most, sum_of);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Add(sums[i], more[i]);
  return sums;
}

template <class Index>
HWY_INLINE hn::Vec<Index> load_mask(Index di, const uint32_t* from) {
  if constexpr (sizeof(hn::TFromD<Index>) == sizeof(uint32_t)) {
    return hn::LoadU(di, from);
  } else {
    return hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint32_t, Index>(), from));
  }
}

template <class Index>
HWY_INLINE void store_mask(hn::Vec<Index> positions, Index di, uint32_t* to) {
  if constexpr (sizeof(hn::TFromD<Index>) == sizeof(uint32_t)) {
    hn::StoreU(positions, di, to);
  } else {
    const hn::Rebind<uint32_t, Index> d32;
    hn::StoreU(hn::TruncateTo(d32, positions), d32, to);
  }
}

// What a rule does not say otherwise.
struct Rule {
  static constexpr int kMostVectors = 8;      // that it has registers for
  static constexpr bool kCopiesRows = false;  // whether rows with the same windows are common, and equal
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
