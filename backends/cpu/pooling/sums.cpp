// Averages and their gradient.
#include <algorithm>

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
      const auto weight = hn::Set(typename Place::Lanes(),
                                  tap.line.weight.as<Number>() * weights[tap.x * tile.step].as<Number>());
      return array_of<Place::kVectors>([&](int i)
                                           HWY_ATTR { return hn::MulAdd(taps[i], weight, so_far[i]); });
    });
    place.store_values(sums, tile.data.values);
  }
};

struct AverageSpread : Rule {
  template <class Place>
  static HWY_INLINE void reduce(const Place& place) {
    const auto gradients = place.load_values(place.tile.data.given);
    const auto shares =
        array_of<Place::kVectors>([&](int i) HWY_ATTR { return hn::Div(gradients[i], place.divisor(i)); });
    place.template spread<Rounding::needed>(place.tile.data.spread,
                                            [&](const Tap&) HWY_ATTR { return shares; });
  }
};

// One window of several planes, so that their additions need not wait for each other.
template <class T>
void average_along_window(const Tile& tile, const Row& row, const Group& group, int slot) {
  const Tag<T> d;
  const auto plane = [&](int i) { return std::min<int64_t>(i, tile.planes - 1); };
  const auto sources = array_of<kSlots>([&](int i) {
    return static_cast<const T*>(tile.data.source) + plane(i) * tile.source_plane + row.source +
           group.source[slot];
  });
  // The CPU does not follow a walk down narrow windows, so the ones below are fetched meanwhile.
  const int64_t below =
      (row.lines.size() > 1 ? row.lines.back().offset + row.lines[1].offset : kSlots * tile.source_plane) *
      sizeof(T);
  const auto sum_of = [d, sources, below](const Taps& taps) HWY_ATTR {
    auto sums = array_of<kSlots>([&](int) HWY_ATTR { return hn::Zero(d); });
    const auto add = [&](int64_t at, const auto& read) HWY_ATTR {
      sums = array_of<kSlots>([&](int i) HWY_ATTR {
        prefetch(sources[i] + at, below);
        return hn::Add(sums[i], read(sources[i] + at));
      });
    };
    const int64_t width = taps.end - taps.begin;
    // A line's last vector overlaps the one before it.
    const int64_t last = taps.end - kLanes<T>;
    const auto counted = hn::FirstN(d, round_up(width, kLanes<T>) - width);
    for (const Line& line : taps.lines) {
      for (int64_t x = taps.begin; x < last; x += kLanes<T>) {
        add(line.offset + x, [&](const T* from) HWY_ATTR { return load(d, from); });
      }
      if (width >= kLanes<T>) {
        add(line.offset + last,
            [&](const T* from) HWY_ATTR { return hn::IfThenZeroElse(counted, load(d, from)); });
      } else {
        add(line.offset + taps.begin, [&](const T* from) HWY_ATTR { return load_n(d, from, width); });
      }
    }
    return sums;
  };
  const Taps taps{row.lines, 0, group.taps};
  // A lane gets one term from each vector of a line.
  const int64_t most = kShortSum * std::clamp<int64_t>(group.taps / 2, 1, kLanes<T>);
  const auto sums = taps.size() <= most ? sum_of(taps) : sum_by_halves(taps, most, sum_of);
  const Compute<T> divisor = row.divisor.as<Compute<T>>() * group.divisor[slot].as<Compute<T>>();
  T* to = static_cast<T*>(tile.data.values) + row.target + group.target[slot];
  HWY_UNROLL(4)
  for (int i = 0; i < kSlots; ++i) {
    store_one(hn::ReduceSum(d, sums[i]) / divisor, to + plane(i) * tile.target_plane);
  }
}

// Calls visit(count), with a constant for the counts that are worth unrolling.
template <class Visit>
HWY_INLINE void with_small_count(int64_t count, const Visit& visit) {
  if (count == 1) return visit(std::integral_constant<int64_t, 1>());
  if (count == 2) return visit(std::integral_constant<int64_t, 2>());
  if (count == 3) return visit(std::integral_constant<int64_t, 3>());
  visit(count);
}

// The average's gradient with vectors along rows. For a batch of rows it first sums each row's lines, and
// then spreads those sums along the row. Neighbouring targets start at most one source apart, so a vector of
// them finds each tap in one vector of sums.
template <class T>
class RowBatch {
 public:
  explicit RowBatch(const Tile& tile) : tile_(tile), pitch_(round_up(tile.source_columns, kLanes<T>)) {
    std::fill_n(sums_.begin(), kRows * pitch_ + kSlack, 0);
  }

  HWY_INLINE void add(const Row& row, const T* from, T* to) {
    if (row.repeats) {
      ++copies_[rows_ - 1];
      return;
    }
    if (rows_ == kRows) flush();
    targets_[rows_] = to;
    copies_[rows_] = 0;
    sum_lines(row.lines, from, sums_.data() + rows_++ * pitch_);
  }

  HWY_NOINLINE HWY_FLATTEN void flush() {
    with_small_count(tile_.most_taps, [&](auto taps) HWY_ATTR {
      for (int64_t row = 0; row < rows_; ++row) {
        spread_sums(sums_.data() + row * pitch_, taps, targets_[row]);
        for (int64_t copy = 1; copy <= copies_[row]; ++copy) {
          copy_row(targets_[row], targets_[row] + copy * tile_.row_pitch);
        }
      }
    });
    rows_ = 0;
  }

 private:
  static constexpr int64_t kRows = 12;
  static constexpr int64_t kSlack = kMostLaneTaps + kLanes<T>;  // that lanes without a tap read

  HWY_INLINE void copy_row(const T* from, T* to) const {
    const hn::Rebind<hwy::MakeUnsigned<T>, Tag<T>> d;
    const auto copy = [&](int64_t x) HWY_ATTR {
      hn::StoreU(hn::LoadU(d, reinterpret_cast<const hwy::MakeUnsigned<T>*>(from + x)), d,
                 reinterpret_cast<hwy::MakeUnsigned<T>*>(to + x));
    };
    const int64_t last = std::ssize(tile_.columns) - kLanes<T>;
    for (int64_t x = 0; x < last; x += kLanes<T>) {
      prefetch(to + x, kAhead);
      copy(x);
    }
    copy(last);
  }

  HWY_INLINE void sum_lines(std::span<const Line> lines, const T* from, Compute<T>* sums) const {
    const Tag<T> d;
    const int64_t columns = tile_.source_columns;
    const int64_t last = std::max<int64_t>(columns - kLanes<T>, 0);
    const int64_t readable = static_cast<const T*>(tile_.source_end) - from;
    with_small_count(std::ssize(lines), [&](auto small) HWY_ATTR {
      const auto sum_at = [&](int64_t x, const auto& read) HWY_ATTR {
        const int64_t count = small;
        auto sum = hn::Zero(d);
        HWY_UNROLL(3)
        for (int64_t i = 0; i < count; ++i) {
          sum = hn::MulAdd(read(lines[i].offset + x), hn::Set(d, lines[i].weight.as<Compute<T>>()), sum);
        }
        hn::StoreU(sum, d, sums + x);
      };
      for (int64_t x = 0; x < last; x += kLanes<T>) {
        sum_at(x, [&](int64_t at) HWY_ATTR { return load(d, from + at); });
      }
      if (columns > 0) sum_at(last, [&](int64_t at) HWY_ATTR { return load_n(d, from + at, readable - at); });
    });
  }

  HWY_INLINE void spread_sums(const Compute<T>* sums, int64_t taps, T* to) const {
    const Tag<T> d;
    const hn::RebindToUnsigned<Tag<T>> di;
    const int64_t width = std::ssize(tile_.columns);
    const auto* firsts = reinterpret_cast<const uint32_t*>(tile_.lane_sources);
    const auto* all_weights = static_cast<const Compute<T>*>(tile_.lane_weights);
    for (int64_t next = 0; next < width; next += kLanes<T>) {
      const int64_t x = std::min(next, width - kLanes<T>);
      const auto lanes = hn::IndicesFromVec(d, hn::Sub(load_mask(di, firsts + x), hn::Set(di, firsts[x])));
      auto total = hn::Zero(d);
      HWY_UNROLL(3)
      for (int64_t tap = 0; tap < taps; ++tap) {
        const auto weights = hn::LoadU(d, all_weights + tap * width + x);
        const auto terms = hn::TableLookupLanes(hn::LoadU(d, sums + firsts[x] + tap), lanes);
        total = hn::MulAdd(hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(d)), terms), weights, total);
      }
      store(total, d, to + x);
    }
  }

  const Tile& tile_;
  int64_t pitch_;
  int64_t rows_ = 0;
  std::array<T*, kRows> targets_;
  std::array<int64_t, kRows> copies_;  // the rows after each that equal it
  std::array<Compute<T>, kRows*(kLongestSide + 2 * kSlack) + kSlack> sums_;
};

template <class T>
HWY_FLATTEN void average_grad_rows(const Tile& tile) {
  RowBatch<T> batch(tile);
  for (int64_t plane = 0; plane < tile.planes; ++plane) {
    const T* from = static_cast<const T*>(tile.data.source) + plane * tile.source_plane;
    T* to = static_cast<T*>(tile.data.values) + plane * tile.target_plane;
    for (const Row& row : tile.rows) batch.add(row, from + row.source, to + row.target);
  }
  batch.flush();
}

}  // namespace

Reducer sum_reducer(const ReducerKey& key) {
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    if (key.reduction == Reduction::average_spread) return spreading_reducer<AverageSpread, T>(key);
    if (key.reduction == Reduction::average_grad) {
      if (key.lanes != Lanes::row) return summing_across_channels<AverageGrad, T>(key);
      return key.most_taps > kShortSum ? Reducer() : Reducer{average_grad_rows<T>, kLanes<T>};
    }
    if (key.lanes == Lanes::window) return along_windows<T, average_along_window<T>, kSlots>();
    return key.lanes == Lanes::row ? along_rows<Average, T>(key) : summing_across_channels<Average, T>(key);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::sum_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(sum_reducer)(key);
}
#endif
