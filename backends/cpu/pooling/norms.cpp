// Lp norms and their gradient. The 2-norm has rules of its own; every other one is worked out in float64.
#include <cmath>

#define HWY_TARGET_INCLUDE "pooling/norms.cpp"
#include <hwy/foreach_target.h>
// Highway's headers go after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "pooling/row_place.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

struct Euclid : Rule {
  static constexpr int kMostVectors = 4;

  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    constexpr int kVectors = Place::kVectors;
    using T = typename Place::Element;
    const typename Place::Lanes d;
    const auto sum_squares = [&](const auto& scaled) HWY_ATTR {
      return place.sum([&](const auto& so_far, const Tap& tap) HWY_ATTR {
        const auto taps = place.read(place.tile.data.source, tap);
        return array_of<kVectors>(
            [&](int i) HWY_ATTR { return hn::MulAdd(scaled(taps[i], i), scaled(taps[i], i), so_far[i]); });
      });
    };
    const auto sums = sum_squares([](auto value, int) HWY_ATTR { return value; });
    auto norms = array_of<kVectors>([&](int i) HWY_ATTR { return hn::Sqrt(sums[i]); });
    if constexpr (kSquaresLeaveRange<T>) {
      // Those windows are summed again, scaled.
      auto any = hn::MaskFalse(d);
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i) {
        any = hn::Or(any, hn::Or(squares_too_small(sums[i]), squares_too_large(sums[i])));
      }
      if (HWY_UNLIKELY(!hn::AllFalse(d, any))) {
        const auto scales = array_of<kVectors>([&](int i) HWY_ATTR { return scale_for_squares(sums[i]); });
        const auto again = sum_squares([&](auto value, int i) HWY_ATTR { return hn::Mul(value, scales[i]); });
        norms = array_of<kVectors>([&](int i) HWY_ATTR { return hn::Div(hn::Sqrt(again[i]), scales[i]); });
      }
    }
    place.store_values(norms, place.tile.data.values);
  }
};

// Sums out_grad * factor(x / out) over the windows whose `out` is not 0.
template <class Place, class Factor>
HWY_INLINE void sum_gradient(const Place& place, const Factor& factor) {
  const Operands& data = place.tile.data;
  const auto inputs = place.load_values(data.given);
  const auto sums = place.sum([&](const auto& so_far, const Tap& tap) HWY_ATTR {
    const auto gradients = place.read(data.source, tap);
    const auto norms = place.read(data.norm, tap);
    const auto factors =
        factor(array_of<Place::kVectors>([&](int i) HWY_ATTR { return hn::Div(inputs[i], norms[i]); }));
    return array_of<Place::kVectors>([&](int i) HWY_ATTR {
      const auto term = hn::Mul(gradients[i], factors[i]);
      return hn::Add(so_far[i],
                     hn::IfThenZeroElse(hn::Eq(norms[i], hn::Zero(typename Place::Lanes())), term));
    });
  });
  place.store_values(sums, data.values);
}

struct EuclidGrad : Rule {
  static constexpr int kMostVectors = 4;

  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    sum_gradient(place, [](const auto& ratios) HWY_ATTR { return ratios; });
  }
};

// Beyond this, an exponent or a logarithm would magnify rounding errors too much.
constexpr double kLargest = 32;

template <class D>
HWY_NOINLINE hn::Vec<D> power_lane_by_lane(D d, hn::Vec<D> base, double exponent) {
  std::array<double, hn::MaxLanes(D())> lanes;
  hn::StoreU(base, d, lanes.data());
  for (double& lane : lanes) lane = std::pow(lane, exponent);
  return hn::LoadU(d, lanes.data());
}

// C's pow, to within 1e-14, for an exponent that is no small integer.
template <class D>
HWY_NOINLINE hn::Vec<D> real_power(D d, hn::Vec<D> base, double exponent) {
  const auto one = hn::Set(d, 1);
  if (std::abs(exponent) > kLargest) return power_lane_by_lane(d, base, exponent);
  const auto positive = hn::Gt(base, hn::Zero(d));
  const auto logarithm = hn::Mul(hn::Log(d, hn::IfThenElse(positive, base, one)), hn::Set(d, exponent));
  const auto otherwise =
      hn::IfThenElse(hn::Eq(base, hn::Zero(d)), hn::Set(d, exponent > 0 ? 0 : INFINITY), hn::Set(d, NAN));
  const auto usual = hn::IfThenElse(positive, hn::Exp(d, logarithm), otherwise);
  // The other lanes keep their bits, which must not depend on their neighbours.
  const auto extreme = hn::Or(hn::IsInf(base), hn::Gt(hn::Abs(logarithm), hn::Set(d, kLargest)));
  if (HWY_LIKELY(hn::AllFalse(d, extreme))) return usual;
  return hn::IfThenElse(extreme, power_lane_by_lane(d, base, exponent), usual);
}

template <class V>
HWY_INLINE std::array<V, kSlots> powers(std::array<V, kSlots> bases, double exponent) {
  const hn::DFromV<V> d;
  if (std::abs(exponent) > kLargest || static_cast<int>(exponent) != exponent) {
    for (V& base : bases) base = real_power(d, base, exponent);
    return bases;
  }
  auto results = array_of<kSlots>([&](int) HWY_ATTR { return hn::Set(d, 1); });
  auto squares =
      exponent < 0 ? array_of<kSlots>([&](int i) HWY_ATTR { return hn::Div(results[i], bases[i]); }) : bases;
  for (auto bits = static_cast<unsigned>(std::abs(exponent)); bits != 0; bits /= 2) {
    if (bits % 2 != 0) {
      results = array_of<kSlots>([&](int i) HWY_ATTR { return hn::Mul(results[i], squares[i]); });
    }
    squares = array_of<kSlots>([&](int i) HWY_ATTR { return hn::Mul(squares[i], squares[i]); });
  }
  return results;
}

struct Norm : Rule {
  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    const double exponent = place.tile.exponent;
    const auto sums = place.sum([&](const auto& so_far, const Tap& tap) HWY_ATTR {
      const auto terms = powers(place.read(place.tile.data.source, tap), exponent);
      return array_of<Place::kVectors>([&](int i) HWY_ATTR { return hn::Add(so_far[i], terms[i]); });
    });
    place.store_values(place.empty() ? sums : powers(sums, 1 / exponent), place.tile.data.values);
  }
};

struct NormGrad : Rule {
  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    const Tile& tile = place.tile;
    if (tile.exponent != 1) {
      return sum_gradient(place,
                          [&](const auto& ratios) HWY_ATTR { return powers(ratios, tile.exponent - 1); });
    }
    place.store_values(place.sum([&](const auto& so_far, const Tap& tap) HWY_ATTR {
      const auto gradients = place.read(tile.data.source, tap);
      return array_of<Place::kVectors>([&](int i) HWY_ATTR { return hn::Add(so_far[i], gradients[i]); });
    }),
                       tile.data.values);
  }
};

template <class SomeRule, class T>
Reducer in_float64(Lanes lanes) {
  if (lanes == Lanes::channels) return across_channels<SomeRule, T, Tag<double>, true>();
  return lanes == Lanes::single ? across_channels<SomeRule, T, SingleTag<double>, true>() : Reducer();
}

}  // namespace

Reducer norm_reducer(const ReducerKey& key) {
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    if (key.reduction == Reduction::norm_grad) {
      return key.exponent == 2 ? summing_across_channels<EuclidGrad, T>(key)
                               : in_float64<NormGrad, T>(key.lanes);
    }
    if (key.exponent != 2) return in_float64<Norm, T>(key.lanes);
    return key.lanes == Lanes::row ? along_rows<Euclid, T>(key) : summing_across_channels<Euclid, T>(key);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::norm_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(norm_reducer)(key);
}
#endif
