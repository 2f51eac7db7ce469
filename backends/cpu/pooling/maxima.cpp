// Maxima and their positions. A first scan ignores NaN, and only a group that has one is scanned again.
#include <cmath>

#define HWY_TARGET_INCLUDE "pooling/maxima.cpp"
#include <hwy/foreach_target.h>

#include "pooling/walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T, class D, bool kMask>
struct Maximum {
  using Index = hn::RebindToUnsigned<D>;
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Index di;
    const Tile& tile = place.tile;
    const auto distance = [&](int64_t z, int64_t y, int64_t x) HWY_ATTR {
      return hn::Set(di, z * tile.step[0] * tile.position_pitch[0] +
                             y * tile.step[1] * tile.position_pitch[1] + x * tile.step[2]);
    };
    Slots<D> best = all_slots(hn::Set(d, -INFINITY));
    Slots<Index> winner = all_slots(hn::Zero(di));
    auto total = hn::Zero(d);
    place.taps.walk([&](int64_t offset, int64_t z, int64_t y, int64_t x) HWY_ATTR {
      Slots<D> taps;
      each_slot([&](int slot) HWY_ATTR {
        taps[slot] = load(d, place.at<T>(tile.data.source, slot) + offset);
        if constexpr (kMask) {
          winner[slot] = hn::IfThenElse(hn::RebindMask(di, hn::Gt(taps[slot], best[slot])), distance(z, y, x),
                                        winner[slot]);
        }
        best[slot] = later_if_greater(best[slot], taps[slot]);
      });
      total = hn::Add(total, hn::Add(hn::Add(taps[0], taps[1]), hn::Add(taps[2], taps[3])));
    });
    if (HWY_UNLIKELY(!hn::AllFalse(d, hn::IsNaN(total)))) {
      place.taps.walk([&](int64_t offset, int64_t z, int64_t y, int64_t x) HWY_ATTR {
        each_slot([&](int slot) HWY_ATTR {
          const auto tap = load(d, place.at<T>(tile.data.source, slot) + offset);
          const auto first_nan = hn::AndNot(hn::IsNaN(best[slot]), hn::IsNaN(tap));
          winner[slot] = hn::IfThenElse(hn::RebindMask(di, first_nan), distance(z, y, x), winner[slot]);
          best[slot] = hn::IfThenElse(first_nan, tap, best[slot]);
        });
      });
    }
    if (tile.data.values != nullptr) {
      each_slot([&](int slot)
                    HWY_ATTR { store_exact(best[slot], d, place.target_in<T>(tile.data.values, slot)); });
    }
    if (kMask && tile.data.mask != nullptr) {
      const bool empty = place.taps.size() == 0;
      each_slot([&](int slot) HWY_ATTR {
        store_positions(hn::Add(winner[slot], hn::Set(di, empty ? -1 : place.position(slot))), di,
                        place.target_in<uint32_t>(tile.data.mask, slot));
      });
    }
  }
};

template <class T>
struct WideMaximum {
  static constexpr int64_t kChannels = 1;

  // The greatest number, or NaN if the window holds one.
  static HWY_INLINE Compute<T> greatest(const T* source, Taps rows, int64_t width) {
    const Tag<T> d;
    Slots<Tag<T>> best = all_slots(hn::Set(d, -INFINITY));
    auto nan = hn::MaskFalse(d);
    rows.walk([&](int64_t offset, int64_t, int64_t, int64_t) HWY_ATTR {
      for (int64_t x = 0; x < width; x += kSlots * kLanes<T>) {
        each_slot([&](int i) HWY_ATTR {
          const auto taps = load(d, source + offset + std::min(x + i * kLanes<T>, width - kLanes<T>));
          best[i] = hn::Max(best[i], taps);
          nan = hn::Or(nan, hn::IsNaN(taps));
        });
      }
    });
    if (!hn::AllFalse(d, nan)) return NAN;
    return hn::ReduceMax(d, hn::Max(hn::Max(best[0], best[1]), hn::Max(best[2], best[3])));
  }

  static HWY_INLINE void reduce(const Place& place) {
    const Tag<T> d;
    const Tile& tile = place.tile;
    Taps rows = place.taps;
    const int64_t width = std::exchange(rows.count[2], 1);
    if (width < kLanes<T> || rows.size() == 0) return Maximum<T, SingleTag<T>, true>::reduce(place);
    for (int slot = 0; slot < place.group.used; ++slot) {
      const T* source = place.at<T>(tile.data.source, slot);
      Compute<T> best = greatest(source, rows, width);
      // The first such tap gives the position, and the sign of a zero.
      bool searching = tile.data.mask != nullptr || best == 0;
      int64_t distance = 0;
      rows.walk([&](int64_t offset, int64_t z, int64_t y, int64_t) HWY_ATTR {
        for (int64_t next = 0; searching && next < width; next += kLanes<T>) {
          const int64_t x = std::min(next, width - kLanes<T>);
          const auto taps = load(d, source + offset + x);
          const auto wins = std::isnan(best) ? hn::IsNaN(taps) : hn::Eq(taps, hn::Set(d, best));
          const intptr_t lane = hn::FindFirstTrue(d, wins);
          if (lane < 0) continue;
          searching = false;
          best = load_one(source + offset + x + lane);
          distance = z * tile.step[0] * tile.position_pitch[0] + y * tile.step[1] * tile.position_pitch[1] +
                     x + lane;
        }
      });
      if (tile.data.values != nullptr) store_one(best, place.target_in<T>(tile.data.values, slot));
      if (tile.data.mask != nullptr)
        *place.target_in<int32_t>(tile.data.mask, slot) = place.position(slot) + distance;
    }
  }
};

template <class T, class D>
Reducer maximum_of(bool with_mask) {
  return with_mask ? reducer_of<Maximum<T, D, true>>() : reducer_of<Maximum<T, D, false>>();
}

}  // namespace

Reducer maximum_reducer(const ReducerKey& key) {
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    const bool with_mask = key.reduction == Reduction::argmax;
    if (key.lanes == Lanes::window) return reducer_of<WideMaximum<T>>();
    return key.lanes == Lanes::single ? maximum_of<T, SingleTag<T>>(with_mask)
                                      : maximum_of<T, Tag<T>>(with_mask);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::maximum_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(maximum_reducer)(key);
}
#endif
