// A bias's gradient, which is a sweep that only sums.
#include "conv/conv.hpp"
#include "sweep/sweep.hpp"

namespace kernels::gpu {
namespace {

template <class T>
struct SumGradient : SweepJob<T, Summand::y_grad> {
  T* bias_grad;

  GPU_INLINE void finish_channel(int64_t channel, const Moments& sums) const {
    bias_grad[channel] = convert<T>(sums.first);
  }
};

}  // namespace

BiasGrad::BiasGrad(const Problem& problem)
    : SweepPlan(problem, ChannelShape(problem.input(0), problem.layout()), problem.input(0).shape[1],
                {.channel_sums = true}) {}

void BiasGrad::run(const Run& run) const {
  with_float(dtype, [&](auto element) {
    using T = decltype(element);
    sweep(*this, run, SumGradient<T>{{}, run.output<T>(0)}, {.y_grad = run.input<T>(0)});
  });
}

}  // namespace kernels::gpu
