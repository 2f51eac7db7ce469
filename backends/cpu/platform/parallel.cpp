#include "platform/parallel.hpp"

#include <omp.h>

#include <utility>

#include "platform/float_mode.hpp"
#include "platform/tuning.hpp"

namespace kernels::cpu {

namespace {

thread_local const KernelsThreadPool* lent_pool = nullptr;

// What a loop inside a lent pool's task runs on.
constexpr KernelsThreadPool kCallingThread{nullptr,
                                           [](void*, size_t tasks, KernelsTask task, void* argument) {
                                             openmp_parallel_for(1, tasks, task, argument);
                                           }};

template <class Task>
void call_task(void* task, size_t index) {
  (*static_cast<Task*>(task))(index);
}

}  // namespace

void openmp_parallel_for(int32_t threads, size_t tasks, KernelsTask task, void* argument) {
  const auto serve = [&](size_t first, size_t step) {
    for (size_t index = first; index < tasks; index += step) task(argument, index);
  };
  if (threads == 1 || tasks <= 1 || omp_in_parallel() != 0) return serve(0, 1);
  const FloatMode callers_mode = FloatMode::current();
  const FloatModeScope for_new_threads(FloatMode::at_load());
  // Asks for every thread, even with fewer tasks: GNU OpenMP ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(threads)
  {
    const FloatModeScope mode(callers_mode);
    serve(omp_get_thread_num(), omp_get_num_threads());
  }
}

PoolScope::PoolScope(const KernelsThreadPool* pool)
    : current_(lent_pool), before_(std::exchange(current_, pool)) {}

PoolScope::~PoolScope() { current_ = before_; }

ParallelLoop::ParallelLoop(int threads, int64_t items, double item_cost) : items_(items), threads_(threads) {
  const double worthwhile = static_cast<double>(items) * item_cost / tuning::kLeastWorkerCost;
  const auto most = static_cast<double>(std::min<int64_t>(threads, items));
  workers_ = std::max(1, static_cast<int>(std::min(worthwhile, most)));
  // OpenMP starts the whole team, however few workers there are. Small work runs in turn on the calling
  // thread.
  if (worthwhile * tuning::kThreadsPerStart < threads) threads_ = 1;
}

size_t ParallelLoop::guarded(size_t bytes, int64_t row_bytes, size_t limit) const {
  const size_t roomy = bytes + tuning::guard_bytes(row_bytes);
  return workers_ > 1 && workspace_bytes(roomy) <= limit ? roomy : bytes;
}

void ParallelLoop::run_erased(const void* body, Call call) const {
  auto work = [&](size_t index) {
    const auto worker = static_cast<int>(index);
    call(body, begin(worker), begin(worker + 1), worker);
  };
  if (workers_ == 1) return work(0);
  const KernelsThreadPool* pool = lent_pool;
  if (pool == nullptr) return openmp_parallel_for(threads_, workers_, call_task<decltype(work)>, &work);
  auto work_as_guest = [&, callers_mode = FloatMode::current()](size_t index) {
    const FloatModeScope mode(callers_mode);
    const PoolScope nested(&kCallingThread);
    work(index);
  };
  pool->parallel_for(pool->context, workers_, call_task<decltype(work_as_guest)>, &work_as_guest);
}

}  // namespace kernels::cpu
