// What the three pooling loops share: the rows of targets in a tile, the rows of sources that their windows
// cross, and the shapes of window that are unrolled.
#if defined(KERNELS_CPU_POOL_ROWS) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_ROWS
#undef KERNELS_CPU_POOL_ROWS
#else
#define KERNELS_CPU_POOL_ROWS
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
  // Whether each source has a weight, as in the gradient of an average.
  static constexpr bool kWeighted = false;
  // Whether targets that have the same window are written together.
  static constexpr bool kCopies = false;
  // Whether an unrolled loop may add the terms in another order. It may not if `reduce` can return false,
  // since the second attempt must give the same bits.
  static constexpr bool kReorders = false;
  static constexpr bool kUnrolls = true;
  // Whether it serves fractional windows, which have more shapes to unroll.
  static constexpr bool kFractional = false;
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
  int64_t line;   // its distance in pixels from the start of an image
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

// Two planes that are reduced side by side: one from each half of the tile, so that each half is
// read in order. The middle one of an odd count is done twice.
struct Planes {
  static_assert(kPlanesAtOnce == 2);

  template <class Visit>
  static HWY_INLINE void for_each(const PoolTile& tile, const Visit& visit) {
    const int64_t apart = tile.images.size() / 2;
    for (int64_t image = tile.images.begin; image + apart < tile.images.end; ++image) {
      visit(Planes{{image, image + apart}});
    }
  }

  // The offset of one of them in a tensor, where its pixels are neighbours.
  template <class E>
  HWY_INLINE int64_t start(const E& elements, size_t i) const {
    return images[i] * elements.operand.strides.image;
  }

  std::array<int64_t, kPlanesAtOnce> images;
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
