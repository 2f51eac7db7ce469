// The place whose lanes hold channels.
#if defined(KERNELS_CPU_POOLING_CHANNEL_PLACE) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOLING_CHANNEL_PLACE
#undef KERNELS_CPU_POOLING_CHANNEL_PLACE
#else
#define KERNELS_CPU_POOLING_CHANNEL_PLACE
#endif

#include <cstring>

#include "platform/prefetch.hpp"
#include "pooling/place.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// `kCount` slots of a group, from `first` on. With `kLong`, sums are split as their length needs.
template <class T, class D, int kCount, bool kLong>
struct ChannelPlace {
  using Element = T;
  using Lanes = D;
  using Index = hn::RebindToUnsigned<D>;
  static constexpr int kParts = kPartsOf<T, D>;
  static constexpr int kVectors = kCount * kParts;
  static constexpr int kChains = 1;
  using Values = std::array<hn::Vec<D>, kVectors>;
  using Positions = std::array<hn::Vec<Index>, kVectors>;

  const Tile& tile;
  const Row& row;
  const Group& group;
  int first;
  int64_t channel;

  Taps taps() const { return {row.lines, 0, group.taps}; }
  bool empty() const { return taps().size() == 0; }

  template <class Visit>
  HWY_INLINE void walk(const Visit& visit) const {
    taps().walk(visit);
  }
  // add(sums, tap) returns the sums with one more term.
  template <class Add>
  HWY_INLINE Values sum(const Add& add) const {
    const auto sum_of = [&](const Taps& part) HWY_ATTR {
      Values sums = array_of<kVectors>([](int) HWY_ATTR { return hn::Zero(D()); });
      part.walk([&](const Tap& tap) HWY_ATTR { sums = add(sums, tap); });
      return sums;
    };
    if constexpr (kLong) return sum_by_halves(taps(), kShortSum, sum_of);
    return sum_of(taps());
  }

  // A lane that lacks the tap reads `missing`. Here none does.
  HWY_INLINE Values read(const void* data, const Tap& tap, float /*missing*/ = 0) const {
    const T* taps = static_cast<const T*>(data) + offset_of(tap);
    if constexpr (kLong) {
      // A large window is too many streams for the CPU to follow from one group of channels to the next.
      prefetch(taps + group.source[first], kSlots * HWY_MAX_BYTES);
      prefetch(taps + group.source[first], kSlots * HWY_MAX_BYTES + kCacheLine);
    }
    return load_slots(taps, group.source);
  }
  // Writes values_of(tap) to each tap.
  template <Rounding kRounding, class ValuesOf>
  HWY_INLINE void spread(void* data, const ValuesOf& values_of) const {
    walk([&](const Tap& tap) HWY_ATTR {
      store_slots<kRounding>(values_of(tap), static_cast<T*>(data) + offset_of(tap), group.source);
    });
  }

  // These four are at the targets.
  HWY_INLINE Values load_values(const void* data) const {
    return load_slots(static_cast<const T*>(data) + row.target + channel, group.target);
  }
  template <Rounding kRounding = Rounding::needed>
  HWY_INLINE void store_values(const Values& values, void* data) const {
    store_slots<kRounding>(values, static_cast<T*>(data) + row.target + channel, group.target);
  }
  HWY_INLINE Positions load_positions(const void* data) const {
    return array_of<kVectors>([&](int i) HWY_ATTR {
      const uint32_t* from =
          static_cast<const uint32_t*>(data) + row.target + channel + group.target[slot_of(i)];
      if constexpr (kParts == 2) {
        const auto low = hn::LoadU(Index(), from);
        const auto high = hn::LoadU(Index(), from + kLanes<T>);
        return i % 2 == 0 ? hn::ConcatEven(Index(), high, low) : hn::ConcatOdd(Index(), high, low);
      } else {
        return load_mask(Index(), from);
      }
    });
  }
  HWY_INLINE void store_positions(const Positions& positions, void* data) const {
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) {
      uint32_t* to = static_cast<uint32_t*>(data) + row.target + channel + group.target[first + i];
      if constexpr (kParts == 2) {
        hn::StoreInterleaved2(positions[2 * i], positions[2 * i + 1], Index(), to);
      } else {
        store_mask(positions[i], Index(), to);
      }
    }
  }

  // A tap's position in masks is origin + distance.
  HWY_INLINE hn::Vec<Index> origin(int i) const {
    return hn::Set(Index(), empty() ? -1 : tile.position + row.position + group.column[slot_of(i)]);
  }
  HWY_INLINE hn::Vec<Index> distance(const Tap& tap) const {
    return hn::Set(Index(), tap.line.distance + tap.x * tile.step);
  }
  HWY_INLINE hn::Vec<Index> first_distance() const { return hn::Zero(Index()); }
  HWY_INLINE hn::Vec<D> divisor(int i) const {
    return hn::Set(D(), row.divisor.as<Compute<T>>() * group.divisor[slot_of(i)].template as<Compute<T>>());
  }

 private:
  int slot_of(int vector) const { return first + vector / kParts; }
  int64_t offset_of(const Tap& tap) const {
    return row.source + channel + tap.line.offset + tap.x * tile.stride;
  }

  HWY_INLINE Values load_slots(const T* data, const std::array<int64_t, kSlots>& offsets) const {
    return array_of<kVectors>(
        [&](int i) HWY_ATTR { return load_part(D(), data + offsets[slot_of(i)], i % kParts); });
  }

  template <Rounding kRounding>
  HWY_INLINE void store_slots(const Values& values, T* data,
                              const std::array<int64_t, kSlots>& offsets) const {
    const auto targets = array_of<kCount>([&](int i) { return data + offsets[first + i]; });
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) {
      store_parts<kRounding>([&](int part) HWY_ATTR { return values[kParts * i + part]; }, D(), targets[i]);
    }
  }
};

template <class SomeRule, class T, class D, bool kLong>
Reducer across_channels() {
  constexpr int kParts = kPartsOf<T, D>;
  constexpr int kCount = std::min(kSlots, SomeRule::kMostVectors / kParts);
  constexpr int64_t kWidth = hn::MaxLanes(D()) * kParts;
  struct Loop {
    static HWY_FLATTEN void reduce(const Tile& shared) {
      const Tile tile = shared;
      for (const Row row : tile.rows) {
        if (SomeRule::kCopiesRows && row.repeats && tile.row_length > 0) {
          T* to = static_cast<T*>(tile.data.values) + row.target;
          std::memcpy(to, to - tile.row_pitch, tile.row_length * sizeof(T));
          continue;
        }
        for (const Group& group : tile.groups) {
          const int64_t end = group.repeats * kSlots * kWidth;
          for (int64_t channel = 0; channel < end; channel += kSlots * kWidth) {
            for (int first = 0; first < kSlots; first += kCount) {
              SomeRule::reduce(ChannelPlace<T, D, kCount, kLong>{tile, row, group, first, channel});
            }
          }
        }
      }
    }
  };
  return {Loop::reduce, kWidth, HWY_MAX_BYTES};
}

template <class T>
using SingleTag = hn::CappedTag<Compute<T>, 1>;

// For a rule that sums. Null unless the lanes asked for are channels or single.
template <class SomeRule, class T>
Reducer summing_across_channels(const ReducerKey& key) {
  const bool is_long = key.most_taps > kShortSum;
  if (key.lanes == Lanes::single) {
    return is_long ? across_channels<SomeRule, T, SingleTag<T>, true>()
                   : across_channels<SomeRule, T, SingleTag<T>, false>();
  }
  if (key.lanes != Lanes::channels) return {};
  return is_long ? across_channels<SomeRule, T, Tag<T>, true>()
                 : across_channels<SomeRule, T, Tag<T>, false>();
}

// A reducer that calls reduce(tile, row, group, slot) for one window at a time, with up to `kPlanes` planes
// in the tile.
template <class T, auto reduce, int64_t kPlanes>
Reducer along_windows() {
  struct Loop {
    static HWY_FLATTEN void run(const Tile& whole) {
      Tile tile = whole;
      for (int64_t plane = 0; plane < whole.planes; plane += kPlanes) {
        tile.planes = std::min(kPlanes, whole.planes - plane);
        tile.data = whole.data.moved(plane * tile.source_plane, plane * tile.target_plane, sizeof(T));
        for (const Row& row : tile.rows) {
          for (const Group& group : tile.groups) {
            for (int slot = 0; slot < group.used; ++slot) reduce(tile, row, group, slot);
          }
        }
      }
    }
  };
  return {Loop::run};
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
