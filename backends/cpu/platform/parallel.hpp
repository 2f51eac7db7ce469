// The parallel loop of the CPU kernels.
#pragma once

#include <kernels/types.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace kernels::cpu {

constexpr int64_t ceil_div(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }
// Where part `index` starts, when [0, count) is cut into parts whose sizes differ by at most one.
constexpr int64_t share_begin(int64_t count, int64_t parts, int64_t index) {
  return count / parts * index + std::min(index, count % parts);
}

// Runs the tasks on a team of OpenMP's threads, in the caller's floating-point mode. Inside a parallel region
// it runs them on the calling thread.
void openmp_parallel_for(int32_t threads, size_t tasks, KernelsTask task, void* argument);

// While it lasts, this thread's loops run on a lent pool; or with null, on OpenMP.
class PoolScope {
 public:
  explicit PoolScope(const KernelsThreadPool* pool);
  ~PoolScope();
  PoolScope(const PoolScope&) = delete;
  PoolScope& operator=(const PoolScope&) = delete;

 private:
  const KernelsThreadPool*& current_;
  const KernelsThreadPool* before_;
};

// Splits [0, items) into one range per worker when a kernel is prepared. The split does not depend on which
// threads run the workers, or in what order, so neither do the results.
class ParallelLoop {
 public:
  ParallelLoop() = default;
  // `item_cost` is the bytes that an item reads and writes, or a cost of about the same time (4
  // floating-point operations count as a byte). Work too small to repay waking a thread gets one worker.
  ParallelLoop(int threads, int64_t items, double item_cost);

  int workers() const { return workers_; }
  int64_t items() const { return items_; }
  int64_t begin(int worker) const { return share_begin(items_, workers_, worker); }

  // Calls body(begin, end, worker) once for each worker, in the caller's floating-point mode. The body must
  // not throw.
  template <class Body>
  void run(const Body& body) const {
    run_erased(&body, [](const void* erased, int64_t first, int64_t end, int worker) noexcept {
      (*static_cast<const Body*>(erased))(first, end, worker);
    });
  }

  // The workspace that gives each worker `bytes` on cache lines of its own, and a worker's part of it.
  size_t workspace_bytes(size_t bytes) const { return workers_ * padded(bytes); }
  template <class T>
  static T* workspace_of(int worker, void* workspace, size_t bytes) {
    return static_cast<T*>(static_cast<void*>(static_cast<char*>(workspace) + worker * padded(bytes)));
  }
  // A worker's `bytes`, and after them room that keeps the CPU's prefetching of its rows out of the next
  // worker's. That is left out where the workspace would exceed `limit`.
  size_t guarded(size_t bytes, int64_t row_bytes, size_t limit) const;

 private:
  using Call = void (*)(const void*, int64_t, int64_t, int) noexcept;

  static size_t padded(size_t bytes) { return (bytes + 127) / 128 * 128; }
  void run_erased(const void* body, Call call) const;

  int64_t items_ = 0;
  int threads_ = 1;  // of the OpenMP team
  int workers_ = 1;
};

}  // namespace kernels::cpu
