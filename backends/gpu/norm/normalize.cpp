// The pass `normalize`: each set's statistics, and then y.
#include "norm/stages.hpp"

namespace kernels::gpu {
namespace {

template <class T>
struct FinishSets {
  SetIndex<int64_t> sets;
  bool use_global_stats;
  bool inverse_deviation;
  bool centred_on_mean;  // of an earlier round, and not on the set's first element
  double set_size;
  double epsilon;
  double momentum;
  double correction;  // of the variance that goes into the running one
  const T* x;
  const Moments* moments;
  SetFactors<Real<T>>* factors;
  Numbers<T> running_mean, running_variance;
  Numbers<T> saved_mean, saved_variance, mean_out, variance_out;

  GPU_INLINE Moments term(int64_t set, int64_t i) const {
    return moments[set * sets.group_channels.value() + i];
  }

  GPU_INLINE void finish(int64_t set, const Moments& sums) const {
    // Only batch norm has running statistics, and there a set is a channel.
    const double old_mean = running_mean.get(set), old_variance = running_variance.get(set);
    double centre = old_mean, offset = 0, variance = old_variance;
    if (!use_global_stats) {
      centre = centred_on_mean ? factors[set].mean : convert<Real<T>>(x[sets.first_element(set)]);
      offset = sums.first / set_size;
      variance = sums.second / set_size - offset * offset;
      if (variance < 0) variance = 0;
    }
    const double mean = centre + offset, inverse = 1 / std::sqrt(variance + epsilon);
    const auto rounded = static_cast<Real<T>>(mean);
    factors[set] = {rounded, static_cast<Real<T>>(use_global_stats ? 0 : (centre - rounded) + offset),
                    static_cast<Real<T>>(inverse), 0, 0};
    saved_mean.set(set, mean);
    saved_variance.set(set, inverse_deviation ? inverse : variance);
    mean_out.set(set, use_global_stats ? old_mean : momentum * old_mean + (1 - momentum) * mean);
    variance_out.set(set, use_global_stats
                              ? old_variance
                              : momentum * old_variance + (1 - momentum) * variance * correction);
  }
};

template <class Traits>
struct ApplyNorm {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;

  struct Affine {
    Real<T> mean, rest, factor, bias;
  };

  ChannelWalk<Traits> walk;
  SetIndex<Index> sets;
  const SetFactors<Real<T>>* factors;
  Numbers<T> scale, bias;
  const T* x;
  T* y;

  GPU_INLINE void operator()(Index item) const {
    const auto share = walk.locate(item);
    Affine maps[Traits::kLanes];
    walk.by_channel(share, maps, [&](Index channel) {
      const SetFactors<Real<T>>& set = factors[sets.set_of(share.sample, channel)];
      return Affine{set.mean, set.rest, set.inverse * scale.get(channel, 1), bias.get(channel)};
    });
    walk.for_each_pack(
        share, [&](Index offset) { return load<Traits::kLanes>(x + offset); },
        [&](const Pack<T, Traits::kLanes>& elements, Index offset) {
          auto values = convert<Real<T>>(elements);
          GPU_UNROLL
          for (int k = 0; k < Traits::kLanes; ++k) {
            values.lane[k] = (values.lane[k] - maps[k].mean - maps[k].rest) * maps[k].factor + maps[k].bias;
          }
          store(y + offset, convert<T>(values));
        });
  }
};

template <class T>
void find_statistics(const NormalizationPass& pass, const Run& run) {
  const plugin::Normalization& sets = pass.sets;
  const auto size = static_cast<double>(sets.set_size());
  FinishSets<T> job{.sets = SetIndex<int64_t>(pass),
                    .use_global_stats = sets.use_global_stats,
                    .inverse_deviation = sets.inverse_deviation,
                    .centred_on_mean = false,
                    .set_size = size,
                    .epsilon = sets.epsilon,
                    .momentum = run.real("momentum"),
                    .correction = run.problem().flag("unbiased_variance") && size > 1 ? size / (size - 1) : 1,
                    .x = run.input<T>(0),
                    .moments = NormalizationPass::moments(run),
                    .factors = pass.factors<Real<T>>(run),
                    .running_mean = Numbers<T>::input(run, 3),
                    .running_variance = Numbers<T>::input(run, 4)};
  if (!sets.use_global_stats) {
    pass.sum_channels(run, nullptr, 0, nullptr);
    // The sums of float64 data have no spare digits, so they are taken again around the mean.
    if constexpr (std::is_same_v<T, double>) {
      sum_moments(run, pass.set_count(), sets.group_channels(), job);
      pass.sum_channels(run, &job.factors->mean, sizeof *job.factors / sizeof(T), nullptr);
      job.centred_on_mean = true;
    }
  }
  job.saved_mean = Numbers<T>::output(run, 1);
  job.saved_variance = Numbers<T>::output(run, 2);
  job.mean_out = Numbers<T>::output(run, 3);
  job.variance_out = Numbers<T>::output(run, 4);
  sum_moments(run, pass.set_count(), sets.use_global_stats ? 0 : sets.group_channels(), job);
}

}  // namespace

void Normalize::run(const Run& run) const {
  with_float(sets.dtype, [&](auto element) { find_statistics<decltype(element)>(*this, run); });
  if (!run.problem().has_output(0)) return;
  with_last_stage(*this, {run.input(0), run.output(0)}, [&](auto traits, const auto& walk) {
    using Traits = decltype(traits);
    using T = typename Traits::Element;
    launch(Queue::of(run), walk.items(),
           ApplyNorm<Traits>{walk, SetIndex<typename Traits::Index>(*this), factors<Real<T>>(run),
                             Numbers<T>::input(run, 1), Numbers<T>::input(run, 2), run.input<T>(0),
                             run.output<T>(0)});
  });
}

}  // namespace kernels::gpu
