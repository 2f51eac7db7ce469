// The two ways along a row of 3x3 windows. A walk hands a rule one spot after another, a vector of windows
// each, and stores what the rule returns for the two rows of a step.
#if defined(KERNELS_CPU_POOLING_SQUARE_WALK) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOLING_SQUARE_WALK
#undef KERNELS_CPU_POOLING_SQUARE_WALK
#else
#define KERNELS_CPU_POOLING_SQUARE_WALK
#endif

#include <cstring>

#include "platform/prefetch.hpp"
#include "pooling/lanes.hpp"
#include "pooling/square.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

template <class T>
using Three = std::array<Vector<T>, 3>;

// Channels first: the lanes are neighbouring windows. It stores whole vectors, so a row spills into the start
// of the next, which is stored afterwards or again. Rows too near the end of a tensor, or of the worker's
// part of the result, pass through the scratch.
template <class T, int kStep>
class RowWalk {
 public:
  using Element = T;
  using Order = RowLanes<T, kStep>;
  static constexpr int kStride = kStep;
  static constexpr int64_t kWidth = kLanes<T>;

  struct Spot {
    int64_t window;  // the first
    int64_t column;  // of its first tap
    int64_t state;   // where its vector lies in a row of numbers
    hn::Mask<Tag<T>> lacks_first;
    hn::Mask<Tag<T>> lacks_last;
    hn::Mask<Tag<T>> beyond;  // the row's end

    // A missing first tap may be anything, and a missing last one repeats the middle one.
    HWY_INLINE Three<T> taps(const T* line) const {
      const Three<T> found = read(line);
      return {found[0], found[1], hn::IfThenElse(lacks_last, found[1], found[2])};
    }
    HWY_INLINE Three<T> taps_or_middle(const T* line) const {
      const Three<T> found = taps(line);
      return {hn::IfThenElse(lacks_first, found[1], found[0]), found[1], found[2]};
    }
    HWY_INLINE Three<T> taps_or_zero(const T* line) const {
      const Three<T> found = read(line);
      return {hn::IfThenZeroElse(lacks_first, found[0]), found[1], hn::IfThenZeroElse(lacks_last, found[2])};
    }
    // From a row in the shape of the windows; zero beyond its end.
    HWY_INLINE Vector<T> of_windows(const T* row) const {
      return hn::IfThenZeroElse(beyond, Order::to_lanes(load(Tag<T>(), row + window)));
    }
    HWY_INLINE Vector<T> of_columns(const Compute<T>* numbers) const {
      return Order::to_lanes(hn::LoadU(Tag<T>(), numbers + window));
    }
    // A hint that the next steps use what follows a line or a row.
    HWY_INLINE void foresee(const T* line) const { prefetch(line + column, kAhead); }

   private:
    HWY_INLINE Three<T> read(const T* line) const {
      return array_of<3>([&](int i) HWY_ATTR { return Order::tap(line + column, i); });
    }
  };

  // `end` is that of the worker's part of the result.
  RowWalk(const SquareWork& work, const T* end) : work_(work), across_(work.square.across), end_(end) {
    const Tag<T> d;
    const auto last = hn::Set(typename Order::Index(), (across_.out - 1) % kWidth);
    first_lacks_ = hn::FirstN(d, across_.pad);
    beyond_ = hn::RebindMask(d, hn::Gt(Order::windows(), last));
    last_lacks_ = across_.lacks_last ? hn::RebindMask(d, hn::Eq(Order::windows(), last)) : hn::MaskFalse(d);
  }

  // Whether some elements of a tensor of `size` can be read in place.
  static bool has_slack(Range elements, int64_t size) {
    return elements.begin > 0 && elements.end + kSquareSlack <= size;
  }

  // rule(spot) gives a value for each window of two rows. They go to the rows that are not null.
  template <Rounding, class Rule>
  HWY_INLINE void reduce(const std::array<T*, 2>& rows, const Rule& rule) const {
    const Tag<T> d;
    writing(rows, across_.out, [&](const std::array<T*, 2>& to) HWY_ATTR {
      auto start = hn::Zero(d);  // of the second row
      walk([&](const Spot& spot) HWY_ATTR {
        const auto values = rule(spot);
        HWY_UNROLL(2)
        for (int i = 0; i < 2; ++i) {
          prefetch(to[i] + spot.window, kAhead);
          store(Order::from_lanes(values[i]), d, to[i] + spot.window);
        }
        if (spot.window == 0) start = values[1];
      });
      store(Order::from_lanes(start), d, to[1]);
    });
  }

  // rule(spot) gives a term for each tap of two lines. Their sums go to the rows that are not null.
  template <class Rule>
  HWY_INLINE void spread(const std::array<T*, 2>& rows, const Rule& rule) const {
    const Tag<T> d;
    const auto first_lane = hn::FirstN(d, 1);
    const auto put = [&](const std::array<Vector<T>, 2>& pair, T* row, int64_t column) HWY_ATTR {
      const Vector<T> low = hn::InterleaveEven(d, pair[0], pair[1]);
      column < 0 ? store(hn::Slide1Down(d, low), d, row) : store(low, d, row + column);
      store(hn::InterleaveOdd(d, pair[0], pair[1]), d, row + column + kWidth);
    };
    writing(rows, across_.in, [&](const std::array<T*, 2>& to) HWY_ATTR {
      std::array carried{hn::Zero(d), hn::Zero(d)};  // in the first lane: the last tap of the window before
      std::array start = carried;                    // of the second row
      walk([&](const Spot& spot) HWY_ATTR {
        const auto terms = rule(spot);
        HWY_UNROLL(2)
        for (int i = 0; i < 2; ++i) {
          const Vector<T> lasts = Order::rotated(terms[i][2]);
          const std::array pair{hn::Add(hn::IfThenElse(first_lane, carried[i], lasts), terms[i][0]),
                                terms[i][1]};
          carried[i] = lasts;
          spot.foresee(to[i]);
          put(pair, to[i], spot.column);
          if (i == 1 && spot.window == 0) start = pair;
        }
      });
      // Up to two columns are left if the windows fill their last vector.
      const int64_t column = 2 * round_up(across_.out, kWidth) - across_.pad;
      for (int i = 0; i < 2 && column < across_.in; ++i) {
        store(hn::IfThenElseZero(first_lane, carried[i]), d, to[i] + column);
      }
      put(start, to[1], -across_.pad);
    });
  }

 private:
  template <class Write>
  HWY_INLINE void writing(const std::array<T*, 2>& rows, int64_t length, const Write& write) const {
    const bool in_place = rows[0] != nullptr && rows[1] != nullptr && end_ - rows[1] >= length + kSquareSlack;
    const auto to = array_of<2>(
        [&](int i) { return HWY_LIKELY(in_place) ? rows[i] : static_cast<T*>(work_.results[i]); });
    write(to);
    for (int i = 0; i < 2 && !in_place; ++i) {
      if (rows[i] != nullptr) std::memcpy(rows[i], to[i], length * sizeof(T));
    }
  }

  template <class Visit>
  HWY_INLINE void walk(const Visit& visit) const {
    const auto none = hn::MaskFalse(Tag<T>());
    auto lacks_first = first_lacks_;
    for (int64_t x = 0; x < across_.out; x += kWidth) {
      const bool last = x + kWidth >= across_.out;
      visit(Spot{x, x * kStride - across_.pad, x, lacks_first, last ? last_lacks_ : none,
                 last ? beyond_ : none});
      lacks_first = none;
    }
  }

  const SquareWork& work_;
  Side across_;
  const T* end_;
  hn::Mask<Tag<T>> first_lacks_;
  hn::Mask<Tag<T>> last_lacks_;
  hn::Mask<Tag<T>> beyond_;
};

// Channels last: the lanes are channels of one window, and the last vector overlaps the one before it.
template <class T, int kStep>
class ChannelWalk {
 public:
  using Element = T;
  static constexpr int kStride = kStep;
  static constexpr int kParts = kPartsOf<T, Tag<T>>;
  static constexpr int64_t kWidth = kParts * kLanes<T>;

  // It offers what RowWalk's does.
  struct Spot {
    int64_t window;
    std::array<int64_t, 3> offsets;  // of the taps' pixels in a line; a missing tap has the middle one's
    int64_t target;                  // of the window's pixel
    hn::Mask<Tag<T>> lacks_first;
    hn::Mask<Tag<T>> lacks_last;
    int64_t channel;
    int64_t state;
    int part;

    HWY_INLINE Three<T> taps(const T* line) const {
      return array_of<3>([&](int i)
                             HWY_ATTR { return load_part(Tag<T>(), line + offsets[i] + channel, part); });
    }
    HWY_INLINE Three<T> taps_or_middle(const T* line) const { return taps(line); }
    HWY_INLINE Three<T> taps_or_zero(const T* line) const {
      const Three<T> found = taps(line);
      return {hn::IfThenZeroElse(lacks_first, found[0]), found[1], hn::IfThenZeroElse(lacks_last, found[2])};
    }
    HWY_INLINE Vector<T> of_windows(const T* row) const {
      return load_part(Tag<T>(), row + target + channel, part);
    }
    HWY_INLINE Vector<T> of_columns(const Compute<T>* numbers) const {
      return hn::Set(Tag<T>(), numbers[window]);
    }
    HWY_INLINE void foresee(const T* /*line*/) const {}
  };

  ChannelWalk(const SquareWork& work, const T* /*end*/)
      : left_(static_cast<Compute<T>*>(work.left)),
        across_(work.square.across),
        channels_(work.square.channels),
        padded_(round_up(channels_, kWidth)) {}

  static bool has_slack(Range /*elements*/, int64_t /*size*/) { return true; }

  template <Rounding kRounding, class Rule>
  HWY_INLINE void reduce(const std::array<T*, 2>& rows, const Rule& rule) const {
    walk(rule, [&](const Spot& spot, int64_t /*number*/, const auto& values) HWY_ATTR {
      HWY_UNROLL(2)
      for (int i = 0; i < 2; ++i) {
        if (rows[i] == nullptr) continue;
        store_parts<kRounding>([&](int part) HWY_ATTR { return values[part][i]; }, Tag<T>(),
                               rows[i] + spot.target + spot.channel);
      }
    });
  }

  template <class Rule>
  HWY_INLINE void spread(const std::array<T*, 2>& rows, const Rule& rule) const {
    const Tag<T> d;
    const auto left_at = [&](int row, int64_t number, int part) {
      return left_ + 2 * number + (row * kParts + part) * kLanes<T>;
    };
    walk(rule, [&](const Spot& spot, int64_t number, const auto& terms) HWY_ATTR {
      HWY_UNROLL(2)
      for (int i = 0; i < 2; ++i) {
        if (rows[i] == nullptr) continue;
        const auto shared = array_of<kParts>([&](int part) HWY_ATTR {
          const Vector<T> sum = hn::Add(hn::LoadU(d, left_at(i, number, part)), terms[part][i][0]);
          hn::StoreU(terms[part][i][2], d, left_at(i, number, part));
          return sum;
        });
        // A missing first tap's sum lands on the middle one, and is overwritten.
        T* to = rows[i] + spot.channel;
        store_parts<Rounding::needed>([&](int part) HWY_ATTR { return shared[part]; }, d,
                                      to + spot.offsets[0]);
        store_parts<Rounding::needed>([&](int part) HWY_ATTR { return terms[part][i][1]; }, d,
                                      to + spot.offsets[1]);
      }
    });
    // The last window's last tap, and then a column that no window holds. Both leave `left_` zero.
    for (int64_t column = 2 * across_.out - across_.pad; column < 2 * across_.out - across_.pad + 2;
         ++column) {
      for (int i = 0; i < 2 && column < across_.in; ++i) {
        for (int64_t number = 0; number < channels_ && rows[i] != nullptr; number += kWidth) {
          store_parts<Rounding::needed>(
              [&](int part) HWY_ATTR { return hn::LoadU(d, left_at(i, number, part)); }, d,
              rows[i] + column * channels_ + std::min(number, channels_ - kWidth));
        }
      }
      std::fill_n(left_, 2 * padded_, 0);
    }
  }

 private:
  // Calls use(spot, number, results of the parts), where `number` counts channels without the overlap.
  template <class Rule, class Use>
  HWY_INLINE void walk(const Rule& rule, const Use& use) const {
    const Tag<T> d;
    const auto all = hn::FirstN(d, kLanes<T>);
    for (int64_t x = 0; x < across_.out; ++x) {
      const int64_t middle = (x * kStride - across_.pad + 1) * channels_;
      const bool lacks_first = x < across_.pad;
      const bool lacks_last = x == across_.out - 1 && across_.lacks_last;
      Spot spot{x,
                {lacks_first ? middle : middle - channels_, middle, lacks_last ? middle : middle + channels_},
                x * channels_,
                lacks_first ? all : hn::MaskFalse(d),
                lacks_last ? all : hn::MaskFalse(d)};
      for (int64_t number = 0; number < channels_; number += kWidth) {
        spot.channel = std::min(number, channels_ - kWidth);
        const auto results = array_of<kParts>([&](int part) HWY_ATTR {
          spot.part = part;
          spot.state = x * padded_ + number + part * kLanes<T>;
          return rule(spot);
        });
        use(spot, number, results);
      }
    }
  }

  Compute<T>* left_;
  Side across_;
  int64_t channels_;
  int64_t padded_;  // to whole vectors
};

// A tensor's rows, for a walk to read.
template <class Walk>
struct SquareRows {
  using T = typename Walk::Element;

  const SquareWork& work;
  const T* data;
  int64_t rows;    // of an image
  int64_t length;  // of a row
  int first_slot;  // in the scratch

  // `kCount` rows of an image from `top` on. Those outside it are zeros, or else repeat the nearest one.
  template <int kCount, bool kZeros>
  HWY_INLINE std::array<const T*, kCount> at(int64_t image, int64_t top) const {
    const int64_t size = work.square.images * rows * length;
    const int64_t first = (image * rows + top) * length;
    if (HWY_LIKELY(top >= 0 && top + kCount <= rows &&
                   Walk::has_slack({first, first + kCount * length}, size))) {
      return array_of<kCount>([&](int i) { return data + first + i * length; });
    }
    return array_of<kCount>([&](int i) {
      const int64_t row = std::clamp<int64_t>(top + i, 0, rows - 1);
      const int64_t offset = first + (row - top) * length;
      if (kZeros && row != top + i) return static_cast<const T*>(work.zeros);
      if (Walk::has_slack({offset, offset + length}, size)) return data + offset;
      return static_cast<const T*>(
          std::memcpy(work.lines[first_slot + i], data + offset, length * sizeof(T)));
    });
  }
};

// Calls visit(image, step) for each of a worker's steps.
template <class Visit>
HWY_INLINE void for_each_step(Range steps, int64_t per_image, const Visit& visit) {
  int64_t image = steps.begin / per_image;
  int64_t step = steps.begin % per_image;
  for (int64_t left = steps.size(); left > 0; --left) {
    visit(image, step);
    if (++step == per_image) {
      step = 0;
      ++image;
    }
  }
}

// Fills the worker's `columns` with of(divisor) for each window of a row.
template <class T, class Of>
const Compute<T>* number_columns(const SquareWork& work, const Of& of) {
  auto* numbers = static_cast<Compute<T>*>(work.columns);
  for (int64_t x = 0; x < work.square.across.out; ++x) {
    numbers[x] = of(static_cast<Compute<T>>(work.square.across.divisor(x)));
  }
  return numbers;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
