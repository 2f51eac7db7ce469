// The normalisation kernels, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include <kernels/passes.hpp>

#include "sweep/plan.hpp"

namespace kernels::gpu {

// Both directions are sweeps over the same sets.
struct NormalizationPass : SweepPlan {
  NormalizationPass(const Problem& problem, const plugin::Normalization& read, bool channel_sums,
                    bool keeps_factors)
      : SweepPlan(problem, ChannelShape(problem.input(0), problem.layout(), !read.across_batch), read.groups,
                  {!read.use_global_stats, channel_sums, keeps_factors}),
        sets(read) {}

  plugin::Normalization sets;
};

struct Normalize : NormalizationPass {
  explicit Normalize(const Problem& problem);
  void run(const Run& run) const;
};

struct NormalizeGrad : NormalizationPass {
  explicit NormalizeGrad(const Problem& problem);
  void run(const Run& run) const;
};

}  // namespace kernels::gpu
