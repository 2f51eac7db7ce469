// The loops of the pooling microkernels, one for each vectorised axis. A reducer is written once, for all:
//
//   struct Reducer {
//     using Source = ...;  // the element type that it mostly reads
//     using D = ...;       // its lanes
//     static constexpr bool kGradient = ...;
//     template <class Taps> static bool reduce(const Taps& taps, const PoolOperands& operands);
//   };
//
// Common shapes of window are unrolled. There `reduce` may return false at a rare value, and the row is done
// again by a loop that is not. Locals that hold several vectors are not const, or GCC 12 keeps them in
// memory.
//
// `taps` stands for the windows of Taps::kVectors vectors of targets:
//
//   for_each(visit)            calls visit(tap) for the taps in row-major order
//   read(elements, tap)        the vectors of sources at a tap
//   tap.valid, tap.position    the lanes that have the tap, and its position in the plane
//   sum(add)                   the windows' sums, where add(sums, tap) adds a term. Such a tap may stand for
//                              sources that no window has yet been picked from, so it has only a weight
//   load(elements), store(elements, values)   at the targets
//   for_each_copy(visit)       with kCopies, calls visit(distance) for the targets that have these same
//   windows
#if defined(KERNELS_CPU_POOL_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_LOOPS
#undef KERNELS_CPU_POOL_LOOPS
#else
#define KERNELS_CPU_POOL_LOOPS
#endif

#include "microkernels/pool_lanes.hpp"
#include "platform/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// What a reducer gets unless it says otherwise.
template <class T>
struct ReducerOf {
  using Source = T;
  using D = std::conditional_t<std::is_same_v<T, AnyFloat>, Tag<double>, Tag<T>>;
  static constexpr bool kGradient = false;
  static constexpr bool kWeighted = false;
  static constexpr bool kCopies = false;
  static constexpr bool kReorders = false;  // whether unrolled sums may differ in order; not if it falls back
  static constexpr bool kUnrolls = true;
  static constexpr bool kFractional = false;  // whether it serves fractional windows, which have more shapes
};

// The shapes that are unrolled: 2x2, 2x2x2 and 3x3, and what their gradients and fractional windows consist
// of.
template <class Reducer>
constexpr bool is_unrolled(int lines, int taps) {
  if (!Reducer::kUnrolls || lines == 3 || taps == 3) return Reducer::kUnrolls && lines == taps;
  return Reducer::kGradient ? lines <= 2 : Reducer::kFractional || (lines > 1 && taps == 2);
}

// A row of targets. Its windows share their lines, which are the rows of sources that they cross.
struct PoolRow {
  const PoolWindow* slices;
  const PoolWindow* lines;
  int64_t target;  // the pixel of column 0
  int64_t copies;  // the rows from this one on that are done with it

  // The count of lines, if they can be unrolled, or 0.
  HWY_INLINE int64_t unrolled_lines() const {
    const int64_t count = slices->count * lines->count;
    return count < 4 || (count == 4 && slices->count == 2) ? count : 0;
  }

  template <class Reducer, class Visit>
  static HWY_INLINE void for_each(const PoolTile& tile, const Visit& visit) {
    const PoolAxis& depth = tile.axes[0];
    const PoolAxis& height = tile.axes[1];
    for (int64_t z = 0; z < depth.targets.size(); ++z) {
      PoolRow row{
          depth.windows + z, height.windows,
          (depth.targets.begin + z) * depth.target_pixels + height.targets.begin * height.target_pixels, 1};
      for (const PoolWindow* end = row.lines + height.targets.size(); row.lines != end;
           row.lines += row.copies) {
        if constexpr (Reducer::kCopies) {
          row.copies = row.unrolled_lines() > 1 ? 1 : std::min(row.lines->copies, end - row.lines);
        }
        visit(row);
        row.target += row.copies * height.target_pixels;
      }
    }
  }
};

// The lines of a row: kLines of them, or with 0 any number.
template <class Reducer, int kLines>
class Lines {
 public:
  using Lane = hn::TFromD<typename Reducer::D>;

  HWY_INLINE Lines(const PoolTile& tile, const PoolRow& row)
      : source(row.slices->first + row.lines->first),
        target(row.target),
        divisor(row.slices->divisor * row.lines->divisor),
        row_(row),
        row_pixels_(tile.axes[1].target_pixels),
        slices_(row.slices->count),
        lines_(slices_ == 0 ? 0 : row.lines->count),
        steps_{tile.axes[0].step, tile.axes[1].step},
        distances_{tile.axes[0].tap_pixels, tile.axes[1].tap_pixels} {
    HWY_UNROLL(4)
    for (int i = 0; i < kLines; ++i) {
      const int64_t z = kLines == 4 ? i / 2 : slices_ == 1 ? 0 : i;
      const int64_t y = kLines == 4 ? i % 2 : i - z;
      pixels_[i] = source + z * distances_[0] + y * distances_[1];
      if constexpr (Reducer::kWeighted) weights_[i] = weight(z, y);
    }
  }

  HWY_INLINE bool empty() const { return kLines == 0 && lines_ == 0; }

  // Calls visit(pixel, weight, number) for each line. The number is -1 unless they are unrolled.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    if constexpr (kLines > 0) {
      HWY_UNROLL(4)
      for (int i = 0; i < kLines; ++i) visit(pixels_[i], Reducer::kWeighted ? weights_[i] : 1, i);
    } else if (!empty()) {
      int64_t z = 0;
      do {
        int64_t y = 0;
        do {
          visit(source + z * distances_[0] + y * distances_[1], Reducer::kWeighted ? weight(z, y) : 1, -1);
        } while (++y < lines_);
      } while (++z < slices_);
    }
  }

  // Calls visit(distance) for the rows that are done together, in pixels from the first.
  template <class Visit>
  HWY_INLINE void for_each_copy(const Visit& visit) const {
    int64_t copy = 0;
    do {
      visit(copy * row_pixels_);
    } while (kLines <= 1 && ++copy < row_.copies);
  }

  // Whether a line is worth prefetching. The row before has read the first of three, and in a gradient all
  // but the last.
  static constexpr bool is_new(int number) {
    return kLines == 0 || (Reducer::kGradient ? number == kLines - 1 : kLines != 3 || number > 0);
  }

  int64_t source;
  int64_t target;
  double divisor;

 private:
  HWY_INLINE Lane weight(int64_t z, int64_t y) const {
    return static_cast<const Lane*>(row_.slices->weights)[z * steps_[0]] *
           static_cast<const Lane*>(row_.lines->weights)[y * steps_[1]];
  }

  PoolRow row_;
  int64_t row_pixels_;
  int64_t slices_;
  int64_t lines_;
  std::array<int64_t, 2> steps_;
  std::array<int64_t, 2> distances_;
  std::array<int64_t, std::max(kLines, 1)> pixels_;
  std::array<Lane, std::max(kLines, 1)> weights_;
};

template <class D>
struct Tap {
  int64_t line;   // its offset from the start of an image
  int64_t along;  // and that of the tap along the line
  hn::Vec<hn::RebindToSigned<D>> position;
  hn::Mask<D> valid;
  hn::Vec<D> weight;
  bool first;    // known to be the first of its window
  bool fetches;  // what follows it in memory should be prefetched
};

template <class D>
HWY_INLINE auto position_of(D /*d*/, int64_t pixel) {
  const hn::RebindToSigned<D> di;
  return hn::Set(di, static_cast<hn::TFromD<decltype(di)>>(pixel));
}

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
  int64_t source;  // the offset of these channels at an image's first pixel
  int64_t target;  // and at the target
  int64_t pixel;   // of the target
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
    return {line * tile.pixel,
            x * (step * tile.pixel),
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
    E line = elements.from(source + first * tile.pixel + tap.line);
    if (tap.fetches) line.fetch(tap.along, kVectors * kAll, kUnrolled ? tuning::kPoolAhead : tile.ahead);
    return vectors_at(line, tap.along);
  }
  template <class E>
  HWY_INLINE auto load(const E& elements) const {
    elements.fetch(target, kVectors * kAll, tuning::kPoolAhead);
    return vectors_at(elements, target);
  }
  template <class E, class Values>
  HWY_INLINE void store(const E& elements, const Values& values, int64_t distance = 0) const {
    HWY_UNROLL(4)
    for (int column = 0; column < kColumns; ++column) {
      const int64_t to = target + (distance + column) * tile.pixel;
      const auto* own = &values[column * kVectors];
      elements.fetch(kCopies ? to + copies * tile.pixel : to, kVectors * kAll, tuning::kPoolAhead);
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
      const int64_t target = image * tile.target_image + pixel * tile.pixel;
      const auto reduce = [&]<int kTaps, int kColumns = 1>(
                              std::integral_constant<int, kTaps>,
                              std::integral_constant<int, kColumns> = {}) SIMD_INLINE {
        using Taps = ChannelTaps<Reducer, kLines, kTaps, kGeneral, kColumns>;
        constexpr int64_t kBlock = Taps::kVectors * Taps::kAll;
        Taps taps{tile,
                  lines,
                  column.first,
                  column.count,
                  column.copies,
                  static_cast<const Lane*>(column.weights),
                  static_cast<Lane>(lines.divisor * column.divisor),
                  0,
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
          const int64_t first = kGeneral ? next : std::min(next, tile.channels.end - kBlock);
          taps.source = image * tile.source_image + first;
          taps.target = target + first;
          taps.channels = tile.channels.end - first;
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

// Returns visit(lines), with the row's count of lines as a constant, if kWanted holds for it. Otherwise
// false.
template <auto kWanted, int kLines = 1, class Visit>
HWY_INLINE bool with_unrolled_lines(int64_t lines, const Visit& visit) {
  if constexpr (kWanted(kLines)) {
    if (lines == kLines) return visit(std::integral_constant<int, kLines>());
  }
  if constexpr (kLines < 4) return with_unrolled_lines<kWanted, kLines + 1>(lines, visit);
  return false;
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

// Two planes that are reduced side by side, as offsets: one from each half of the tile, so that each half is
// read in order. The middle one of an odd count is done twice.
struct Planes {
  static_assert(kPlanesAtOnce == 2);

  template <class Visit>
  static HWY_INLINE void for_each(const PoolTile& tile, const Visit& visit) {
    const int64_t apart = tile.images.size() / 2;
    for (int64_t image = tile.images.begin; image + apart < tile.images.end; ++image) {
      visit(Planes{{image * tile.source_image, (image + apart) * tile.source_image},
                   {image * tile.target_image, (image + apart) * tile.target_image}});
    }
  }

  std::array<int64_t, kPlanesAtOnce> sources;
  std::array<int64_t, kPlanesAtOnce> targets;
};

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
        const int64_t offset = planes.sources[i / kLoaded] + tap.line + i % kLoaded * kAll;
        if (tap.fetches && i % kLoaded == 0) elements.fetch(offset, kLoaded * kAll, tuning::kPoolAhead);
        return elements.load(D(), offset, lanes_at(offset));
      });
    };
    const int64_t size = tile.source_size;
    if (!kGeneral || HWY_LIKELY(planes.sources.back() + tap.line + kLoaded * kAll <= size)) {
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
      const int64_t offset = planes.targets[i] + row.target + group.target;
      elements.fetch(offset, kAll, tuning::kPoolAhead);
      return elements.load(D(), offset, group.lanes);
    });
  }
  template <class E, class Values>
  HWY_INLINE void store(const E& elements, const Values& values, int64_t distance = 0) const {
    HWY_ASSUME(group.lanes >= 1 && group.lanes <= kAll);
    HWY_UNROLL(4)
    for (size_t i = 0; i < kVectors; ++i) {
      const int64_t offset = planes.targets[i] + row.target + group.target + distance;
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

// One window of two planes. Each lane reduces every so many taps, and the reducer then combines the lanes.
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
      elements.fetch(planes.sources[i] + tap.offset, kAll, tile.ahead);
      return elements.load(D(), planes.sources[i] + tap.offset, tap.lanes);
    });
  }
  template <class E, class Values>
  HWY_INLINE void store(const E& elements, const Values& values) const {
    HWY_UNROLL(4)
    for (size_t i = 0; i < kVectors; ++i) elements.store(values[i], planes.targets[i] + pixel, 1);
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

// The loops that take any tile.
template <class Reducer>
PoolConfig general_config() {
  using D = typename Reducer::D;
  return {
      hn::MaxLanes(D()), sizeof(hn::TFromD<D>), {across_channels<Reducer, true>}, {along_row<Reducer, 0>}};
}

// Those, and the faster ones. x86 CPUs without AVX2 are too rare to repay their code.
template <class Reducer>
PoolConfig full_config() {
  PoolConfig config = general_config<Reducer>();
  if constexpr (HWY_TARGET != HWY_SSE2) {
    config.across_channels[1] = across_channels<Reducer, false>;
    config.along_row = {along_row<Reducer, 0>, along_row<Reducer, 1>, along_row<Reducer, 2>,
                        along_row<Reducer, 3>};
  }
  return config;
}

template <class Reducer>
PoolConfig with_window_loop(PoolConfig config) {
  config.along_window = along_window<Reducer>;
  return config;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
