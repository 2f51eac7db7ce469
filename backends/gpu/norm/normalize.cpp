// The pass `normalize`: each set's statistics, and then y.
#include <cmath>

#include "norm/norm.hpp"
#include "norm/numbers.hpp"
#include "sweep/sweep.hpp"

namespace kernels::gpu {
namespace {

// Squares below this have lost digits in float32.
constexpr float kTinySquares = 0x1p-90F;

template <class T>
struct Standardize : SweepJob<T, Summand::deviations> {
  struct Entry {
    Real<T> mean, factor, offset;
  };

  bool use_global_stats;
  bool inverse_deviation;
  double set_size;
  double epsilon;
  double momentum;
  double correction;  // of the variance that goes into the running one
  const T* x;
  const SetFactors<Real<T>>* earlier;  // of a first sweep, if there was one
  Numbers<T> scale, bias, running_mean, running_variance;
  Numbers<T> saved_mean, saved_variance, mean_out, variance_out;

  GPU_INLINE Origin<Real<T>> origin(int64_t set, int64_t first_element) const {
    return {earlier ? earlier[set].mean : convert<Real<T>>(x[first_element]), 1};
  }

  GPU_INLINE SetFactors<Real<T>> finish_set(int64_t set, int64_t first_element, const Moments& sums,
                                            bool writes) const {
    // Only batch norm has running statistics, and there a set is a channel.
    const double old_mean = running_mean.get(set), old_variance = running_variance.get(set);
    double centre = old_mean, offset = 0, variance = old_variance;
    if (!use_global_stats) {
      centre = origin(set, first_element).centre;
      offset = sums.first / set_size;
      variance = sums.second / set_size - offset * offset;
      if (variance < 0) variance = 0;
    }
    const double mean = centre + offset, inverse = 1 / std::sqrt(variance + epsilon);
    if (writes) {
      saved_mean.set(set, mean);
      saved_variance.set(set, inverse_deviation ? inverse : variance);
      mean_out.set(set, use_global_stats ? old_mean : momentum * old_mean + (1 - momentum) * mean);
      variance_out.set(set, use_global_stats
                                ? old_variance
                                : momentum * old_variance + (1 - momentum) * variance * correction);
    }
    const auto rounded = static_cast<Real<T>>(mean);
    return {rounded, static_cast<Real<T>>(use_global_stats ? 0 : (centre - rounded) + offset),
            static_cast<Real<T>>(inverse), 0, 0};
  }

  GPU_INLINE Entry entry(const SetFactors<Real<T>>& set, int64_t channel) const {
    const Real<T> factor = set.inverse * scale.get(channel, 1), shift = bias.get(channel);
    return {set.mean, factor, set.rest == 0 ? shift : shift - set.rest * factor};
  }

  GPU_INLINE Real<T> apply(const Entry& entry, Real<T> value, Real<T> /*y_grad*/) const {
    return (value - entry.mean) * entry.factor + entry.offset;
  }
};

}  // namespace

Normalize::Normalize(const Problem& problem)
    : NormalizationPass(problem, plugin::Normalization(problem), false, problem.dtype() == DType::float64) {}

void Normalize::run(const Run& run) const {
  with_float(dtype, [&](auto element) {
    using T = decltype(element);
    const auto size = static_cast<double>(sets.set_size());
    Standardize<T> job{};
    job.least_squares = sets.epsilon < kTinyEpsilon ? kTinySquares : 0;
    job.use_global_stats = sets.use_global_stats;
    job.inverse_deviation = sets.inverse_deviation;
    job.set_size = size;
    job.epsilon = sets.epsilon;
    job.momentum = run.real("momentum");
    job.correction = run.problem().flag("unbiased_variance") && size > 1 ? size / (size - 1) : 1;
    job.x = run.input<T>(0);
    job.scale = Numbers<T>::input(run, 1);
    job.bias = Numbers<T>::input(run, 2);
    job.running_mean = Numbers<T>::input(run, 3);
    job.running_variance = Numbers<T>::input(run, 4);
    // The sums of float64 data have no spare digits, so they are taken again around the mean.
    if (needs.keeps_factors && needs.set_sums) {
      sweep(*this, run, job, {.x = job.x});
      job.earlier = run.workspace<SetFactors<Real<T>>>();
    }
    job.saved_mean = Numbers<T>::output(run, 1);
    job.saved_variance = Numbers<T>::output(run, 2);
    job.mean_out = Numbers<T>::output(run, 3);
    job.variance_out = Numbers<T>::output(run, 4);
    sweep(*this, run, job, {.x = job.x, .out = run.output<T>(0)});
  });
}

}  // namespace kernels::gpu
