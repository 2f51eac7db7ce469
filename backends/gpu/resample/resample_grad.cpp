// The gradient of a resampling. A thread walks down the rows of out_grad that reach its band, sums each along
// the other axes, and shares that sum between two rows of its own.
#include "resample/bands.hpp"

namespace kernels::gpu {
namespace {

// A thread sums along each of three axes in turn, so each sum may have a third of the usual terms.
constexpr int64_t kMostTerms = kLongestFloatSum / 3;

// The first output whose first tap is `input` or a later one. It starts from the inverse of the coordinate.
template <class Real, class Index>
GPU_INLINE Index first_output_from(const plugin::ResampledAxis<Real, Index>& axis, Index input) {
  if (input <= 0) return 0;
  if (input >= axis.in) return axis.out;
  const Real lead = axis.sampling == plugin::Sampling::ceil  ? 1
                    : axis.sampling > plugin::Sampling::ceil ? 0.5
                                                             : 0;
  const Real guess =
      (static_cast<Real>(input) - lead - axis.offset) * axis.divisor / axis.multiplier - axis.shift;
  Index output = guess >= static_cast<Real>(axis.out) ? axis.out : guess > 0 ? static_cast<Index>(guess) : 0;
  const Index start = output;
  while (output < axis.out && axis.taps(output).first < input) ++output;
  if (output > start) return output;
  while (output > 0 && axis.taps(output - 1).first >= input) --output;
  return output;
}

template <class Traits, bool kIsLinear>
struct GatherOutputs : Bands<Traits> {
  using Base = Bands<Traits>;
  using Base::depth, Base::height, Base::width;
  using typename Base::Index, typename Base::T, typename Base::Axis;
  using Sum = typename Traits::Sum;
  using Totals = Pack<typename Traits::Total, Base::kLanes>;
  static constexpr Index kReach = kIsLinear ? 1 : 0;  // of an output, beyond its first tap

  // Adds an output's term for one input, unless its weight is 0.
  template <class Number>
  GPU_INLINE static void add(Totals& totals, const Pack<Number, Base::kLanes>& values,
                             const typename Axis::Taps& taps, Index input) {
    const Sum weight = !kIsLinear ? 1 : taps.first == input ? 1 - Sum{taps.weight} : taps.weight;
    if (weight != 0) multiply_add(totals, convert<Sum>(values), filled<Base::kLanes>(weight));
  }

  GPU_INLINE void operator()(Index item) const {
    const auto place = this->locate(item);
    const Index first_layer = first_output_from(depth, place.layer - kReach),
                end_layer = first_output_from(depth, place.layer + 1);
    const Index first_column = first_output_from(width, place.column - kReach);
    const Index columns = first_output_from(width, place.column + 1) - first_column;
    const auto line = [&](Index row) {
      Totals totals{};
      GPU_NO_UNROLL
      for (Index layer = first_layer; layer < end_layer; ++layer) {
        const Index start = (layer * height.out + row) * width.out + first_column;
        Totals along{};
        in_batches<kIsLinear ? 4 : 2>(
            columns, [&](Index i) { return place.read.load(this->from, start + i); },
            [&](const auto& values, Index i) {
              add(along, values, width.taps(first_column + i), place.column);
            });
        if (depth.out == 1 && depth.in == 1) return along;
        add(totals, along, depth.taps(layer), place.layer);
      }
      return totals;
    };

    Totals upper{}, lower{};
    Index own = place.first_row - kReach;
    GPU_NO_UNROLL
    for (Index row = first_output_from(height, own); own < place.end_row;) {
      const auto taps = row < height.out ? height.taps(row) : typename Axis::Taps{height.in, 0};
      if (taps.first == own) {
        const Totals values = line(row++);
        add(upper, values, taps, own);
        if (kIsLinear) add(lower, values, taps, own + 1);
        continue;
      }
      if (own >= place.first_row) this->write(place, own, convert<Sum>(upper));
      upper = lower;
      lower = {};
      ++own;
    }
  }
};

}  // namespace

ResampleGrad::ResampleGrad(const Problem& problem) : resampling_(problem) {
  for (const plugin::ResampledAxis<double>& axis : resampling_.axes) {
    const double inside = std::min(2 * axis.divisor / axis.multiplier, static_cast<double>(axis.out));
    const int64_t at_edges =
        std::max(first_output_from(axis, int64_t{1}), axis.out - first_output_from(axis, axis.in - 2));
    has_short_sums_ = has_short_sums_ && inside <= kMostTerms && at_edges <= kMostTerms;
  }
}

void ResampleGrad::run(const Run& run) const {
  launch_bands<GatherOutputs>(resampling_, has_short_sums_, run);
}

}  // namespace kernels::gpu
