#include "adapters/paddle/threads.hpp"

#include <dlfcn.h>

#include <algorithm>

namespace kernels::paddle {
namespace {

void (*start_team)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
int (*max_threads)();
int (*team_size)();
int (*thread_number)();

struct Job {
  size_t tasks;
  KernelsTask task;
  void* argument;
};

// Neighbouring tasks go to one thread, which then meets the same part of a tensor in the next layer.
void work(void* shared) {
  const Job& job = *static_cast<const Job*>(shared);
  const auto size = static_cast<size_t>(team_size()), number = static_cast<size_t>(thread_number());
  const auto first = [&](size_t thread) { return (job.tasks * thread + size - 1) / size; };
  for (size_t i = first(number); i < first(number + 1); ++i) job.task(job.argument, i);
}

void parallel_for(void* /*context*/, size_t tasks, KernelsTask task, void* argument) {
  Job job{tasks, task, argument};
  if (thread_count() > 1) return start_team(work, &job, 0, 0);
  for (size_t i = 0; i < tasks; ++i) task(argument, i);
}

}  // namespace

void find_threads(const char* library) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, name));
  };
  find(start_team, "GOMP_parallel");
  find(max_threads, "omp_get_max_threads");
  find(team_size, "omp_get_num_threads");
  find(thread_number, "omp_get_thread_num");
}

int thread_count() {
  return start_team == nullptr ? 1 : std::clamp<int>(max_threads(), 1, KERNELS_MAX_THREADS);
}

const KernelsThreadPool& thread_pool() {
  static constexpr KernelsThreadPool kPool{nullptr, parallel_for};
  return kPool;
}

}  // namespace kernels::paddle
