// The normalisation kernels, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include <kernels/passes.hpp>

#include "program/reduction.hpp"
#include "sweep/plan.hpp"

namespace kernels::gpu {

// The inputs of normalize_grad. normalize has its scale in the same place.
inline constexpr size_t kScale = 1, kSavedMean = 3, kSavedVariance = 4, kYGrad = 5;
// Only beside a smaller epsilon does it show that tiny squares lose digits in float32.
inline constexpr double kTinyEpsilon = 0x1p-70;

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

// Layer norm, where a set is a row of a matrix that fits the registers of one block. It is read once.
class NormalizeRows {
 public:
  explicit NormalizeRows(const Problem& problem);
  void run(const Run& run) const;

 private:
  plugin::Normalization sets_;
  Strands rows_;
};

// Each block takes many rows, and keeps their share of the parameters' gradients in registers.
class NormalizeRowsGrad {
 public:
  explicit NormalizeRowsGrad(const Problem& problem);
  size_t workspace_bytes() const { return totals_ ? 2 * blocks_ * sets_.channels * sizeof(float) : 0; }
  void run(const Run& run) const;

 private:
  plugin::Normalization sets_;
  Strands rows_;
  int64_t blocks_;
  std::optional<AxisReduction> totals_;  // of the blocks' shares
};

}  // namespace kernels::gpu
