#include "depthwise/depthwise.hpp"

#define HWY_TARGET_INCLUDE "depthwise/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "depthwise/worker.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
class Depthwise : public Kernel {
 public:
  explicit Depthwise(const Plan<Real>& plan) : plan_(plan), worker_bytes_(Tiles<Real>(plan, nullptr).bytes) {
    workspace_bytes = plan.tiling.loop.workspace_bytes(worker_bytes_);
    detail = plan.tiling.describe();
  }

  void run(const Run& run) const override {
    const int64_t steps = plan_.tiling.chunk_steps;
    plan_.tiling.loop.run([&](int64_t begin, int64_t end, int index) HWY_ATTR {
      const Tiles<Real> tiles = tiles_of(run, index);
      for (int64_t chunk = begin / steps; chunk * steps < end; ++chunk) {
        const Range part{std::max<int64_t>(begin - chunk * steps, 0), std::min(end - chunk * steps, steps)};
        Worker<Real> worker(plan_, run, tiles, chunk);
        worker.work(part, part.begin == 0 ? tiles.opened_sums : tiles.continued_sums);
        if (has_sums() && part.size() == steps) worker.store_sums(tiles.opened_sums);
      }
    });
    if (has_sums()) finish_shared_chunks(run);
  }

 private:
  bool has_sums() const { return plan_.job.sums_taps || plan_.job.sums_source; }

  Tiles<Real> tiles_of(const Run& run, int worker) const {
    return {plan_, ParallelLoop::workspace_of<void>(worker, run.workspace(), worker_bytes_)};
  }

  // Adds up, in a fixed order, the gradients of each chunk that several workers had steps of.
  void finish_shared_chunks(const Run& run) const {
    const ParallelLoop& loop = plan_.tiling.loop;
    const int64_t steps = plan_.tiling.chunk_steps;
    for (int next = 1; next < loop.workers();) {
      if (loop.begin(next) % steps == 0) {
        ++next;
        continue;
      }
      const int64_t chunk = loop.begin(next) / steps;
      const Tiles<Real> opener = tiles_of(run, next - 1);
      const Worker<Real> worker(plan_, run, opener, chunk);
      for (; loop.begin(next) / steps == chunk; ++next) {
        worker.add_sums(tiles_of(run, next).continued_sums, opener.opened_sums);
      }
      worker.store_sums(opener.opened_sums);
    }
  }

  Plan<Real> plan_;
  size_t worker_bytes_;
};

template <class T, class Real = Compute<T>>
struct TypedDepthwise : Depthwise<Real> {
  TypedDepthwise(const Job& job, int threads)
      : Depthwise<Real>({.job = job,
                         .tiling = Tiling(job, kLanes<T>, kLanes<T> * sizeof(Real), threads),
                         .source = Format<Real>::template of<T>(job.layout, job.channels, job.source_plane()),
                         .target = Format<Real>::template of<T>(job.layout, job.channels, job.target_plane()),
                         .filter = Format<Real>::template of<T>(Layout::NCHW, job.channels, job.taps()),
                         .bias = Format<Real>::template of<T>(Layout::NCHW, job.channels, 1)}) {}
};

template <class T>
using DepthwiseOf = TypedDepthwise<T>;

}  // namespace

KernelPtr make_depthwise(const Problem& problem) {
  return make_for_dtype<DepthwiseOf>(problem.dtype(), Job(problem), problem.threads());
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_depthwise)
