// Averages and their gradient.
#define HWY_TARGET_INCLUDE "pooling/sums.cpp"
#include <hwy/foreach_target.h>

#include "pooling/row_place.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

struct Average : Rule {
  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    constexpr int kVectors = Place::kVectors;
    const auto sums = place.sum([&](const auto& so_far, const Tap& tap) HWY_ATTR {
      const auto taps = place.read(place.tile.data.source, tap);
      return array_of<kVectors>([&](int i) HWY_ATTR { return hn::Add(so_far[i], taps[i]); });
    });
    place.store_values(array_of<kVectors>([&](int i) HWY_ATTR { return hn::Div(sums[i], place.divisor(i)); }),
                       place.tile.data.values);
  }
};

struct AverageGrad : Rule {
  static constexpr bool kCopiesRows = true;

  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    using Number = Compute<typename Place::Element>;
    const Tile& tile = place.tile;
    const Real* weights = tile.weights + place.group.column[0];
    const auto sums = place.sum([&](const auto& so_far, const Tap& tap) HWY_ATTR {
      const auto taps = place.read(tile.data.source, tap);
      const auto weight = hn::Set(typename Place::Lanes(), tap.line.weight.as<Number>() * weights[tap.x * tile.step].as<Number>());
      return array_of<Place::kVectors>([&](int i) HWY_ATTR { return hn::MulAdd(taps[i], weight, so_far[i]); });
    });
    place.store_values(sums, tile.data.values);
  }
};

template <class T>
void average_along_window(const Tile& tile, const Row& row, const Group& group, int slot) {
  const Tag<T> d;
  const T* source = static_cast<const T*>(tile.data.source) + row.source + group.source[slot];
  const auto sum_of = [&](const Taps& taps) HWY_ATTR {
    auto sums = array_of<4>([&](int) HWY_ATTR { return hn::Zero(d); });
    for (const Line& line : taps.lines) {
      const T* from = source + line.offset;
      int64_t x = taps.begin;
      for (; x + 4 * kLanes<T> <= taps.end; x += 4 * kLanes<T>) {
        sums = array_of<4>([&](int i) HWY_ATTR { return hn::Add(sums[i], load(d, from + x + i * kLanes<T>)); });
      }
      for (; x < taps.end; x += kLanes<T>) sums[0] = hn::Add(sums[0], load_n(d, from + x, taps.end - x));
    }
    return std::array{hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))};
  };
  const Vector<T> sum = sum_by_halves({row.lines, 0, group.taps}, kShortSum * kLanes<T>, sum_of)[0];
  store_one(hn::ReduceSum(d, sum) / (row.divisor.as<Compute<T>>() * group.divisor[slot].as<Compute<T>>()),
            static_cast<T*>(tile.data.values) + row.target + group.target[slot]);
}

// Sums a row's lines first, and then spreads the sums along it. Neighbouring targets start at most one source apart,
// so a vector of them finds each tap in one vector of sums.
template <class T>
HWY_INLINE void average_grad_row(const Tile& tile, const Row& row, const T* from, T* to, Compute<T>* sums) {
  const Tag<T> d;
  const hn::RebindToUnsigned<Tag<T>> di;
  const int64_t width = std::ssize(tile.columns);
  for (int64_t x = 0; x < tile.source_columns; x += kLanes<T>) {
    auto sum = hn::Zero(d);
    for (const Line& line : row.lines) {
      const T* taps = from + line.offset + x;
      sum = hn::MulAdd(load_n(d, taps, static_cast<const T*>(tile.source_end) - taps), hn::Set(d, line.weight.as<Compute<T>>()), sum);
    }
    hn::StoreU(sum, d, sums + x);
  }
  for (int64_t next = 0; next < width; next += kLanes<T>) {
    const int64_t x = std::min(next, width - kLanes<T>);
    const auto* firsts = reinterpret_cast<const uint32_t*>(tile.lane_sources) + x;
    const auto lanes = hn::IndicesFromVec(d, hn::Sub(load_mask(di, firsts), hn::Set(di, firsts[0])));
    auto total = hn::Zero(d);
    for (int64_t tap = 0; tap < tile.most_taps; ++tap) {
      const auto weights = hn::LoadU(d, static_cast<const Compute<T>*>(tile.lane_weights) + tap * width + x);
      const auto terms = hn::TableLookupLanes(hn::LoadU(d, sums + firsts[0] + tap), lanes);
      total = hn::MulAdd(hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(d)), terms), weights, total);
    }
    store(total, d, to + x);
  }
}

template <class T>
HWY_FLATTEN void average_grad_rows(const Tile& shared) {
  const Tile tile = shared;
  const hn::ScalableTag<hwy::MakeUnsigned<T>> bits;
  constexpr int64_t kStep = hn::MaxLanes(bits);
  const int64_t width = std::ssize(tile.columns);
  std::array<Compute<T>, kLongestSide + 2 * kMostLaneTaps + 2 * kLanes<T>> sums{};
  for (int64_t plane = 0; plane < tile.planes; ++plane) {
    const hwy::MakeUnsigned<T>* computed = nullptr;
    for (const Row row : tile.rows) {
      T* to = static_cast<T*>(tile.data.values) + plane * tile.target_plane + row.target;
      auto* to_bits = reinterpret_cast<hwy::MakeUnsigned<T>*>(to);
      if (computed != nullptr && row.repeats && width >= kStep) {
        for (int64_t x = 0; x < width - kStep; x += kStep) hn::StoreU(hn::LoadU(bits, computed + x), bits, to_bits + x);
        hn::StoreU(hn::LoadU(bits, computed + width - kStep), bits, to_bits + width - kStep);
      } else {
        average_grad_row(tile, row, static_cast<const T*>(tile.data.source) + plane * tile.source_plane + row.source, to, sums.data());
        computed = to_bits;
      }
    }
  }
}

}  // namespace

Reducer sum_reducer(const ReducerKey& key) {
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    if (key.reduction == Reduction::average_grad) {
      if (key.lanes != Lanes::row) return summing_across_channels<AverageGrad, T>(key);
      return key.most_taps > kShortSum ? Reducer() : Reducer{average_grad_rows<T>, kLanes<T>};
    }
    if (key.lanes == Lanes::window) return along_windows<average_along_window<T>>();
    return key.lanes == Lanes::row ? along_rows<Average, T>(key) : summing_across_channels<Average, T>(key);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::sum_reducer(const ReducerKey& key) { return KERNELS_DISPATCH(sum_reducer)(key); }
#endif
