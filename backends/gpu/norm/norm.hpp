// The normalisation kernels, as plugin.hpp takes them. Each direction sums over every channel, turns the sums
// into a few numbers for each set, and applies those to the image. None of their runs allocates or
// synchronises.
#pragma once

#include <kernels/passes.hpp>

#include "common/channel_walk.hpp"
#include "common/partial_sums.hpp"

namespace kernels::gpu {

// The sums of a and of a * (x - centre) over some elements. Forward, a is x - centre too; in the gradient it
// is y_grad.
struct Moments {
  double first;
  double second;
};

// What the last stage needs of a set.
template <class Number>
struct SetFactors {
  Number mean;
  Number rest;  // of the mean, which Number cannot hold with it
  Number inverse;
  Number by_mean;  // how much of the gradient flows back through the mean, and through the variance
  Number by_variance;
};

// What both directions plan. The workspace holds Moments for each sample's channels, SetFactors for each set,
// and then partial sums.
class NormalizationPass {
 public:
  explicit NormalizationPass(const Problem& problem);
  size_t workspace_bytes() const { return fixed_bytes_ + partials_.workspace_bytes(); }

  const plugin::Normalization sets;
  const ChannelShape shape;

  int64_t set_count() const { return sets.samples() * sets.groups; }
  static Moments* moments(const Run& run) { return run.workspace<Moments>(); }
  template <class Number>
  SetFactors<Number>* factors(const Run& run) const {
    return reinterpret_cast<SetFactors<Number>*>(run.workspace<char>() + moments_bytes_);
  }

  // Fills moments(run). A set's centre is centres[set * centre_step], of the statistics' dtype, or without
  // those its first element. y_grad is null in the forward pass.
  void sum_channels(const Run& run, const void* centres, int centre_step, const void* y_grad) const;

 private:
  size_t moments_bytes_;
  size_t fixed_bytes_;
  int64_t sharers_;  // threads that merge their sums of one channel within a warp
  PartialSums partials_;
};

struct Normalize : NormalizationPass {
  using NormalizationPass::NormalizationPass;
  void run(const Run& run) const;
};

struct NormalizeGrad : NormalizationPass {
  using NormalizationPass::NormalizationPass;
  void run(const Run& run) const;
};

}  // namespace kernels::gpu
