// The pooling loop whose vectors hold neighbouring targets of a row, which shuffle their taps out of the
// loaded sources. pool_loops.hpp describes its `Taps`.
#if defined(KERNELS_CPU_POOL_ALONG_ROW) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_ALONG_ROW
#undef KERNELS_CPU_POOL_ALONG_ROW
#else
#define KERNELS_CPU_POOL_ALONG_ROW
#endif

#include "microkernels/pool_rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// A column group of two planes. With kTaps above 0, it loads each line once, in whole vectors.
// Otherwise it loads them for each tap, stops at the tensor's end, and sums may be long.
template <class Reducer, int kLines, int kTaps>
struct RowTaps {
  using D = typename Reducer::D;
  using Index = hn::RebindToSigned<D>;
  using Lane = hn::TFromD<D>;
  static constexpr size_t kVectors = kPlanesAtOnce;
  static constexpr bool kGeneral = kTaps == 0;
  static constexpr bool kUnrolled = kLines > 0;
  static constexpr bool kOneTap = kLines * kTaps == 1;
  static constexpr bool kReadsOnlyWindows = !kGeneral;
  static constexpr bool kAllValid = false;
  static constexpr bool kAlongWindow = false;
  static constexpr int64_t kAll = hn::MaxLanes(D());
  static constexpr int kLoaded = loaded_vectors(Reducer::kGradient, kTaps);

  const PoolTile& tile;
  const Lines<Reducer, kLines>& row;
  const Planes& planes;
  ColumnGroup group;
  const Lane* vectors;

  struct Picked {
    Tap<D> line;
    hn::Vec<Index> position;
    hn::Mask<D> valid;
    bool first;
    hn::Vec<Index> index;
  };

  HWY_INLINE auto integers(int64_t vector) const {
    return hn::BitCast(Index(), hn::LoadU(D(), vectors + vector * kAll));
  }
  HWY_INLINE auto has_tap(int64_t x) const {
    return hn::RebindMask(D(), hn::Gt(integers(ColumnGroup::kCounts), position_of(D(), x)));
  }
  HWY_INLINE auto active(int64_t /*i*/) const { return hn::FirstN(D(), group.lanes); }
  HWY_INLINE auto target_position(int64_t distance) const {
    return hn::Add(hn::Iota(Index(), 0), position_of(D(), row.target + group.target + distance));
  }
  HWY_INLINE auto first_position() const {
    const auto first = hn::Add(integers(0), position_of(D(), row.source + group.source));
    if (row.empty()) return position_of(D(), -1);
    return kGeneral ? hn::IfThenElse(hn::RebindMask(Index(), has_tap(0)), first, position_of(D(), -1))
                    : first;
  }
  HWY_INLINE auto divisor() const {
    return hn::Mul(hn::LoadU(D(), vectors + ColumnGroup::kDivisors * kAll),
                   hn::Set(D(), static_cast<Lane>(row.divisor)));
  }

  // Calls visit(x, shift, index) for each tap along the row, which lies at `index` from group.source + shift.
  template <class Visit>
  HWY_INLINE void for_each_column(const Visit& visit) const {
    if constexpr (kGeneral) {
      for (int64_t x = 0; x < group.most_taps; ++x) visit(x, x * tile.axes[2].step, integers(0));
    } else {
      HWY_UNROLL(3)
      for (int64_t x = 0; x < kTaps; ++x) visit(x, 0, integers(x));
    }
  }

  static HWY_INLINE Tap<D> line_at(int64_t offset, hn::Vec<D> weight, bool fetches) {
    return {offset, 0, hn::Zero(Index()), hn::MaskFalse(D()), weight, false, fetches && !kGeneral};
  }

  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    row.for_each([&](int64_t line, Lane /*weight*/, int number) SIMD_INLINE {
      for_each_column([&](int64_t x, int64_t shift, auto index) SIMD_INLINE {
        const int64_t at = line + group.source + shift;
        visit(Picked{line_at(at, hn::Zero(D()), x == 0 && row.is_new(number)),
                     hn::Add(index, position_of(D(), at)), has_tap(x), number == 0 && x == 0, index});
      });
    });
  }

  // Sums the lines first, so that each tap along the row takes one shuffle.
  template <class Add>
  HWY_INLINE auto sum(const Add& add) const {
    const auto sum_lines = [&](int64_t shift) SIMD_INLINE {
      return running_sum<D, kVectors * kLoaded, kGeneral>([&](const auto& step) SIMD_INLINE {
        row.for_each([&](int64_t line, Lane line_weight, int number) SIMD_INLINE {
          auto weight = hn::Set(D(), line_weight);
          if constexpr (Reducer::kWeighted) {
            weight = hn::Mul(weight, hn::LoadU(D(), static_cast<const Lane*>(group.weights) + shift));
          }
          auto tap = line_at(line + group.source + shift, weight, row.is_new(number));
          step([&](auto sums) SIMD_INLINE { return add(sums, tap); });
        });
      });
    };
    decltype(sum_lines(0)) lines;
    if constexpr (!kGeneral) lines = sum_lines(0);
    return running_sum<D, kVectors, kGeneral>([&](const auto& step) SIMD_INLINE {
      for_each_column([&](int64_t x, int64_t shift, auto index) SIMD_INLINE {
        if constexpr (kGeneral) lines = sum_lines(shift);
        const auto with = [&](auto sum, auto term) SIMD_INLINE {
          return !kGeneral && x == 0 ? hn::IfThenElseZero(has_tap(x), term)
                                     : hn::MaskedAddOr(sum, has_tap(x), sum, term);
        };
        step([&](auto sums) SIMD_INLINE { return each(with, sums, picked(lines, index)); });
      });
    });
  }

  template <class Sources>
  static HWY_INLINE auto picked(const Sources& sources, hn::Vec<Index> index) {
    const hn::DFromV<typename Sources::value_type> d;
    return array_of<kVectors>([&](int64_t i) SIMD_INLINE {
      if constexpr (kLoaded == 1) {
        return hn::TableLookupLanes(sources[i], hn::IndicesFromVec(d, index));
      } else {
        return hn::TwoTablesLookupLanes(d, sources[2 * i], sources[2 * i + 1], hn::IndicesFromVec(d, index));
      }
    });
  }

  template <class E>
  HWY_INLINE auto read(const E& elements, const Tap<D>& tap) const {
    const auto load_all = [&](const auto& lanes_at) SIMD_INLINE {
      return array_of<kVectors * kLoaded>([&](int64_t i) SIMD_INLINE {
        const int64_t offset = planes.start(elements, i / kLoaded) + tap.line + i % kLoaded * kAll;
        if (tap.fetches && i % kLoaded == 0) elements.fetch(offset, kLoaded * kAll, tuning::kPoolAhead);
        return elements.load(D(), offset, lanes_at(offset));
      });
    };
    const int64_t size = tile.last_image * elements.operand.strides.image + tile.source_plane;
    if (!kGeneral || HWY_LIKELY(planes.start(elements, kVectors - 1) + tap.line + kLoaded * kAll <= size)) {
      return load_all([](int64_t) SIMD_INLINE { return kAll; });
    }
    return load_all([&](int64_t offset) SIMD_INLINE { return std::max<int64_t>(size - offset, 0); });
  }
  template <class E>
  HWY_INLINE auto read(const E& elements, const Picked& tap) const {
    return picked(read(elements, tap.line), tap.index);
  }
  template <class E>
  HWY_INLINE auto load(const E& elements) const {
    return array_of<kVectors>([&](int64_t i) SIMD_INLINE {
      const int64_t offset = planes.start(elements, i) + row.target + group.target;
      elements.fetch(offset, kAll, tuning::kPoolAhead);
      return elements.load(D(), offset, group.lanes);
    });
  }
  template <class E, class Values>
  HWY_INLINE void store(const E& elements, const Values& values, int64_t distance = 0) const {
    HWY_ASSUME(group.lanes >= 1 && group.lanes <= kAll);
    HWY_UNROLL(4)
    for (size_t i = 0; i < kVectors; ++i) {
      const int64_t offset = planes.start(elements, i) + row.target + group.target + distance;
      elements.fetch(offset, kAll, tuning::kPoolAhead);
      elements.store(values[i], offset, group.lanes);
    }
  }
  template <class Visit>
  HWY_INLINE void for_each_copy(const Visit& visit) const {
    row.for_each_copy(visit);
  }
};

template <class Reducer, int kLines, int kTaps>
HWY_INLINE bool reduce_groups(const PoolTile& tile, const PoolRow& row, const Planes& planes) {
  using Taps = RowTaps<Reducer, kLines, kTaps>;
  Lines<Reducer, kLines> lines(tile, row);
  const auto* vectors = static_cast<const typename Taps::Lane*>(tile.group_vectors);
  const ColumnGroup* group = tile.groups.data();
  do {
    Taps taps{tile,
              lines,
              planes,
              {group->source, group->target, group->lanes, group->most_taps, group->weights},
              vectors};
    if (HWY_UNLIKELY(!Reducer::reduce(taps, tile.operands))) return false;
    vectors += ColumnGroup::kVectors * Taps::kAll;
  } while (++group != tile.groups.data() + tile.groups.size());
  return true;
}

template <class Reducer, int kTaps>
HWY_NOINLINE HWY_FLATTEN void reduce_any_lines(const PoolTile& shared, PoolRow row, Planes planes) {
  PoolTile tile = shared;
  reduce_groups<Reducer, 0, kTaps>(tile, row, planes);
}

// Along a row, one tap is only the gradient of windows that do not overlap.
template <class Reducer, int kTaps>
constexpr bool has_unrolled_groups(int lines) {
  return kTaps > 0 && is_unrolled<Reducer>(lines, kTaps) && (kTaps > 1 || (Reducer::kGradient && lines == 1));
}

template <class Reducer, int kTaps>
HWY_FLATTEN void along_row(const PoolTile& shared) {
  PoolTile tile = shared;
  Planes::for_each(tile, [&](Planes planes) SIMD_INLINE {
    PoolRow::for_each<Reducer>(tile, [&](PoolRow row) SIMD_INLINE {
      const auto reduce = [&]<int kLines>(std::integral_constant<int, kLines>) SIMD_INLINE {
        return reduce_groups<Reducer, kLines, kTaps>(tile, row, planes);
      };
      if (HWY_UNLIKELY(
              (!with_unrolled_lines<has_unrolled_groups<Reducer, kTaps>>(row.unrolled_lines(), reduce)))) {
        reduce_any_lines<Reducer, kTaps>(shared, row, planes);
      }
    });
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
