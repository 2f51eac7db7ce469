// Lp norms and their gradient. The 2-norm has rules of its own; every other one is worked out in float64.
#include <cmath>

#define HWY_TARGET_INCLUDE "pooling/norms.cpp"
#include <hwy/foreach_target.h>
// Highway's headers go after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "pooling/walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T, class D, bool kLong>
struct Euclid {
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Operands& data = place.tile.data;
    const auto tap = [&](int slot, int64_t offset)
                         HWY_ATTR { return load(d, place.at<T>(data.source, slot) + offset); };
    Slots<D> sums =
        sum_taps<kLong>(d, place, [&](auto sum, int slot, int64_t offset, const Triple&) HWY_ATTR {
          return hn::MulAdd(tap(slot, offset), tap(slot, offset), sum);
        });
    Slots<D> norms;
    each_slot([&](int slot) HWY_ATTR { norms[slot] = hn::Sqrt(sums[slot]); });
    if constexpr (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) {
      // Squares can leave float32's range although the norm does not. Those windows are summed again, scaled.
      const auto tiny = [&](int slot) HWY_ATTR { return hn::Lt(sums[slot], hn::Set(d, 0x1p-90F)); };
      const auto huge = [&](int slot) HWY_ATTR { return hn::Eq(sums[slot], hn::Set(d, INFINITY)); };
      auto any = hn::MaskFalse(d);
      each_slot([&](int slot) HWY_ATTR { any = hn::Or(any, hn::Or(tiny(slot), huge(slot))); });
      if (HWY_UNLIKELY(!hn::AllFalse(d, any))) {
        Slots<D> scales;
        each_slot([&](int slot) HWY_ATTR {
          scales[slot] = hn::IfThenElse(tiny(slot), hn::Set(d, 0x1p90F),
                                        hn::IfThenElse(huge(slot), hn::Set(d, 0x1p-90F), hn::Set(d, 1)));
        });
        sums = sum_taps<kLong>(d, place, [&](auto sum, int slot, int64_t offset, const Triple&) HWY_ATTR {
          const auto scaled = hn::Mul(tap(slot, offset), scales[slot]);
          return hn::MulAdd(scaled, scaled, sum);
        });
        each_slot([&](int slot) HWY_ATTR { norms[slot] = hn::Div(hn::Sqrt(sums[slot]), scales[slot]); });
      }
    }
    each_slot([&](int slot) HWY_ATTR { store(norms[slot], d, place.target_in<T>(data.values, slot)); });
  }
};

template <class T, class D, bool kLong>
struct EuclidGrad {
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Operands& data = place.tile.data;
    Slots<D> bases;
    each_slot([&](int slot) HWY_ATTR { bases[slot] = load(d, place.target_in<const T>(data.base, slot)); });
    const Slots<D> sums =
        sum_taps<kLong>(d, place, [&](auto sum, int slot, int64_t offset, const Triple&) HWY_ATTR {
          const auto norm = load(d, place.at<T>(data.norm, slot) + offset);
          const auto term =
              hn::Mul(load(d, place.at<T>(data.source, slot) + offset), hn::Div(bases[slot], norm));
          return hn::Add(sum, hn::IfThenZeroElse(hn::Eq(norm, hn::Zero(d)), term));
        });
    each_slot([&](int slot) HWY_ATTR { store(sums[slot], d, place.target_in<T>(data.values, slot)); });
  }
};

template <class D>
HWY_NOINLINE hn::Vec<D> power_lane_by_lane(D d, hn::Vec<D> base, double exponent) {
  std::array<double, hn::MaxLanes(D())> lanes;
  hn::StoreU(base, d, lanes.data());
  for (double& lane : lanes) lane = std::pow(lane, exponent);
  return hn::LoadU(d, lanes.data());
}

// C's pow, to within 1e-14.
template <class D>
HWY_NOINLINE hn::Vec<D> power(D d, hn::Vec<D> base, double exponent) {
  constexpr double kLargest = 32;
  const auto one = hn::Set(d, 1);
  if (std::abs(exponent) > kLargest) return power_lane_by_lane(d, base, exponent);
  if (const int whole = static_cast<int>(exponent); whole == exponent) {
    auto result = one;
    auto square = whole < 0 ? hn::Div(one, base) : base;
    for (int bits = std::abs(whole); bits != 0; bits /= 2, square = hn::Mul(square, square)) {
      if (bits % 2 != 0) result = hn::Mul(result, square);
    }
    return result;
  }
  const auto positive = hn::Gt(base, hn::Zero(d));
  const auto logarithm = hn::Mul(hn::Log(d, hn::IfThenElse(positive, base, one)), hn::Set(d, exponent));
  if (!hn::AllFalse(d, hn::Or(hn::IsInf(base), hn::Gt(hn::Abs(logarithm), hn::Set(d, kLargest))))) {
    return power_lane_by_lane(d, base, exponent);
  }
  const auto otherwise =
      hn::IfThenElse(hn::Eq(base, hn::Zero(d)), hn::Set(d, exponent > 0 ? 0 : INFINITY), hn::Set(d, NAN));
  return hn::IfThenElse(positive, hn::Exp(d, logarithm), otherwise);
}

template <class T, class D>
struct Norm {
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Tile& tile = place.tile;
    const Slots<D> sums =
        sum_taps<true>(d, place, [&](auto sum, int slot, int64_t offset, const Triple&) HWY_ATTR {
          if (slot >= place.group.used) return sum;
          return hn::Add(sum,
                         power(d, load_as(d, place.at<T>(tile.data.source, slot) + offset), tile.exponent));
        });
    for (int slot = 0; slot < place.group.used; ++slot) {
      const auto norm = place.taps.size() == 0 ? hn::Zero(d) : power(d, sums[slot], 1 / tile.exponent);
      store_as(norm, d, place.target_in<T>(tile.data.values, slot));
    }
  }
};

template <class T, class D>
struct NormGrad {
  static constexpr int64_t kChannels = hn::MaxLanes(D());

  static HWY_INLINE void reduce(const Place& place) {
    const D d;
    const Tile& tile = place.tile;
    const Slots<D> sums =
        sum_taps<true>(d, place, [&](auto sum, int slot, int64_t offset, const Triple&) HWY_ATTR {
          const auto gradient = load_as(d, place.at<T>(tile.data.source, slot) + offset);
          if (tile.exponent == 1) return hn::Add(sum, gradient);
          const auto norm = load_as(d, place.at<T>(tile.data.norm, slot) + offset);
          const auto is_zero = hn::Eq(norm, hn::Zero(d));
          const auto ratio = hn::Div(load_as(d, place.target_in<const T>(tile.data.base, slot)), norm);
          return hn::Add(sum,
                         hn::IfThenZeroElse(is_zero, hn::Mul(gradient, power(d, ratio, tile.exponent - 1))));
        });
    each_slot([&](int slot)
                  HWY_ATTR { store_as(sums[slot], d, place.target_in<T>(tile.data.values, slot)); });
  }
};

template <class T, class D>
Reducer any_norm(bool gradient) {
  return gradient ? reducer_of<NormGrad<T, D>>() : reducer_of<Norm<T, D>>();
}

}  // namespace

Reducer norm_reducer(const ReducerKey& key) {
  if (key.lanes == Lanes::window) return {};
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    const bool gradient = key.reduction == Reduction::norm_grad;
    if (key.exponent == 2)
      return gradient ? summing_reducer<EuclidGrad, T>(key) : summing_reducer<Euclid, T>(key);
    return key.lanes == Lanes::single ? any_norm<T, SingleTag<double>>(gradient)
                                      : any_norm<T, Tag<double>>(gradient);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::norm_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(norm_reducer)(key);
}
#endif
