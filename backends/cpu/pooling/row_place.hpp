// The place of channels-first tensors with a common window: one vector of neighbouring targets, read in
// place. It offers rules what ChannelPlace does.
#if defined(KERNELS_CPU_POOLING_ROW_PLACE) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOLING_ROW_PLACE
#undef KERNELS_CPU_POOLING_ROW_PLACE
#else
#define KERNELS_CPU_POOLING_ROW_PLACE
#endif

#include "pooling/channel_place.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

template <class T, int kTaps, int kStride>
struct RowPlace {
  using Element = T;
  using Lanes = Tag<T>;
  using Index = hn::RebindToUnsigned<Lanes>;
  using Order = RowLanes<T, kStride>;
  static constexpr int kVectors = 1;
  // A sum is kept for each tap of a line, so that additions need not wait for each other.
  static constexpr int kChains = kTaps;
  using Values = std::array<Vector<T>, 1>;
  using Positions = std::array<hn::Vec<Index>, 1>;

  const Tile& tile;
  const Row& row;
  int64_t source;  // of the first target's first tap, real or not
  int64_t target;
  int64_t position;
  hn::Mask<Lanes> lacks_first;  // tap
  hn::Mask<Lanes> lacks_last;

  bool empty() const { return false; }

  template <class Visit>
  HWY_INLINE void walk(const Visit& visit) const {
    for (const Line& line : row.lines) {
      visit(Tap{line, 0});
      if constexpr (kTaps > 1) visit(Tap{line, 1});
      if constexpr (kTaps == 3) visit(Tap{line, 2});
    }
  }
  template <class Add>
  HWY_INLINE Values sum(const Add& add) const {
    auto sums = array_of<kChains>([](int) HWY_ATTR { return Values{hn::Zero(Lanes())}; });
    walk([&](const Tap& tap) HWY_ATTR { sums[tap.x] = add(sums[tap.x], tap); });
    HWY_UNROLL(2)
    for (int i = 1; i < kChains; ++i) sums[0][0] = hn::Add(sums[0][0], sums[i][0]);
    return sums[0];
  }

  HWY_INLINE Values read(const void* data, const Tap& tap, float missing = 0) const {
    const Lanes d;
    const T* line = static_cast<const T*>(data) + source + tap.line.offset;
    if (tap.x == 0) prefetch(line, kAhead);
    const Vector<T> taps = Order::tap(line, tap.x);
    if (kTaps < 3 || tap.x == 1) return {taps};
    const auto lacks = tap.x == 0 ? lacks_first : lacks_last;
    return {missing == 0 ? hn::IfThenZeroElse(lacks, taps)
                         : hn::IfThenElse(lacks, hn::Set(d, missing), taps)};
  }
  template <Rounding, class ValuesOf>
  HWY_INLINE void spread(void* data, const ValuesOf& values_of) const {
    static_assert(kTaps == kStride);
    const Lanes d;
    for (const Line& line : row.lines) {
      const Vector<T> even = values_of(Tap{line, 0})[0];
      T* to = static_cast<T*>(data) + source + line.offset;
      prefetch(to, kAhead);
      if constexpr (kTaps == 1) {
        store(even, d, to);
      } else {
        const Vector<T> odd = values_of(Tap{line, 1})[0];
        store(hn::InterleaveEven(d, even, odd), d, to);
        store(hn::InterleaveOdd(d, even, odd), d, to + kLanes<T>);
      }
    }
  }

  HWY_INLINE Values load_values(const void* data) const {
    return {Order::to_lanes(load(Lanes(), static_cast<const T*>(data) + target))};
  }
  template <Rounding = Rounding::needed>
  HWY_INLINE void store_values(const Values& values, void* data) const {
    store(Order::from_lanes(values[0]), Lanes(), static_cast<T*>(data) + target);
  }
  HWY_INLINE Positions load_positions(const void* data) const {
    return {Order::to_lanes(load_mask(Index(), static_cast<const uint32_t*>(data) + target))};
  }
  HWY_INLINE void store_positions(const Positions& positions, void* data) const {
    store_mask(Order::from_lanes(positions[0]), Index(), static_cast<uint32_t*>(data) + target);
  }

  HWY_INLINE hn::Vec<Index> origin(int /*vector*/) const {
    return hn::Add(hn::Set(Index(), position), hn::ShiftLeft<kStride - 1>(Order::windows()));
  }
  HWY_INLINE hn::Vec<Index> distance(const Tap& tap) const {
    return hn::Add(hn::Set(Index(), tap.line.distance), hn::Set(Index(), tap.x));
  }
  HWY_INLINE hn::Vec<Index> first_distance() const {
    return hn::IfThenElseZero(hn::RebindMask(Index(), lacks_first), hn::Set(Index(), 1));
  }
  HWY_INLINE Vector<T> divisor(int /*vector*/) const {
    const auto of = [](const auto& window)
                        HWY_ATTR { return hn::Set(Lanes(), window.divisor.template as<Compute<T>>()); };
    if constexpr (kTaps < 3) return hn::Mul(of(row), hn::Set(Lanes(), kTaps));
    const Vector<T> inner = hn::IfThenElse(lacks_last, of(tile.columns.back()), hn::Set(Lanes(), kTaps));
    return hn::Mul(of(row), hn::IfThenElse(lacks_first, of(tile.columns.front()), inner));
  }
};

template <class SomeRule, class T, int kTaps, int kStride>
HWY_FLATTEN void reduce_rows(const Tile& shared) {
  const Tile tile = shared;
  const Tag<T> d;
  const int64_t last = std::ssize(tile.columns) - kLanes<T>;
  // A missing tap is read all the same, from the neighbouring row, and replaced.
  const int64_t lead = kTaps - tile.columns.front().count;
  const int64_t trail = kTaps - tile.columns.back().count;
  const int64_t length = (last + kLanes<T> - 1) * kStride + kTaps;
  const auto first_lane = hn::FirstN(d, lead);
  const auto last_lane = hn::Not(hn::FirstN(d, kLanes<T> - trail));
  for (int64_t plane = 0; plane < tile.planes; ++plane) {
    for (const Row& shared_row : tile.rows) {
      const Row row = shared_row;
      const int64_t source = plane * tile.source_plane + row.source - lead;
      const auto leaves_tensor = [&] {
        const T* data = static_cast<const T*>(tile.data.source);
        return source < static_cast<const T*>(tile.source_begin) - data ||
               source + row.lines.back().offset + length > static_cast<const T*>(tile.source_end) - data;
      };
      if (kTaps == 3 && HWY_UNLIKELY(leaves_tensor())) {
        Tile one_row = shared;
        one_row.rows = {&shared_row, 1};
        one_row.data = shared.data.moved(plane * tile.source_plane, plane * tile.target_plane, sizeof(T));
        tile.reduce_singly(one_row);
        continue;
      }
      auto lacks_first = first_lane;
      for (int64_t x = 0;; x = std::min(x + kLanes<T>, last)) {
        SomeRule::reduce(RowPlace<T, kTaps, kStride>{tile, row, source + x * kStride,
                                                     plane * tile.target_plane + row.target + x,
                                                     tile.position + row.position - lead + x * kStride,
                                                     lacks_first, x == last ? last_lane : hn::MaskFalse(d)});
        if (x == last) break;
        lacks_first = hn::MaskFalse(d);
      }
    }
  }
}

template <class SomeRule, class T>
Reducer along_disjoint_rows(RowWindow window) {
  if (window == RowWindow::one_by_one) return {reduce_rows<SomeRule, T, 1, 1>, kLanes<T>};
  return window == RowWindow::two_by_two ? Reducer{reduce_rows<SomeRule, T, 2, 2>, kLanes<T>} : Reducer();
}

template <class SomeRule, class T>
Reducer along_rows(const ReducerKey& key) {
  if (key.most_taps > kShortSum) return {};
  if (key.row_window == RowWindow::three_by_one) return {reduce_rows<SomeRule, T, 3, 1>, kLanes<T>};
  if (key.row_window == RowWindow::three_by_two) return {reduce_rows<SomeRule, T, 3, 2>, kLanes<T>};
  return along_disjoint_rows<SomeRule, T>(key.row_window);
}

// For a rule that spreads.
template <class SomeRule, class T>
Reducer spreading_reducer(const ReducerKey& key) {
  if (key.lanes == Lanes::channels) return across_channels<SomeRule, T, Tag<T>, false>();
  return key.lanes == Lanes::row ? along_disjoint_rows<SomeRule, T>(key.row_window) : Reducer();
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
