#include "platform/float_mode.hpp"

#include <omp.h>

#include <atomic>
#include <optional>
#include <utility>

namespace kernels::cpu {
namespace {

const FloatMode mode_at_load = FloatMode::current();

// A worker's own mode, while it is in the caller's.
thread_local std::optional<FloatMode> own_mode;

}  // namespace

FloatMode FloatMode::at_load() { return mode_at_load; }

TeamFloatModeScope::TeamFloatModeScope(int threads) : threads_(threads) {
  if (threads == 1 || omp_in_parallel() != 0) return;
  const FloatMode wanted = FloatMode::current();
  std::atomic<bool> unusual = wanted != mode_at_load;
  const FloatModeScope for_new_threads(mode_at_load);
#pragma omp parallel num_threads(threads)
  if (omp_get_thread_num() != 0) {
    const FloatMode own = FloatMode::current();
    own_mode = own;
    if (own != wanted) {
      wanted.apply();
      unusual = true;
    }
  }
  must_restore_ = unusual;
}

TeamFloatModeScope::~TeamFloatModeScope() {
  if (!must_restore_) return;
  const FloatModeScope for_new_threads(mode_at_load);
  // A worker has no mode on record if OpenMP started it inside the scope.
#pragma omp parallel num_threads(threads_)
  if (omp_get_thread_num() != 0) std::exchange(own_mode, std::nullopt).value_or(mode_at_load).apply();
}

}  // namespace kernels::cpu
