// The threads of a plan: how many, and whose.
#pragma once

#include "core/src/plugin.hpp"

namespace kernels::core {

struct Threads {
  int32_t count = 0;
  bool lent = false;  // they are the caller's, and not the backend's
};

inline void check_threads(int32_t threads, const char* name = "threads") {
  if (threads < 0 || threads > KERNELS_MAX_THREADS) {
    ops::refuse(name, " is ", threads, "; it must be 0 to ", int{KERNELS_MAX_THREADS});
  }
}

// Refuses a caller's pool that cannot be used, or that comes where no threads are `lent`.
inline const KernelsThreadPool* checked_pool(const KernelsThreadPool* pool, bool lent) {
  if (!lent)
    ops::refuse("thread_pool is given, but no threads are lent: set lent_threads to its size when planning");
  if (pool->parallel_for == nullptr) ops::refuse("the thread pool's parallel_for is null");
  return pool;
}

// Runs the tasks on the calling thread.
inline constexpr KernelsThreadPool kSerialPool{nullptr,
                                               [](void*, size_t tasks, KernelsTask task, void* argument) {
                                                 for (size_t i = 0; i < tasks; ++i) task(argument, i);
                                               }};

// A backend's own threads as a pool. The pool points to this object.
struct BackendThreads {
  const Backend* backend = nullptr;
  int32_t count = 1;

  KernelsThreadPool pool() {
    if (backend->parallel_for == nullptr || count == 1) return kSerialPool;
    return {this, [](void* context, size_t tasks, KernelsTask task, void* argument) {
              const auto& self = *static_cast<const BackendThreads*>(context);
              self.backend->parallel_for(self.count, tasks, task, argument);
            }};
  }
};

}  // namespace kernels::core
