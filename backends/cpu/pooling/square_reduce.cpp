// The 3x3 passes that reduce windows: forward ones, and the average's gradient at stride 1.
//
// A rule reduces a line's taps `across`, and three such results `down`.
#include <functional>

#define HWY_TARGET_INCLUDE "pooling/square_reduce.cpp"
#include <hwy/foreach_target.h>

#include "pooling/square_walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// What a rule does not say otherwise.
template <class T>
struct SumRule {
  static constexpr bool kSums = true;  // so a missing line is zeros, and not its neighbour again

  explicit SumRule(const SquareWork& /*work*/) {}
  void start(int64_t /*row*/) {}  // the first of a step's two

  hn::Mask<Tag<T>> doubt = hn::MaskFalse(Tag<T>());
};

template <class T>
struct Max : SumRule<T> {
  static constexpr bool kSums = false;
  using SumRule<T>::SumRule;

  template <class Spot>
  HWY_INLINE Vector<T> across(const Spot& spot, const T* line) {
    const Three<T> taps = spot.taps_or_middle(line);
    // A NaN that comes first stays, so it shows in the result.
    const Vector<T> best = greatest(taps);
    this->doubt = hn::Or(this->doubt, hn::Or(hn::IsEitherNaN(taps[1], taps[2]), hn::IsNaN(best)));
    return best;
  }
  template <class Spot>
  HWY_INLINE Vector<T> down(const Spot& /*spot*/, const Three<T>& lines, int /*row*/) const {
    return greatest(lines);
  }
  static HWY_INLINE Vector<T> greatest(const Three<T>& of) {
    return later_if_greater(later_if_greater(of[0], of[1]), of[2]);
  }
};

template <class T>
struct MaxWithNaN : Max<T> {
  using Max<T>::Max;

  template <class Spot>
  HWY_INLINE Vector<T> across(const Spot& spot, const T* line) const {
    return down(spot, spot.taps_or_middle(line), 0);
  }
  template <class Spot>
  HWY_INLINE Vector<T> down(const Spot& /*spot*/, const Three<T>& of, int /*row*/) const {
    const Vector<T> leader = hn::IfThenElse(earlier_wins(of[0], of[1]), of[0], of[1]);
    return hn::IfThenElse(earlier_wins(leader, of[2]), leader, of[2]);
  }
};

template <class T>
struct Average : SumRule<T> {
  explicit Average(const SquareWork& work)
      : SumRule<T>(work), side(work.square.down), columns(number_columns<T>(work, std::identity())) {}
  void start(int64_t row) {
    divisors = array_of<2>([&](int i) { return static_cast<Compute<T>>(side.divisor(row + i)); });
  }

  template <class Spot>
  HWY_INLINE Vector<T> across(const Spot& spot, const T* line) const {
    const Three<T> taps = spot.taps_or_zero(line);
    return hn::Add(hn::Add(taps[0], taps[1]), taps[2]);
  }
  template <class Spot>
  HWY_INLINE Vector<T> down(const Spot& spot, const Three<T>& lines, int row) const {
    // In this order, both rows of a step at stride 1 share an addition.
    const Vector<T> sum = row == 0 ? hn::Add(lines[0], hn::Add(lines[1], lines[2]))
                                   : hn::Add(hn::Add(lines[0], lines[1]), lines[2]);
    return hn::Div(sum, hn::Mul(spot.of_columns(columns), hn::Set(Tag<T>(), divisors[row])));
  }

  const Side& side;
  const Compute<T>* columns;
  std::array<Compute<T>, 2> divisors;
};

template <class T>
struct AverageGrad : SumRule<T> {
  explicit AverageGrad(const SquareWork& work)
      : SumRule<T>(work),
        side(work.square.down),
        columns(number_columns<T>(work, [](Compute<T> divisor) { return 1 / divisor; })) {}
  void start(int64_t row) {
    weights = array_of<4>([&](int i) { return Compute<T>{1} / side.divisor(row - 1 + i); });
  }

  template <class Spot>
  HWY_INLINE Vector<T> across(const Spot& spot, const T* line) const {
    return weighted(spot.taps_or_zero(line),
                    [&](int i) HWY_ATTR { return spot.of_columns(columns + i - 1); });
  }
  template <class Spot>
  HWY_INLINE Vector<T> down(const Spot& /*spot*/, const Three<T>& lines, int row) const {
    return weighted(lines, [&](int i) HWY_ATTR { return hn::Set(Tag<T>(), weights[row + i]); });
  }
  template <class Weight>
  static HWY_INLINE Vector<T> weighted(const Three<T>& terms, const Weight& weight) {
    return hn::MulAdd(terms[2], weight(2), hn::MulAdd(terms[1], weight(1), hn::Mul(terms[0], weight(0))));
  }

  const Side& side;
  const Compute<T>* columns;
  std::array<Compute<T>, 4> weights;  // of a step's lines
};

template <class T>
struct Euclid : SumRule<T> {
  using SumRule<T>::SumRule;
  struct Squares {
    Vector<T> sum;
    Vector<T> bits;  // of all taps
  };

  template <class Spot>
  HWY_INLINE Squares across(const Spot& spot, const T* line) const {
    const auto [a, b, c] = spot.taps_or_zero(line);
    return {sum_of_squares(a, b, c), hn::Or3(a, b, c)};
  }
  template <class Spot>
  HWY_INLINE Vector<T> down(const Spot& /*spot*/, const std::array<Squares, 3>& lines, int /*row*/) {
    const Tag<T> d;
    const Vector<T> sum = hn::Add(hn::Add(lines[0].sum, lines[1].sum), lines[2].sum);
    if constexpr (kSquaresLeaveRange<T>) {
      const auto zeros = hn::Eq(hn::Or3(lines[0].bits, lines[1].bits, lines[2].bits), hn::Zero(d));
      const auto tiny = hn::AndNot(zeros, squares_too_small(sum));
      this->doubt = hn::Or(this->doubt, hn::Or(tiny, squares_too_large(sum)));
    }
    return hn::Sqrt(sum);
  }
  static HWY_INLINE Vector<T> sum_of_squares(Vector<T> a, Vector<T> b, Vector<T> c) {
    return hn::MulAdd(c, c, hn::MulAdd(b, b, hn::Mul(a, a)));
  }
};

// Sums each window's squares a second time, scaled if they are out of range.
template <class T>
struct ScaledEuclid : SumRule<T> {
  using SumRule<T>::SumRule;

  template <class Spot>
  HWY_INLINE Three<T> across(const Spot& spot, const T* line) const {
    return spot.taps_or_zero(line);
  }
  template <class Spot>
  HWY_INLINE Vector<T> down(const Spot& /*spot*/, const std::array<Three<T>, 3>& lines, int /*row*/) const {
    const auto sum_scaled_by = [&](Vector<T> scale) HWY_ATTR {
      const Three<T> sums = array_of<3>([&](int i) HWY_ATTR {
        return Euclid<T>::sum_of_squares(hn::Mul(lines[i][0], scale), hn::Mul(lines[i][1], scale),
                                         hn::Mul(lines[i][2], scale));
      });
      return hn::Add(hn::Add(sums[0], sums[1]), sums[2]);
    };
    const Vector<T> scale = scale_for_squares(sum_scaled_by(hn::Set(Tag<T>(), 1)));
    return hn::Div(hn::Sqrt(sum_scaled_by(scale)), scale);
  }
};

template <class Rule, class Walk>
HWY_FLATTEN bool reduce_squares(const SquareWork& work) {
  using T = typename Walk::Element;
  constexpr int kStride = Walk::kStride;
  const Square square = work.square;
  const Side down = square.down;
  const int64_t length = square.across.out * square.channels;
  const auto row_of = [&](int64_t image, int64_t row) {
    return static_cast<T*>(work.result) + (image * down.out + row) * length;
  };
  const SquareRows<Walk> sources{work, static_cast<const T*>(work.x), down.in,
                                 square.across.in * square.channels, 0};
  const Walk walk(work, row_of(work.steps.end / square.steps, work.steps.end % square.steps * 2));
  Rule rule(work);
  for_each_step(work.steps, square.steps, [&](int64_t image, int64_t step) HWY_ATTR {
    const int64_t row = 2 * step;
    const auto lines = sources.template at<3 + kStride, Rule::kSums>(image, row * kStride - down.pad);
    rule.start(row);
    walk.template reduce<Rule::kSums ? Rounding::needed : Rounding::none>(
        {row_of(image, row), row + 1 < down.out ? row_of(image, row + 1) : nullptr},
        [&](const auto& spot) HWY_ATTR {
          HWY_UNROLL(4)
          for (int i = 3 - kStride; i < 3 + kStride; ++i) spot.foresee(lines[i]);
          const auto reduced =
              array_of<3 + kStride>([&](int i) HWY_ATTR { return rule.across(spot, lines[i]); });
          return array_of<2>([&](int i) HWY_ATTR {
            return rule.down(spot, {reduced[i * kStride], reduced[i * kStride + 1], reduced[i * kStride + 2]},
                             i);
          });
        });
  });
  return hn::AllFalse(Tag<T>(), rule.doubt);
}

template <class T, class Walk>
SquareLoop loop_of(SquareRule rule) {
  if constexpr (Walk::kStride == 1) {
    if (rule == SquareRule::average_grad) return {reduce_squares<AverageGrad<T>, Walk>, Walk::kWidth};
  }
  if (rule == SquareRule::euclid) {
    if constexpr (std::is_same_v<Walk, ChannelWalk<T, Walk::kStride>>) {
      return {};
    } else if constexpr (kSquaresLeaveRange<T>) {
      return {reduce_squares<Euclid<T>, Walk>, Walk::kWidth, reduce_squares<ScaledEuclid<T>, Walk>};
    } else {
      return {reduce_squares<Euclid<T>, Walk>, Walk::kWidth};
    }
  }
  if (rule == SquareRule::max)
    return {reduce_squares<Max<T>, Walk>, Walk::kWidth, reduce_squares<MaxWithNaN<T>, Walk>};
  return {reduce_squares<Average<T>, Walk>, Walk::kWidth};
}

}  // namespace

SquareLoop square_reducer(const Square& square) {
  return with_float_type(square.dtype, [&]<class T>(std::type_identity<T>) {
    if (square.channels == 1) {
      return (square.stride == 1 ? loop_of<T, RowWalk<T, 1>> : loop_of<T, RowWalk<T, 2>>)(square.rule);
    }
    return (square.stride == 1 ? loop_of<T, ChannelWalk<T, 1>> : loop_of<T, ChannelWalk<T, 2>>)(square.rule);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::SquareLoop kernels::cpu::square_reducer(const Square& square) {
  return KERNELS_DISPATCH(square_reducer)(square);
}
#endif
