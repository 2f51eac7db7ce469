// The pass `normalize_grad`: what flows back through each set's statistics, the parameters' gradients, and
// then x_grad.
#include "norm/stages.hpp"

namespace kernels::gpu {
namespace {

constexpr size_t kScale = 1, kSavedMean = 3, kSavedVariance = 4, kYGrad = 5;

template <class T>
struct SavedStatistics {
  Numbers<T> mean, variance;
  bool inverse_deviation;
  double epsilon;

  GPU_INLINE double inverse(int64_t set) const {
    return inverse_deviation ? variance.get(set) : 1 / std::sqrt(variance.get(set) + epsilon);
  }
};

template <class T>
struct FinishSetGradients {
  SetIndex<int64_t> sets;
  SavedStatistics<T> saved;
  double set_size;
  Numbers<T> scale;
  const Moments* moments;
  SetFactors<Real<T>>* factors;

  GPU_INLINE Moments term(int64_t set, int64_t i) const {
    const int64_t width = sets.group_channels.value();
    const Moments sums = moments[set * width + i];
    const double factor = scale.get(sets.groups.take(set) * width + i, 1);
    return {sums.first * factor, sums.second * factor};
  }

  GPU_INLINE void finish(int64_t set, const Moments& sums) const {
    const double inverse = saved.inverse(set);
    factors[set] = {saved.mean.get(set), 0, static_cast<Real<T>>(inverse),
                    static_cast<Real<T>>(sums.first / set_size),
                    static_cast<Real<T>>(sums.second * inverse / set_size)};
  }
};

template <class T>
struct FinishParameterGradients {
  SetIndex<int64_t> sets;
  SavedStatistics<T> saved;
  int64_t channels;
  const Moments* moments;
  Numbers<T> scale_grad, bias_grad;

  GPU_INLINE Moments term(int64_t channel, int64_t sample) const {
    const Moments sums = moments[sample * channels + channel];
    return {sums.first, sums.second * saved.inverse(sets.set_of(sample, channel))};
  }

  GPU_INLINE void finish(int64_t channel, const Moments& sums) const {
    bias_grad.set(channel, sums.first);
    scale_grad.set(channel, sums.second);
  }
};

template <class Traits>
struct ApplyNormGradient {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Elements = Pack<T, Traits::kLanes>;

  struct Factors {
    SetFactors<Real<T>> set;
    Real<T> scale;
  };
  struct Fetched {
    Elements x, y_grad;
  };

  ChannelWalk<Traits> walk;
  SetIndex<Index> sets;
  const SetFactors<Real<T>>* factors;
  Numbers<T> scale;
  const T* x;  // null where the statistics are constants
  const T* y_grad;
  T* x_grad;

  GPU_INLINE void operator()(Index item) const {
    const auto share = walk.locate(item);
    Factors own[Traits::kLanes];
    walk.by_channel(share, own, [&](Index channel) {
      return Factors{factors[sets.set_of(share.sample, channel)], scale.get(channel, 1)};
    });
    walk.for_each_pack(
        share,
        [&](Index offset) {
          return Fetched{x ? load<Traits::kLanes>(x + offset) : Elements{},
                         load<Traits::kLanes>(y_grad + offset)};
        },
        [&](const Fetched& fetched, Index offset) {
          auto values = convert<Real<T>>(fetched.y_grad);
          GPU_UNROLL
          for (int k = 0; k < Traits::kLanes; ++k) {
            const SetFactors<Real<T>>& set = own[k].set;
            const Real<T> normalized = (convert<Real<T>>(fetched.x.lane[k]) - set.mean) * set.inverse;
            const Real<T> through = x ? set.by_mean + normalized * set.by_variance : 0;
            values.lane[k] = (values.lane[k] * own[k].scale - through) * set.inverse;
          }
          store(x_grad + offset, convert<T>(values));
        });
  }
};

}  // namespace

void NormalizeGrad::run(const Run& run) const {
  const bool wants_x = run.problem().has_output(0);
  const bool wants_parameters = run.problem().has_output(1) || run.problem().has_output(2);
  if (wants_parameters || !sets.use_global_stats)
    sum_channels(run, run.input(kSavedMean), 1, run.input(kYGrad));

  with_float(sets.dtype, [&](auto element) {
    using T = decltype(element);
    const SetIndex<int64_t> index(*this);
    const SavedStatistics<T> saved{Numbers<T>::input(run, kSavedMean), Numbers<T>::input(run, kSavedVariance),
                                   sets.inverse_deviation, sets.epsilon};
    if (wants_parameters) {
      sum_moments(run, sets.channels, sets.samples(),
                  FinishParameterGradients<T>{index, saved, sets.channels, moments(run),
                                              Numbers<T>::output(run, 1), Numbers<T>::output(run, 2)});
    }
    if (wants_x) {
      sum_moments(run, set_count(), sets.use_global_stats ? 0 : sets.group_channels(),
                  FinishSetGradients<T>{index, saved, static_cast<double>(sets.set_size()),
                                        Numbers<T>::input(run, kScale), moments(run), factors<Real<T>>(run)});
    }
  });
  if (!wants_x) return;

  with_last_stage(*this, {run.input(0), run.input(kYGrad), run.output(0)},
                  [&](auto traits, const auto& walk) {
                    using Traits = decltype(traits);
                    using T = typename Traits::Element;
                    launch(Queue::of(run), walk.items(),
                           ApplyNormGradient<Traits>{walk, SetIndex<typename Traits::Index>(*this),
                                                     factors<Real<T>>(run), Numbers<T>::input(run, kScale),
                                                     sets.use_global_stats ? nullptr : run.input<T>(0),
                                                     run.input<T>(kYGrad), run.output<T>(0)});
                  });
}

}  // namespace kernels::gpu
