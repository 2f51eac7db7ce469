// Averages and their gradient.
#define HWY_TARGET_INCLUDE "pooling/sums.cpp"
#include <hwy/foreach_target.h>

#include "pooling/walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T, class D, bool kLong>
struct Average {
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Operands& data = place.tile.data;
    const Slots<D> sums =
        sum_taps<kLong>(d, place, [&](auto sum, int slot, int64_t offset, const Triple&) HWY_ATTR {
          return hn::Add(sum, load(d, place.at<T>(data.source, slot) + offset));
        });
    each_slot([&](int slot) HWY_ATTR {
      store(hn::Div(sums[slot], hn::Set(d, place.divisor<Compute<T>>(slot))), d,
            place.target_in<T>(data.values, slot));
    });
  }
};

template <class T, class D, bool kLong>
struct AverageGrad {
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Tile& tile = place.tile;
    const Slots<D> sums =
        sum_taps<kLong>(d, place, [&](auto sum, int slot, int64_t offset, const Triple& sources) HWY_ATTR {
          const auto weight = [&](int axis) {
            return tile.weights[axis][sources[axis]].template as<Compute<T>>();
          };
          return hn::MulAdd(load(d, place.at<T>(tile.data.source, slot) + offset),
                            hn::Set(d, weight(0) * weight(1) * weight(2)), sum);
        });
    each_slot([&](int slot) HWY_ATTR { store(sums[slot], d, place.target_in<T>(tile.data.values, slot)); });
  }
};

template <class T>
struct WideAverage {
  static constexpr int64_t kChannels = 1;

  static HWY_INLINE void reduce(const Place& place) {
    const Tag<T> d;
    for (int slot = 0; slot < place.group.used; ++slot) {
      const T* source = place.at<T>(place.tile.data.source, slot);
      const auto sum_of = [&](Taps taps) HWY_ATTR {
        const int64_t width = std::exchange(taps.count[2], 1);
        Slots<Tag<T>> sums = all_slots(hn::Zero(d));
        taps.walk([&](int64_t offset, int64_t, int64_t, int64_t) HWY_ATTR {
          const T* row = source + offset;
          int64_t x = 0;
          for (; x + kSlots * kLanes<T> <= width; x += kSlots * kLanes<T>) {
            each_slot([&](int i) HWY_ATTR { sums[i] = hn::Add(sums[i], load(d, row + x + i * kLanes<T>)); });
          }
          for (; x < width; x += kLanes<T>) sums[0] = hn::Add(sums[0], load_n(d, row + x, width - x));
        });
        return std::array{hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))};
      };
      const auto sum = sum_by_halves(place.taps, place.tile.step, kShortSum * kLanes<T>, sum_of)[0];
      store_one(hn::ReduceSum(d, sum) / place.divisor<Compute<T>>(slot),
                place.target_in<T>(place.tile.data.values, slot));
    }
  }
};

}  // namespace

Reducer sum_reducer(const ReducerKey& key) {
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    if (key.reduction == Reduction::average_grad) return summing_reducer<AverageGrad, T>(key);
    return key.lanes == Lanes::window ? reducer_of<WideAverage<T>>() : summing_reducer<Average, T>(key);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::sum_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(sum_reducer)(key);
}
#endif
