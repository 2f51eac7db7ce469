// The gradients of 3x3 windows at stride 2. A step takes a row of windows, and finishes their first two
// lines; the third line's share waits for the next step, whose first line it is. So each element is written
// once.
//
// A rule divides a window's gradient `down` among its lines, and a line's share `across` among its taps.
#include <functional>
#include <limits>

#define HWY_TARGET_INCLUDE "pooling/square_spread.cpp"
#include <hwy/foreach_target.h>

#include "pooling/square_walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// The rows that a step reads.
template <class T>
struct Step {
  int64_t row;
  std::array<const T*, 3> lines;  // a missing one repeats the middle one
  const T* out_grad;
  const T* out;
  const T* out_grad_above;  // of the row of windows before this one
  const T* out_above;
  hn::Mask<Tag<T>> lacks_first;  // line
};

// Which of three values is the first greatest, where NaN beats every number.
template <class T>
class Contest {
 public:
  Contest() = default;
  HWY_INLINE Contest(const Three<T>& values, hn::Mask<Tag<T>> lacks_first)
      : first_stays_(hn::AndNot(lacks_first, earlier_wins(values[0], values[1]))) {
    const Vector<T> leader = hn::IfThenElse(first_stays_, values[0], values[1]);
    leader_stays_ = earlier_wins(leader, values[2]);
    best_ = hn::IfThenElse(leader_stays_, leader, values[2]);
  }

  Vector<T> best() const { return best_; }
  HWY_INLINE Three<T> award(Vector<T> prize) const {
    const Vector<T> early = hn::IfThenElseZero(leader_stays_, prize);
    return {hn::IfThenElseZero(first_stays_, early), hn::IfThenZeroElse(first_stays_, early),
            hn::IfThenZeroElse(leader_stays_, prize)};
  }

 private:
  hn::Mask<Tag<T>> first_stays_;
  hn::Mask<Tag<T>> leader_stays_;
  Vector<T> best_;
};

template <class T>
struct MaxGrad {
  static constexpr bool kReadsX = true;
  static constexpr bool kReadsOut = false;

  explicit MaxGrad(const SquareWork& /*work*/) {}
  bool trusted() const { return true; }

  template <class Spot>
  HWY_INLINE Three<T> down(const Spot& spot, const Step<T>& step) {
    lines =
        array_of<3>([&](int i) HWY_ATTR { return Contest<T>(spot.taps(step.lines[i]), spot.lacks_first); });
    // A sum that starts from zero has no negative zero.
    return Contest<T>({lines[0].best(), lines[1].best(), lines[2].best()}, step.lacks_first)
        .award(hn::Add(spot.of_windows(step.out_grad), hn::Zero(Tag<T>())));
  }
  template <class Spot>
  HWY_INLINE Three<T> across(const Spot& /*spot*/, const Step<T>& /*step*/, int line, Vector<T> share) const {
    return lines[line].award(share);
  }

  std::array<Contest<T>, 3> lines;
};

template <class T>
struct AverageGrad {
  static constexpr bool kReadsX = false;
  static constexpr bool kReadsOut = false;

  explicit AverageGrad(const SquareWork& work)
      : side(work.square.down), columns(number_columns<T>(work, std::identity())) {}
  bool trusted() const { return true; }

  template <class Spot>
  HWY_INLINE Three<T> down(const Spot& spot, const Step<T>& step) const {
    const Tag<T> d;
    const auto across = hn::Max(spot.of_columns(columns), hn::Set(d, 1));  // 0 beyond the last window
    const auto share =
        hn::Div(spot.of_windows(step.out_grad), hn::Mul(across, hn::Set(d, side.divisor(step.row))));
    return {share, share, share};
  }
  template <class Spot>
  HWY_INLINE Three<T> across(const Spot& /*spot*/, const Step<T>& /*step*/, int /*line*/,
                             Vector<T> share) const {
    return {share, share, share};
  }

  Side side;
  const Compute<T>* columns;
};

// Takes out_grad / out once for each window, which is right unless that or a product is out of range.
template <class T>
struct EuclidGrad {
  static constexpr bool kReadsX = true;
  static constexpr bool kReadsOut = true;

  explicit EuclidGrad(const SquareWork& /*work*/) {}
  bool trusted() const { return hn::AllTrue(Tag<T>(), hn::AndNot(tiny, hn::IsFinite(total))); }

  template <class Spot>
  HWY_INLINE Three<T> down(const Spot& spot, const Step<T>& step) {
    const auto [share, underflows] = quotient(spot, step);
    tiny = hn::Or(tiny, underflows);
    return {share, share, share};
  }
  template <class Spot>
  HWY_INLINE Three<T> across(const Spot& spot, const Step<T>& step, int line, Vector<T> share) {
    const Three<T> taps = spot.taps(step.lines[line]);
    const auto terms = array_of<3>([&](int i) HWY_ATTR { return product(taps[i], share); });
    total = hn::Add(total, hn::Add(hn::Add(terms[0], terms[1]), terms[2]));
    return terms;
  }

  struct Quotient {
    Vector<T> share;
    hn::Mask<Tag<T>> underflows;
  };
  template <class Spot>
  static HWY_INLINE Quotient quotient(const Spot& spot, const Step<T>& step) {
    const Tag<T> d;
    const Vector<T> norms = spot.of_windows(step.out);
    const Vector<T> gradients = spot.of_windows(step.out_grad);
    const auto idle = hn::Eq(norms, hn::Zero(d));
    const Vector<T> share = hn::IfThenZeroElse(idle, hn::Div(gradients, norms));
    const auto subnormal = hn::Lt(hn::Abs(share), hn::Set(d, std::numeric_limits<Compute<T>>::min()));
    return {share, hn::AndNot(hn::Or(idle, hn::Eq(gradients, hn::Zero(d))), subnormal)};
  }
  // Added to zero, so that an element in no window does not take the sign of its x.
  static HWY_INLINE Vector<T> product(Vector<T> x, Vector<T> share) {
    return hn::MulAdd(x, share, hn::Zero(Tag<T>()));
  }

  hn::Mask<Tag<T>> tiny = hn::MaskFalse(Tag<T>());
  Vector<T> total = hn::Zero(Tag<T>());
};

// Replaces each of those terms that is out of range with out_grad * (x / out), summed over its windows.
template <class T>
struct EuclidGradInRange : EuclidGrad<T> {
  using Fast = EuclidGrad<T>;
  using Fast::Fast;

  // A share that underflows becomes NaN, so that its terms show it, in the next step too.
  template <class Spot>
  HWY_INLINE Three<T> down(const Spot& spot, const Step<T>& step) const {
    const auto [quotient, underflows] = Fast::quotient(spot, step);
    const Vector<T> share = hn::IfThenElse(underflows, hn::NaN(Tag<T>()), quotient);
    return {share, share, share};
  }
  template <class Spot>
  HWY_INLINE Three<T> across(const Spot& spot, const Step<T>& step, int line, Vector<T> share) const {
    const Tag<T> d;
    const Three<T> taps = spot.taps(step.lines[line]);
    return array_of<3>([&](int i) HWY_ATTR {
      const Vector<T> usual = Fast::product(taps[i], share);
      if (HWY_LIKELY(hn::AllTrue(d, hn::IsFinite(usual)))) return usual;
      const auto add_window = [&](const T* out, const T* out_grad, Vector<T> sum) HWY_ATTR {
        const Vector<T> norms = spot.of_windows(out);
        const Vector<T> term = hn::Mul(spot.of_windows(out_grad), hn::Div(taps[i], norms));
        return hn::Add(sum, hn::IfThenZeroElse(hn::Eq(norms, hn::Zero(d)), term));
      };
      const Vector<T> above =
          line == 0 ? add_window(step.out_above, step.out_grad_above, hn::Zero(d)) : hn::Zero(d);
      return hn::IfThenElse(hn::IsFinite(usual), usual, add_window(step.out, step.out_grad, above));
    });
  }
};

template <class Rule, class Walk>
HWY_FLATTEN bool spread_squares(const SquareWork& work) {
  using T = typename Walk::Element;
  const Tag<T> d;
  const Square square = work.square;
  const Side down = square.down;
  auto* above = static_cast<Compute<T>*>(work.above);
  const int64_t length = square.across.in * square.channels;
  const auto row_of = [&](int64_t image, int64_t row) {
    return static_cast<T*>(work.result) + (image * down.in + row) * length;
  };
  const auto windows_of = [&](const void* tensor, int slot) {
    return SquareRows<Walk>{work, static_cast<const T*>(tensor), down.out,
                            square.across.out * square.channels, slot};
  };
  const SquareRows<Walk> x{work, static_cast<const T*>(work.x), down.in, length, 0};
  const SquareRows<Walk> out = windows_of(work.out, 3), out_grad = windows_of(work.out_grad, 4);
  const int64_t end_row = std::max<int64_t>(work.steps.end % square.steps * 2 - down.pad, 0);
  const Walk walk(work, row_of(work.steps.end / square.steps, end_row));
  Rule rule(work);
  // Within an image, the step before a worker's first is taken too, for the share that it leaves.
  bool writes = work.steps.begin % square.steps == 0;
  const Range steps{work.steps.begin - (writes ? 0 : 1), work.steps.end};
  for_each_step(steps, square.steps, [&](int64_t image, int64_t row) HWY_ATTR {
    const int64_t top = 2 * row - down.pad;
    // An image's last step may have no windows, only rows to finish.
    Step<T> step{.row = row,
                 .out_grad = out_grad.template at<1, true>(image, row)[0],
                 .lacks_first = hn::FirstN(d, top < 0 ? kLanes<T> : 0)};
    if (Rule::kReadsX) step.lines = x.template at<3, false>(image, top);
    if (Rule::kReadsOut) step.out = out.template at<1, true>(image, row)[0];
    if constexpr (std::is_same_v<Rule, EuclidGradInRange<T>>) {
      step.out_above = windows_of(work.out, 5).template at<1, true>(image, row - 1)[0];
      step.out_grad_above = windows_of(work.out_grad, 6).template at<1, true>(image, row - 1)[0];
    }
    const std::array rows{writes && top >= 0 ? row_of(image, top) : nullptr,
                          writes && top + 1 < down.in ? row_of(image, top + 1) : nullptr};
    const auto starts = hn::FirstN(d, row == 0 ? kLanes<T> : 0);
    walk.spread(rows, [&](const auto& spot) HWY_ATTR {
      for (int i = 1; i < 3 && Rule::kReadsX; ++i) spot.foresee(step.lines[i]);
      const Three<T> shares = rule.down(spot, step);
      const Vector<T> waiting = hn::IfThenZeroElse(starts, hn::LoadU(d, above + spot.state));
      hn::StoreU(shares[2], d, above + spot.state);
      return std::array{rule.across(spot, step, 0, hn::Add(waiting, shares[0])),
                        rule.across(spot, step, 1, shares[1])};
    });
    writes = true;
  });
  return rule.trusted();
}

template <class T, class Walk>
SquareLoop loop_of(SquareRule rule) {
  if (rule == SquareRule::max_grad) return {spread_squares<MaxGrad<T>, Walk>, Walk::kWidth};
  if (rule == SquareRule::average_grad) return {spread_squares<AverageGrad<T>, Walk>, Walk::kWidth};
  return {spread_squares<EuclidGrad<T>, Walk>, Walk::kWidth, spread_squares<EuclidGradInRange<T>, Walk>};
}

}  // namespace

SquareLoop square_spreader(const Square& square) {
  return with_float_type(square.dtype, [&]<class T>(std::type_identity<T>) {
    return (square.channels == 1 ? loop_of<T, RowWalk<T, 2>> : loop_of<T, ChannelWalk<T, 2>>)(square.rule);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::SquareLoop kernels::cpu::square_spreader(const Square& square) {
  return KERNELS_DISPATCH(square_spreader)(square);
}
#endif
