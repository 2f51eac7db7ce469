// Maxima, their positions, and their gradient where windows do not overlap.
#include <cmath>

#define HWY_TARGET_INCLUDE "pooling/maxima.cpp"
#include <hwy/foreach_target.h>

#include "pooling/row_place.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class Place>
struct Winners {
  typename Place::Values values;
  typename Place::Positions distances;
};

// A first scan ignores NaN, but sums the taps. Only if that sum is NaN does a second one look for it.
template <class Place>
HWY_INLINE Winners<Place> find_winners(const Place& place) {
  constexpr int kVectors = Place::kVectors;
  const typename Place::Lanes d;
  const typename Place::Index di;
  auto best = array_of<kVectors>([&](int) HWY_ATTR { return hn::Set(d, -INFINITY); });
  auto distances = array_of<kVectors>([&](int) HWY_ATTR { return place.first_distance(); });
  const auto take_where = [&](const Tap& tap, const auto& wins) HWY_ATTR {
    distances = array_of<kVectors>([&](int i) HWY_ATTR {
      return hn::IfThenElse(hn::RebindMask(di, wins(i)), place.distance(tap), distances[i]);
    });
  };
  auto totals = array_of<Place::kChains>([&](int) HWY_ATTR { return hn::Zero(d); });
  place.walk([&](const Tap& tap) HWY_ATTR {
    const auto taps = place.read(place.tile.data.source, tap, -INFINITY);
    take_where(tap, [&](int i) HWY_ATTR { return hn::Gt(taps[i], best[i]); });
    best = array_of<kVectors>([&](int i) HWY_ATTR { return later_if_greater(best[i], taps[i]); });
    auto sum = taps[0];
    HWY_UNROLL(8)
    for (int i = 1; i < kVectors; ++i) sum = hn::Add(sum, taps[i]);
    auto& total = totals[Place::kChains == 1 ? 0 : tap.x];
    total = hn::Add(total, sum);
  });
  HWY_UNROLL(2)
  for (int i = 1; i < Place::kChains; ++i) totals[0] = hn::Add(totals[0], totals[i]);
  if (HWY_UNLIKELY(!hn::AllFalse(d, hn::IsNaN(totals[0])))) {
    place.walk([&](const Tap& tap) HWY_ATTR {
      const auto taps = place.read(place.tile.data.source, tap, -INFINITY);
      const auto first_nan = [&](int i)
                                 HWY_ATTR { return hn::AndNot(hn::IsNaN(best[i]), hn::IsNaN(taps[i])); };
      take_where(tap, first_nan);
      best =
          array_of<kVectors>([&](int i) HWY_ATTR { return hn::IfThenElse(first_nan(i), taps[i], best[i]); });
    });
  }
  return {best, distances};
}

struct Max : Rule {
  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    place.template store_values<Rounding::none>(find_winners(place).values, place.tile.data.values);
  }
};

struct ArgMax : Rule {
  static constexpr int kMostVectors = 4;

  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    const Operands& data = place.tile.data;
    const Winners<Place> winners = find_winners(place);
    const auto positions = array_of<Place::kVectors>(
        [&](int i) HWY_ATTR { return hn::Add(winners.distances[i], place.origin(i)); });
    if (data.values != nullptr) place.template store_values<Rounding::none>(winners.values, data.values);
    if (data.mask != nullptr) place.store_positions(positions, data.mask);
  }
};

// Gives each window's gradient to its tap at `distances`, and zero to the others. Returns where a tap took
// it.
template <class Place>
HWY_INLINE auto spread_gradient(const Place& place, const typename Place::Positions& distances) {
  constexpr int kVectors = Place::kVectors;
  const typename Place::Lanes d;
  const auto given = place.load_values(place.tile.data.given);
  // A sum that starts from zero has no negative zero.
  const auto gradients = array_of<kVectors>([&](int i) HWY_ATTR { return hn::Add(given[i], hn::Zero(d)); });
  auto taken = array_of<kVectors>([&](int) HWY_ATTR { return hn::MaskFalse(d); });
  place.template spread<Rounding::none>(place.tile.data.spread, [&](const Tap& tap) HWY_ATTR {
    const auto wins = array_of<kVectors>(
        [&](int i) HWY_ATTR { return hn::RebindMask(d, hn::Eq(distances[i], place.distance(tap))); });
    taken = array_of<kVectors>([&](int i) HWY_ATTR { return hn::Or(taken[i], wins[i]); });
    return array_of<kVectors>([&](int i) HWY_ATTR { return hn::IfThenElseZero(wins[i], gradients[i]); });
  });
  HWY_UNROLL(4)
  for (int i = 1; i < kVectors; ++i) taken[0] = hn::And(taken[0], taken[i]);
  return taken[0];
}

struct MaxSpread : Rule {
  static constexpr int kMostVectors = 4;

  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    spread_gradient(place, find_winners(place).distances);
  }
};

struct MaskSpread : Rule {
  static constexpr int kMostVectors = 4;

  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    const auto mask = place.load_positions(place.tile.data.given_mask);
    const auto distances =
        array_of<Place::kVectors>([&](int i) HWY_ATTR { return hn::Sub(mask[i], place.origin(i)); });
    if (!hn::AllTrue(typename Place::Lanes(), spread_gradient(place, distances))) {
      place.tile.data.strayed->store(true, std::memory_order_relaxed);
    }
  }
};

// The greatest tap, or NaN if there is one. Lines are a vector long or more.
template <class T>
Compute<T> greatest(const T* source, std::span<const Line> lines, int64_t width) {
  const Tag<T> d;
  auto best = array_of<4>([&](int) HWY_ATTR { return hn::Set(d, -INFINITY); });
  auto nan = hn::MaskFalse(d);
  for (const Line& line : lines) {
    for (int64_t x = 0; x < width; x += 4 * kLanes<T>) {
      const auto taps = array_of<4>([&](int i) HWY_ATTR {
        return load(d, source + line.offset + std::min(x + i * kLanes<T>, width - kLanes<T>));
      });
      best = array_of<4>([&](int i) HWY_ATTR { return hn::Max(best[i], taps[i]); });
      nan = hn::Or(nan, hn::Or(hn::IsEitherNaN(taps[0], taps[1]), hn::IsEitherNaN(taps[2], taps[3])));
    }
  }
  if (!hn::AllFalse(d, nan)) return NAN;
  return hn::ReduceMax(d, hn::Max(hn::Max(best[0], best[1]), hn::Max(best[2], best[3])));
}

template <class T>
void maximum_along_window(const Tile& tile, const Row& row, const Group& group, int slot) {
  const Tag<T> d;
  const int64_t width = group.taps;
  if (width < kLanes<T> || row.lines.empty()) {
    return ArgMax::reduce(ChannelPlace<T, SingleTag<T>, 1, false>{tile, row, group, slot, 0});
  }
  const T* source = static_cast<const T*>(tile.data.source) + row.source + group.source[slot];
  Compute<T> best = greatest(source, row.lines, width);
  // The first such tap gives the position, and the sign of a zero.
  const auto find_first = [&]() HWY_ATTR -> int64_t {
    for (const Line& line : row.lines) {
      for (int64_t next = 0; next < width; next += kLanes<T>) {
        const int64_t x = std::min(next, width - kLanes<T>);
        const auto taps = load(d, source + line.offset + x);
        const intptr_t lane = hn::FindFirstTrue(d, hn::Or(hn::IsNaN(taps), hn::Eq(taps, hn::Set(d, best))));
        if (lane < 0) continue;
        best = load_one(source + line.offset + x + lane);
        return line.distance + x + lane;
      }
    }
    return 0;
  };
  const int64_t distance = tile.data.mask != nullptr || best == 0 ? find_first() : 0;
  const Operands to = tile.data.moved(0, row.target + group.target[slot], sizeof(T));
  if (to.values != nullptr) store_one(best, static_cast<T*>(to.values));
  if (to.mask != nullptr) {
    *static_cast<int32_t*>(to.mask) = tile.position + row.position + group.column[slot] + distance;
  }
}

template <class SomeRule, class T>
Reducer forward_reducer(const ReducerKey& key) {
  if (key.lanes == Lanes::channels) return across_channels<SomeRule, T, Tag<T>, false>();
  if (key.lanes == Lanes::row) return along_rows<SomeRule, T>(key);
  return key.lanes == Lanes::window ? along_windows<T, maximum_along_window<T>, 1>()
                                    : across_channels<ArgMax, T, SingleTag<T>, false>();
}

}  // namespace

Reducer maximum_reducer(const ReducerKey& key) {
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    if (key.reduction == Reduction::max_spread) return spreading_reducer<MaxSpread, T>(key);
    if (key.reduction == Reduction::mask_spread) return spreading_reducer<MaskSpread, T>(key);
    return key.reduction == Reduction::max ? forward_reducer<Max, T>(key) : forward_reducer<ArgMax, T>(key);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::maximum_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(maximum_reducer)(key);
}
#endif
