#include "common/parallel.hpp"

#include <omp.h>

#include "common/float_mode.hpp"

namespace kernels::cpu {

// About as long as it takes to start and join a parallel region.
constexpr double kLeastWorkerCost = 64 * 1024;

ParallelLoop::ParallelLoop(int threads, int64_t items, double item_cost) : items_(items), threads_(threads) {
  const double worthwhile = static_cast<double>(items) * item_cost / kLeastWorkerCost;
  const auto most = static_cast<double>(std::min<int64_t>(threads, items));
  workers_ = std::max(1, static_cast<int>(std::min(worthwhile, most)));
}

void ParallelLoop::run_erased(const void* body, Call call) const {
  const auto serve = [&](int first, int step) {
    for (int worker = first; worker < workers_; worker += step) {
      call(body, begin(worker), begin(worker + 1), worker);
    }
  };
  if (workers_ == 1 || omp_in_parallel() != 0) {
    serve(0, 1);
    return;
  }
  const FloatMode callers_mode = FloatMode::current();
  const FloatModeScope for_new_threads(FloatMode::at_load());
  // Asks for every thread, even with fewer workers: GNU OpenMP ends the threads that a smaller team leaves
  // out.
#pragma omp parallel num_threads(threads_)
  {
    const FloatModeScope mode(callers_mode);
    serve(omp_get_thread_num(), omp_get_num_threads());
  }
}

}  // namespace kernels::cpu
