// The thread count of a call that asks for none.
#pragma once

#include <omp.h>

#include <cstdlib>
#include <optional>

namespace kernels::cpu {

// OpenMP's count, unless nobody has chosen one and a CPU quota allows fewer. OpenMP's own default is a thread
// for each CPU of the affinity mask, which would spend a smaller quota early in each period and then stall.
class DefaultThreads {
 public:
  DefaultThreads() = default;
  explicit DefaultThreads(std::optional<int> cpu_quota) {
    const char* chosen = std::getenv("OMP_NUM_THREADS");
    if (!cpu_quota || (chosen != nullptr && std::strtol(chosen, nullptr, 10) > 0)) return;
    quota_ = *cpu_quota;
    unchosen_ = omp_get_num_procs();
  }

  int get() const {
    const int threads = omp_get_max_threads();
    return threads == unchosen_ && quota_ < threads ? quota_ : threads;
  }

 private:
  int quota_ = 0;
  // OpenMP does not tell whether omp_set_num_threads was called, so any other count is taken as a choice.
  int unchosen_ = 0;
};

}  // namespace kernels::cpu
