// The passes resample and resample_grad. Their runs neither allocate nor synchronise.
#pragma once

#include <kernels/passes.hpp>

#include "common/launch.hpp"

namespace kernels::gpu {

class Resample {
 public:
  explicit Resample(const Problem& problem) : resampling_(problem) {}
  void run(const Run& run) const;

 private:
  plugin::Resampling resampling_;
};

// A gather: each input adds up the outputs that read it.
class ResampleGrad {
 public:
  explicit ResampleGrad(const Problem& problem);
  void run(const Run& run) const;

 private:
  plugin::Resampling resampling_;
  bool has_short_sums_ = true;
};

}  // namespace kernels::gpu
