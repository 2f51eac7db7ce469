// The pooling loop whose vectors hold the channels of one pixel. pool_loops.hpp describes its `Taps`.
#if defined(KERNELS_CPU_POOL_ACROSS_CHANNELS) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_ACROSS_CHANNELS
#undef KERNELS_CPU_POOL_ACROSS_CHANNELS
#else
#define KERNELS_CPU_POOL_ACROSS_CHANNELS
#endif

#include "microkernels/pool_rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// Two vectors of channels at one pixel, with kLines by kTaps taps, or with 0 any number. If kGeneral, it is
// one vector, which may be partial, and sums may be long. A sum may serve kColumns pixels, whose windows
// slide by one.
template <class Reducer, int kLines, int kTaps, bool kGeneral, int kColumns = 1>
struct ChannelTaps {
  using D = typename Reducer::D;
  using Lane = hn::TFromD<D>;
  static constexpr size_t kVectors = kGeneral && !std::is_same_v<typename Reducer::Source, AnyFloat> ? 1 : 2;
  static constexpr bool kUnrolled = kTaps > 0;
  static constexpr bool kCopies = Reducer::kCopies && kTaps <= 1;  // equal windows of several taps are rare
  static constexpr bool kOneTap = kLines * kTaps == 1;
  static constexpr bool kReadsOnlyWindows =
      true;  // so `valid` can be ignored where a repeated tap is harmless
  static constexpr bool kAllValid = true;
  static constexpr bool kAlongWindow = false;
  static constexpr int64_t kAll = hn::MaxLanes(D());
  static constexpr bool kPaired = !kGeneral && std::is_same_v<typename Reducer::Source, BFloat16>;

  const PoolTile& tile;
  const Lines<Reducer, kLines>& lines;
  int64_t first;  // these four are of the window along the row
  int64_t count;
  int64_t copies;
  const Lane* weights;
  Lane window_divisor;
  int64_t image;
  int64_t channel;  // the first of these vectors
  int64_t pixel;    // of the target
  int64_t channels;
  std::array<Lane, kMostUnrolledTaps + kColumns - 1> unrolled_weights;

  HWY_INLINE int64_t lanes(int64_t i) const { return kGeneral ? HWY_MAX(channels - i * kAll, 0) : kAll; }
  HWY_INLINE auto active(int64_t i) const { return hn::FirstN(D(), HWY_MIN(lanes(i), kAll)); }
  HWY_INLINE auto target_position(int64_t distance) const { return position_of(D(), pixel + distance); }
  HWY_INLINE auto first_position() const {
    return position_of(D(), lines.empty() || (!kUnrolled && count == 0) ? -1 : lines.source + first);
  }
  HWY_INLINE auto divisor() const { return hn::Set(D(), window_divisor); }

  HWY_INLINE Tap<D> tap_at(int64_t line, Lane line_weight, int number, int64_t x) const {
    const int64_t step = tile.axes[2].step;
    const Lane weight = !Reducer::kWeighted ? 1 : kUnrolled ? unrolled_weights[x] : weights[x * step];
    const bool is_new = kColumns > 1 ? x >= kTaps - 1 : Lines<Reducer, kTaps>::is_new(x);
    return {line,
            x * step,
            position_of(D(), line + first + x * step),
            hn::FirstN(D(), kAll),
            hn::Set(D(), line_weight * weight),
            number == 0 && x == 0,
            !kUnrolled || (lines.is_new(number) && is_new)};
  }
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    if (!kUnrolled && count == 0) return;
    lines.for_each([&](int64_t line, Lane weight, int number) SIMD_INLINE {
      if constexpr (kUnrolled) {
        HWY_UNROLL(3)
        for (int x = 0; x < kTaps; ++x) visit(tap_at(line, weight, number, x));
      } else {
        int64_t x = 0;
        do {
          visit(tap_at(line, weight, number, x));
        } while (++x < count);
      }
    });
  }

  template <class Add>
  HWY_INLINE auto sum(const Add& add) const {
    if constexpr (kUnrolled && Reducer::kReorders) {
      // Sums down each column of sources first. These chains are short, and neighbouring windows share them.
      auto down = array_of<kTaps + kColumns - 1>([&](int64_t x) SIMD_INLINE {
        auto part = repeated<kVectors>(hn::Set(D(), -0.0F));
        lines.for_each([&](int64_t line, Lane weight, int number)
                           SIMD_INLINE { part = add(part, tap_at(line, weight, number, x)); });
        return part;
      });
      return array_of<kColumns * kVectors>([&](int64_t i) SIMD_INLINE {
        auto total = hn::Zero(D());
        HWY_UNROLL(3)
        for (int x = 0; x < kTaps; ++x) total = hn::Add(total, down[i / kVectors + x][i % kVectors]);
        return total;
      });
    } else {
      return running_sum<D, kVectors, kGeneral>([&](const auto& step) SIMD_INLINE {
        for_each([&](const auto& tap)
                     SIMD_INLINE { step([&](auto sums) SIMD_INLINE { return add(sums, tap); }); });
      });
    }
  }

  template <class E>
  HWY_INLINE auto read(const E& elements, const Tap<D>& tap) const {
    const int64_t pitch = elements.operand.strides.pixel, along = tap.along * pitch;
    E line = elements.from(elements.operand.offset(image, first) + channel + tap.line * pitch);
    if (tap.fetches) line.fetch(along, kVectors * kAll, kUnrolled ? tuning::kPoolAhead : tile.ahead);
    return vectors_at(line, along);
  }
  template <class E>
  HWY_INLINE auto load(const E& elements) const {
    const int64_t target = elements.operand.offset(image, pixel) + channel;
    elements.fetch(target, kVectors * kAll, tuning::kPoolAhead);
    return vectors_at(elements, target);
  }
  template <class E, class Values>
  HWY_INLINE void store(const E& elements, const Values& values, int64_t distance = 0) const {
    const int64_t pitch = elements.operand.strides.pixel,
                  target = elements.operand.offset(image, pixel) + channel;
    HWY_UNROLL(4)
    for (int column = 0; column < kColumns; ++column) {
      const int64_t to = target + (distance + column) * pitch;
      const auto* own = &values[column * kVectors];
      elements.fetch(kCopies ? to + copies * pitch : to, kVectors * kAll, tuning::kPoolAhead);
      if constexpr (kPaired) {
        elements.store_pair(own[0], own[1], to);
      } else {
        elements.store(own[0], to, lanes(0));
        if constexpr (kVectors == 2) elements.store(own[1], to + kAll, lanes(1));
      }
    }
  }
  template <class Visit>
  HWY_INLINE void for_each_copy(const Visit& visit) const {
    lines.for_each_copy([&](int64_t row) SIMD_INLINE {
      int64_t copy = 0;
      do {
        visit(row + copy);
      } while (kCopies && ++copy < copies);
    });
  }

  template <class E>
  HWY_INLINE auto vectors_at(const E& elements, int64_t offset) const {
    if constexpr (kPaired) {
      return elements.load_pair(D(), offset);
    } else {
      return array_of<kVectors>([&](int64_t i)
                                    SIMD_INLINE { return elements.load(D(), offset + i * kAll, lanes(i)); });
    }
  }
};

// The columns that share the sums of their sources, where 3x3 windows slide by one. More would spill
// registers.
inline constexpr int kSlidingColumns = HWY_REGISTERS >= 32 ? 4 : 2;

HWY_INLINE bool slides_by_one(const PoolAxis& width, Range columns) {
  if (columns.size() < kSlidingColumns || width.step != 1) return false;
  const PoolWindow* windows = width.windows + columns.begin;
  bool slides = true;
  for (int i = 0; i < kSlidingColumns; ++i) {
    slides &= windows[i].count == 3 && windows[i].first == windows[0].first + i &&
              windows[i].divisor == windows[0].divisor;
  }
  return slides;
}

// Some columns of a row of one image. Where it is unrolled, it leaves other windows to the loop that is not.
template <class Reducer, int kLines, bool kGeneral>
HWY_NOINLINE HWY_FLATTEN void reduce_pixels(const PoolTile& shared, const PoolRow& row, int64_t image,
                                            Range columns) {
  using Lane = hn::TFromD<typename Reducer::D>;
  while (!columns.empty()) {
    PoolTile tile = shared;  // a copy, which no store can change
    Lines<Reducer, kLines> lines(tile, row);
    const PoolAxis& width = tile.axes[2];
    while (!columns.empty()) {
      const PoolWindow& column = width.windows[columns.begin];
      const int64_t pixel = lines.target + width.targets.begin + columns.begin;
      const auto reduce = [&]<int kTaps, int kColumns = 1>(std::integral_constant<int, kTaps>,
                                                           std::integral_constant<int, kColumns> = {})
                              SIMD_INLINE {
                                using Taps = ChannelTaps<Reducer, kLines, kTaps, kGeneral, kColumns>;
                                constexpr int64_t kBlock = Taps::kVectors * Taps::kAll;
                                Taps taps{tile,
                                          lines,
                                          column.first,
                                          column.count,
                                          column.copies,
                                          static_cast<const Lane*>(column.weights),
                                          static_cast<Lane>(lines.divisor * column.divisor),
                                          image,
                                          0,
                                          pixel,
                                          0,
                                          {}};
                                HWY_UNROLL(6)
                                for (int x = 0; Reducer::kWeighted && x < kTaps + kColumns - 1; ++x)
                                  taps.unrolled_weights[x] = taps.weights[x * width.step];
                                int64_t next = tile.channels.begin;
                                do {
                                  // A last whole block overlaps the one before it.
                                  taps.channel = kGeneral ? next : std::min(next, tile.channels.end - kBlock);
                                  taps.channels = tile.channels.end - taps.channel;
                                  if (HWY_UNLIKELY(!Reducer::reduce(taps, tile.operands))) return false;
                                  next += kBlock;
                                } while (next < tile.channels.end);
                                columns.begin += Taps::kCopies ? taps.copies : kColumns;
                                return true;
                              };
      const auto unrolled = [&]<int kTaps>(std::integral_constant<int, kTaps> taps) SIMD_INLINE {
        if constexpr (Reducer::kReorders && kLines == 3 && kTaps == 3) {
          if (slides_by_one(width, columns))
            return reduce(taps, std::integral_constant<int, kSlidingColumns>());
        }
        if constexpr (kLines > 0 && is_unrolled<Reducer>(kLines, kTaps)) return reduce(taps);
        return false;
      };
      if constexpr (kLines == 0) {
        reduce(std::integral_constant<int, 0>());
      } else if (!(column.count == 1   ? unrolled(std::integral_constant<int, 1>())
                   : column.count == 2 ? unrolled(std::integral_constant<int, 2>())
                                       : column.count == 3 && unrolled(std::integral_constant<int, 3>()))) {
        break;
      }
    }
    if constexpr (kLines > 0) {
      if (columns.empty()) return;
      const int64_t end = columns.begin + width.windows[columns.begin].copies;
      reduce_pixels<Reducer, 0, false>(shared, row, image, {columns.begin, end});
      columns.begin = end;
    }
  }
}

template <class Reducer>
constexpr bool has_unrolled_pixels(int lines) {
  return is_unrolled<Reducer>(lines, lines == 3 ? 3 : 2);
}

template <class Reducer, bool kGeneral>
void across_channels(const PoolTile& tile) {
  const Range columns{0, tile.axes[2].targets.size()};
  for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
    PoolRow::for_each<Reducer>(tile, [&](const PoolRow& row) SIMD_INLINE {
      const auto reduce = [&]<int kLines>(std::integral_constant<int, kLines>) SIMD_INLINE {
        reduce_pixels<Reducer, kLines, kGeneral>(tile, row, image, columns);
        return true;
      };
      if constexpr (!kGeneral) {
        if (with_unrolled_lines<has_unrolled_pixels<Reducer>>(row.unrolled_lines(), reduce)) return;
      }
      reduce(std::integral_constant<int, 0>());
    });
  }
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
