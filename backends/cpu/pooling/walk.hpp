// The loops that every reducer shares: over the groups of a tile, and over the taps of a group.
#if defined(KERNELS_CPU_POOLING_WALK) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOLING_WALK
#undef KERNELS_CPU_POOLING_WALK
#else
#define KERNELS_CPU_POOLING_WALK
#endif

#include <utility>

#include "common/simd.hpp"
#include "pooling/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using Triple = std::array<int64_t, 3>;

template <class D>
using Slots = std::array<hn::Vec<D>, kSlots>;

template <class Visit>
HWY_INLINE void each_slot(const Visit& visit) {
  HWY_UNROLL(4)
  for (int slot = 0; slot < kSlots; ++slot) visit(slot);
}

template <class V>
HWY_INLINE std::array<V, kSlots> all_slots(V value) {
  return {value, value, value, value};
}

// A box of taps, the same for each slot of a group.
struct Taps {
  int64_t offset;  // of the first; a slot adds its own
  Triple first;    // counted in sources; along W, for the group's first slot
  Triple count;
  Triple stride;

  int64_t size() const { return count[0] * count[1] * count[2]; }

  // Calls visit(offset, z, y, x) in scan order, with the taps' numbers along each axis.
  template <class Visit>
  HWY_INLINE void walk(const Visit& visit) const {
    for (int64_t z = 0; z < count[0]; ++z) {
      for (int64_t y = 0; y < count[1]; ++y) {
        const int64_t row = offset + z * stride[0] + y * stride[1];
        for (int64_t x = 0; x < count[2]; ++x) visit(row + x * stride[2], z, y, x);
      }
    }
  }
};

// One group, in one row of targets.
struct Place {
  const Tile& tile;
  const Group& group;
  Taps taps;
  int64_t target;  // a slot adds its own offset
  const Reach& slice;
  const Reach& row;

  template <class T>
  HWY_INLINE const T* at(const void* data, int slot) const {
    return static_cast<const T*>(data) + group.source[slot];
  }
  template <class T, class Data>
  HWY_INLINE T* target_in(Data* data, int slot) const {
    return static_cast<T*>(data) + target + group.target[slot];
  }
  template <class Compute>
  HWY_INLINE Compute divisor(int slot) const {
    return slice.divisor.as<Compute>() * row.divisor.as<Compute>() * group.divisor[slot].as<Compute>();
  }
  // The mask's value for the first tap of a slot.
  HWY_INLINE int64_t position(int slot) const {
    return tile.position + slice.first * tile.position_pitch[0] + row.first * tile.position_pitch[1] +
           group.column[slot];
  }
};

// A Rule has kChannels, the channels in a slot, and reduce(place), which writes a group's targets.
template <class Rule>
HWY_FLATTEN void reduce_tile(const Tile& shared) {
  const Tile tile = shared;
  const Triple& pitch = tile.source_pitch;
  const Triple stride{pitch[0] * tile.step[0], pitch[1] * tile.step[1], pitch[2] * tile.step[2]};
  for (size_t z = 0; z < tile.slices.size(); ++z) {
    for (size_t y = 0; y < tile.rows.size(); ++y) {
      const Reach slice = tile.slices[z];
      const Reach row = tile.rows[y];
      const int64_t source = slice.first * pitch[0] + row.first * pitch[1];
      const int64_t target = z * tile.target_pitch[0] + y * tile.target_pitch[1];
      for (const Group& group : tile.groups) {
        const int64_t end = group.repeats * kSlots * Rule::kChannels;
        for (int64_t shift = 0; shift < end; shift += kSlots * Rule::kChannels) {
          const Taps taps{source + shift,
                          {slice.first, row.first, group.column[0]},
                          {slice.count, row.count, group.taps},
                          stride};
          Rule::reduce(Place{tile, group, taps, target + shift, slice, row});
        }
      }
    }
  }
}

template <class Rule>
constexpr Reducer reducer_of() {
  return {reduce_tile<Rule>, Rule::kChannels, HWY_MAX_BYTES};
}

// The earlier value, unless the later one is greater. Keeps an earlier NaN, and drops a later one.
template <class V>
HWY_INLINE V later_if_greater(V earlier, V later) {
  // That is how x86 defines its maximum; other CPUs order the two zeros.
  if constexpr (HWY_ARCH_X86) return hn::Max(later, earlier);
  return hn::IfThenElse(hn::Gt(later, earlier), later, earlier);
}

// Stores values that T holds exactly.
template <class D, class T>
HWY_INLINE void store_exact(hn::Vec<D> value, D d, T* to) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::Rebind<int16_t, D> d16;
    const auto bits = hn::ShiftRight<16>(hn::BitCast(hn::RebindToSigned<D>(), value));
    hn::StoreU(hn::DemoteTo(d16, bits), d16, reinterpret_cast<int16_t*>(to));
  } else {
    store(value, d, to);
  }
}

template <class Index>
HWY_INLINE void store_positions(hn::Vec<Index> positions, Index di, uint32_t* to) {
  if constexpr (sizeof(hn::TFromD<Index>) == sizeof(uint32_t)) {
    hn::StoreU(positions, di, to);
  } else {
    const hn::Rebind<uint32_t, Index> d32;
    hn::StoreU(hn::TruncateTo(d32, positions), d32, to);
  }
}

// A running sum of this many terms keeps the stated accuracy; longer ones are split in halves.
inline constexpr int64_t kShortSum = 128;

// Splits off the second half of the outermost axis that has several taps.
inline Taps split_off(Taps& taps, const Triple& step) {
  const size_t axis = taps.count[0] > 1 ? 0 : taps.count[1] > 1 ? 1 : 2;
  Taps rest = taps;
  taps.count[axis] /= 2;
  rest.count[axis] -= taps.count[axis];
  rest.offset += taps.count[axis] * taps.stride[axis];
  rest.first[axis] += taps.count[axis] * step[axis];
  return rest;
}

// Adds up sum_of(taps), which gives an array of vectors, over parts of at most `most` taps.
template <class Sum>
HWY_NOINLINE auto sum_by_halves(Taps taps, const Triple& step, int64_t most, const Sum& sum_of)
    -> decltype(sum_of(taps)) {
  if (taps.size() <= most) return sum_of(taps);
  const Taps rest = split_off(taps, step);
  auto sums = sum_by_halves(taps, step, most, sum_of);
  const auto more = sum_by_halves(rest, step, most, sum_of);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Add(sums[i], more[i]);
  return sums;
}

// Each slot's sum over its taps. add(sum, slot, offset, sources) returns `sum` with one more term.
template <bool kLong, class D, class Add>
HWY_INLINE Slots<D> sum_taps(D d, const Place& place, const Add& add) {
  const Triple& step = place.tile.step;
  const auto sum_of = [&](const Taps& taps) HWY_ATTR {
    Slots<D> sums = all_slots(hn::Zero(d));
    taps.walk([&](int64_t offset, int64_t z, int64_t y, int64_t x) HWY_ATTR {
      const Triple sources{taps.first[0] + z * step[0], taps.first[1] + y * step[1],
                           taps.first[2] + x * step[2]};
      each_slot([&](int slot) HWY_ATTR { sums[slot] = add(sums[slot], slot, offset, sources); });
    });
    return sums;
  };
  if constexpr (kLong) {
    return sum_by_halves(place.taps, step, kShortSum, sum_of);
  } else {
    return sum_of(place.taps);
  }
}

template <class T>
using SingleTag = hn::CappedTag<Compute<T>, 1>;

// The reducer that Rule<T, D, kLong> makes, for lanes of channels or single ones.
template <template <class, class, bool> class Rule, class T>
Reducer summing_reducer(const ReducerKey& key) {
  if (key.lanes == Lanes::window) return {};
  const bool is_long = key.most_taps > kShortSum;
  if (key.lanes == Lanes::single) {
    return is_long ? reducer_of<Rule<T, SingleTag<T>, true>>() : reducer_of<Rule<T, SingleTag<T>, false>>();
  }
  return is_long ? reducer_of<Rule<T, Tag<T>, true>>() : reducer_of<Rule<T, Tag<T>, false>>();
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
