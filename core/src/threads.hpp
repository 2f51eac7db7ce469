// The threads of a plan: how many, and whose.
#pragma once

#include "core/src/context.hpp"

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

// The pools that work on some threads runs on. They point to this object, which therefore stays where it is.
class Team {
 public:
  Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  void reset(const Context& context, const Backend& backend, Threads threads);

  Threads threads() const { return threads_; }
  // The pool of a run that brings none, unless it `needs_pool`.
  const KernelsThreadPool* own_pool() const { return &pool_; }
  // `given` is the caller's pool, or null. Planning can always do without one.
  const KernelsThreadPool* pool_for_planning(const KernelsThreadPool* given) const;
  const KernelsThreadPool* pool_for_run(const KernelsThreadPool* given) const;

  bool needs_pool = false;  // with each run

 private:
  const Backend* backend_ = nullptr;
  Threads threads_;
  KernelsThreadPool pool_ = kSerialPool;
};

}  // namespace kernels::core
