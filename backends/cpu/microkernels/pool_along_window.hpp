// The pooling loop whose vectors hold the taps of one large window. pool_loops.hpp describes its `Taps`.
#if defined(KERNELS_CPU_POOL_ALONG_WINDOW) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_ALONG_WINDOW
#undef KERNELS_CPU_POOL_ALONG_WINDOW
#else
#define KERNELS_CPU_POOL_ALONG_WINDOW
#endif

#include "microkernels/pool_rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// One window of two planes. Its taps are dealt out to the lanes in turn, and the reducer then combines the
// lanes.
template <class Reducer>
struct WindowTaps {
  using D = typename Reducer::D;
  static constexpr size_t kVectors = kPlanesAtOnce;
  static constexpr bool kUnrolled = false;
  static constexpr bool kReadsOnlyWindows = false;
  static constexpr bool kAllValid = false;
  static constexpr bool kAlongWindow = true;
  static constexpr int64_t kAll = hn::MaxLanes(D());

  const PoolTile& tile;
  const Lines<Reducer, 0>& row;
  const Planes& planes;
  const PoolWindow& column;
  int64_t pixel;  // of the target

  struct Part {
    int64_t offset;
    hn::Vec<hn::RebindToSigned<D>> position;
    hn::Mask<D> valid;
    bool first;
    int64_t lanes;
  };

  HWY_INLINE auto first_position() const {
    return position_of(D(), row.empty() || column.count == 0 ? -1 : row.source + column.first);
  }
  HWY_INLINE auto divisor() const {
    return hn::Set(D(), static_cast<hn::TFromD<D>>(row.divisor * column.divisor));
  }

  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    const int64_t last = (column.count - 1) & -kAll;
    const int64_t rest = column.count - last;
    if (column.count == 0) return;
    row.for_each([&](int64_t line, auto /*weight*/, int /*number*/) SIMD_INLINE {
      const auto visit_at = [&](int64_t x, int64_t lanes) SIMD_INLINE {
        const int64_t at = line + column.first + x;
        const auto position = hn::Add(hn::Iota(hn::RebindToSigned<D>(), 0), position_of(D(), at));
        visit(Part{at, position, hn::FirstN(D(), lanes), false, lanes});
      };
      for (int64_t x = 0; x < last; x += kAll) visit_at(x, kAll);
      visit_at(last, rest);
    });
  }

  template <class Add>
  HWY_INLINE auto sum(const Add& add) const {
    auto lanes = running_sum<D, kVectors, true>([&](const auto& step) SIMD_INLINE {
      for_each([&](const Part& tap) SIMD_INLINE {
        // Lanes without a tap read 0, which adds nothing unless it is raised to a negative power.
        const auto kept = [&](auto before, auto after) SIMD_INLINE {
          constexpr bool kPowers = std::is_same_v<typename Reducer::Source, AnyFloat>;
          return kPowers ? hn::IfThenElse(tap.valid, after, before) : after;
        };
        step([&](auto sums) SIMD_INLINE { return each(kept, sums, add(sums, tap)); });
      });
    });
    return each([](auto sums) SIMD_INLINE { return hn::SumOfLanes(D(), sums); }, lanes);
  }

  template <class E>
  HWY_INLINE auto read(const E& elements, const Part& tap) const {
    return array_of<kVectors>([&](int64_t i) SIMD_INLINE {
      elements.fetch(planes.start(elements, i) + tap.offset, kAll, tile.ahead);
      return elements.load(D(), planes.start(elements, i) + tap.offset, tap.lanes);
    });
  }
  template <class E, class Values>
  HWY_INLINE void store(const E& elements, const Values& values) const {
    HWY_UNROLL(4)
    for (size_t i = 0; i < kVectors; ++i) elements.store(values[i], planes.start(elements, i) + pixel, 1);
  }
};

template <class Reducer>
HWY_FLATTEN void along_window(const PoolTile& shared) {
  PoolTile tile = shared;
  const PoolAxis& width = tile.axes[2];
  Planes::for_each(tile, [&](Planes planes) SIMD_INLINE {
    PoolRow::for_each<Reducer>(tile, [&](PoolRow row) SIMD_INLINE {
      Lines<Reducer, 0> lines(tile, row);
      for (int64_t x = 0; x < width.targets.size(); ++x) {
        WindowTaps<Reducer> taps{tile, lines, planes, width.windows[x], row.target + width.targets.begin + x};
        Reducer::reduce(taps, tile.operands);
      }
    });
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
