// The pass `normalize_grad`: what flows back through each set's statistics, the parameters' gradients, and
// then x_grad.
#include <cmath>

#include "norm/norm.hpp"
#include "norm/numbers.hpp"
#include "sweep/sweep.hpp"

namespace kernels::gpu {
namespace {

template <class T>
struct Differentiate : SweepJob<T, Summand::gradients> {
  struct Entry {
    Real<T> mean, inverse, by_mean, by_variance, scale;
  };

  bool use_global_stats;
  bool inverse_deviation;
  double set_size;
  double epsilon;
  Numbers<T> scale, saved_mean, saved_variance, scale_grad, bias_grad;

  GPU_INLINE Origin<Real<T>> origin(int64_t set, int64_t /*first_element*/) const {
    const Real<T> saved = saved_variance.get(set);
    return {saved_mean.get(set),
            inverse_deviation ? saved : static_cast<Real<T>>(1 / std::sqrt(saved + epsilon))};
  }

  GPU_INLINE Moments weighted(int64_t channel, const Moments& sums) const {
    const double factor = scale.get(channel, 1);
    return {rounded_product(sums.first, factor), rounded_product(sums.second, factor)};
  }

  GPU_INLINE SetFactors<Real<T>> finish_set(int64_t set, int64_t first_element, const Moments& sums,
                                            bool /*writes*/) const {
    const Origin<Real<T>> saved = origin(set, first_element);
    return {saved.centre, 0, saved.inverse, static_cast<Real<T>>(sums.first / set_size),
            static_cast<Real<T>>(sums.second / set_size)};
  }

  GPU_INLINE void finish_channel(int64_t channel, const Moments& sums) const {
    bias_grad.set(channel, sums.first);
    scale_grad.set(channel, sums.second);
  }

  GPU_INLINE Entry entry(const SetFactors<Real<T>>& set, int64_t channel) const {
    return {set.mean, set.inverse, set.by_mean, set.by_variance, scale.get(channel, 1)};
  }

  // by_mean is a mean of rounded products, so this one is rounded too. Then equal gradients cancel exactly.
  GPU_INLINE Real<T> apply(const Entry& entry, Real<T> x, Real<T> y_grad) const {
    const Real<T> normalized = (x - entry.mean) * entry.inverse;
    const Real<T> through = use_global_stats ? 0 : entry.by_mean + normalized * entry.by_variance;
    return (rounded_product(y_grad, entry.scale) - through) * entry.inverse;
  }
};

}  // namespace

NormalizeGrad::NormalizeGrad(const Problem& problem)
    : NormalizationPass(problem, plugin::Normalization(problem),
                        problem.has_output(1) || problem.has_output(2), false) {}

void NormalizeGrad::run(const Run& run) const {
  with_float(dtype, [&](auto element) {
    using T = decltype(element);
    const Differentiate<T> job{{},
                               sets.use_global_stats,
                               sets.inverse_deviation,
                               static_cast<double>(sets.set_size()),
                               sets.epsilon,
                               Numbers<T>::input(run, kScale),
                               Numbers<T>::input(run, kSavedMean),
                               Numbers<T>::input(run, kSavedVariance),
                               Numbers<T>::output(run, 1),
                               Numbers<T>::output(run, 2)};
    const bool reads_x = needs.set_sums || needs.channel_sums;
    sweep(*this, run, job, {reads_x ? run.input<T>(0) : nullptr, run.input<T>(kYGrad), run.output<T>(0)});
  });
}

}  // namespace kernels::gpu
