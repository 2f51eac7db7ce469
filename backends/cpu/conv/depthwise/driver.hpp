// Runs a job's steps on threads, and gathers its gradients.
#if defined(KERNELS_CPU_DEPTHWISE_DRIVER) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_DRIVER
#undef KERNELS_CPU_DEPTHWISE_DRIVER
#else
#define KERNELS_CPU_DEPTHWISE_DRIVER
#endif

#include <functional>
#include <utility>

#include "conv/depthwise/job.hpp"
#include "platform/kernel.hpp"
#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using depthwise::Job;

// Hands out arrays from a worker's part of the workspace. With a null base, it only counts the bytes.
class Arena {
 public:
  explicit Arena(void* base) : base_(static_cast<char*>(base)) {}

  template <class T>
  T* take(int64_t count) {
    const size_t offset = std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), 64));
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + offset);
  }
  size_t bytes() const { return bytes_; }

 private:
  char* base_;
  size_t bytes_ = 0;
};

// Gradients being summed. The inner loops add to recent(), which goes into the compensated total in good
// time.
template <class Real>
class Sums {
 public:
  Sums(Arena& arena, int64_t size) : size_(size), recent_(arena.take<Real>(size)) {}

  void start(Real* total) {
    total_ = total;
    additions_ = 0;
    std::fill_n(total_, size_, Real{0});
    std::fill_n(recent_, size_, Real{0});
  }

  Real* recent() const { return recent_; }

  void count(int64_t additions) {
    additions_ += additions;
    if (additions_ >= kMostAdditions) settle();
  }

  void settle() {
    const Tag<Real> d;
    for (int64_t i = 0; i < size_; i += kLanes<Real>) {
      add_compensated(d, hn::Zero(d), total_ + i, recent_ + i);
    }
    additions_ = 0;
  }

  // A missing term that was multiplied by zero shows as NaN.
  bool has_nan() const {
    const Tag<Real> d;
    for (int64_t i = 0; i < size_; i += kLanes<Real>) {
      if (!hn::AllFalse(d, hn::IsNaN(hn::Load(d, total_ + i)))) return true;
    }
    return false;
  }

 private:
  static constexpr int64_t kMostAdditions = 64;

  int64_t size_;
  Real* recent_;
  Real* total_ = nullptr;
  int64_t additions_ = 0;
};

template <class Real>
HWY_INLINE void add_vectors(const Real* from, int64_t step, int64_t count, Real* sum) {
  const Tag<Real> d;
  hn::Store(hn::Add(hn::Load(d, sum), sum_vectors(d, from, step, count)), d, sum);
}

// Steps are grouped in chunks, each with gradients of its own. Every thread takes a run of consecutive steps,
// so it shares at most its first and its last chunk with others.
template <class Worker>
class Driver : public Kernel {
  using Plan = typename Worker::Plan;
  using Real = typename Plan::Real;

 public:
  explicit Driver(Plan plan) : plan_(std::move(plan)) {
    Arena arena(nullptr);
    const Totals totals(plan_, arena);
    const Worker worker(plan_, nullptr, arena);
    worker_bytes_ = arena.bytes();
    workspace_bytes = plan_.tiling.loop.workspace_bytes(worker_bytes_);
    detail = plan_.tiling.describe();
  }

  void run(const Run& run) const override {
    const int64_t steps = plan_.tiling.chunk_steps;
    plan_.tiling.loop.run([&](int64_t begin, int64_t end, int index) HWY_ATTR {
      Arena arena = arena_of(run, index);
      const Totals totals(plan_, arena);
      Worker worker(plan_, &run, arena);
      for (int64_t chunk = begin / steps; chunk * steps < end; ++chunk) {
        const Range part{std::max<int64_t>(begin - chunk * steps, 0), std::min(end - chunk * steps, steps)};
        worker.work(chunk, part, part.begin == 0 ? totals.opened : totals.continued);
        if (part.size() == steps) plan_.store_sums(run, chunk, totals.opened);
      }
    });
    finish_shared_chunks(run);
  }

 private:
  struct Totals {
    Real* opened;     // of a chunk whose first step is this thread's
    Real* continued;  // of the chunk that an earlier thread opened

    Totals(const Plan& plan, Arena& arena)
        : opened(arena.take<Real>(plan.sums_size())), continued(arena.take<Real>(plan.sums_size())) {}
  };

  Arena arena_of(const Run& run, int worker) const {
    return Arena(ParallelLoop::workspace_of<void>(worker, run.workspace(), worker_bytes_));
  }

  void finish_shared_chunks(const Run& run) const {
    const ParallelLoop& loop = plan_.tiling.loop;
    const int64_t steps = plan_.tiling.chunk_steps;
    const auto totals_of = [&](int worker) {
      Arena arena = arena_of(run, worker);
      return Totals(plan_, arena);
    };
    for (int next = 1; next < loop.workers();) {
      if (loop.begin(next) % steps == 0) {
        ++next;
        continue;
      }
      const int64_t chunk = loop.begin(next) / steps;
      Real* total = totals_of(next - 1).opened;
      for (; loop.begin(next) / steps == chunk; ++next) {
        std::transform(total, total + plan_.sums_size(), totals_of(next).continued, total, std::plus<>());
      }
      plan_.store_sums(run, chunk, total);
    }
  }

  Plan plan_;
  size_t worker_bytes_;
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
