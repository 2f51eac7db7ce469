// The passes softmax_forward and softmax_backward. Their runs neither allocate nor synchronise.
#pragma once

#include <kernels/passes.hpp>

#include "common/launch.hpp"

namespace kernels::gpu {

class Softmax {
 public:
  explicit Softmax(const Problem& problem) : lines_(problem) {}
  void run(const Run& run) const;

 private:
  plugin::Softmax lines_;
};

}  // namespace kernels::gpu
