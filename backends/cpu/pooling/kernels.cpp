// The passes that are one sweep.
#include "pooling/kernels.hpp"

#include "pooling/sweeper.hpp"

namespace kernels::cpu {
namespace {

Sweep plan_sweep(const Problem& problem) {
  const plugin::Pooling pooling(problem);
  const std::string_view op = problem.op();
  const bool gradient = op.ends_with("_grad");
  if (op == "pool_max")
    return {pooling, problem.has_output(1) ? Reduction::argmax : Reduction::max, problem.threads()};
  if (op.starts_with("pool_avg")) {
    return {pooling, gradient ? Reduction::average_grad : Reduction::average, problem.threads(),
            !problem.flag("exclusive")};
  }
  return {pooling, gradient ? Reduction::norm_grad : Reduction::norm, problem.threads(), false,
          problem.real("norm_type")};
}

class Pool : public Kernel {
 public:
  explicit Pool(const Problem& problem)
      : sweep_(plan_sweep(problem)),
        loop_(problem.threads(), sweep_.tile_count(), sweep_.tile_cost()),
        scratch_bytes_(Sweeper::scratch_bytes(sweep_)) {
    workspace_bytes = loop_.workspace_bytes(scratch_bytes_);
    for (const AxisWindows& axis : sweep_.windows) workspace_bytes += axis.drawn_size() * sizeof(int64_t);
    detail = sweep_.method();
  }

  void run(const Run& run) const override {
    Windows windows = sweep_.windows;
    auto* starts = ParallelLoop::workspace_of<int64_t>(loop_.workers(), run.workspace(), scratch_bytes_);
    for (AxisWindows& axis : windows) {
      axis.draw(run.random_u(), starts);
      starts += axis.drawn_size();
    }
    const bool has_norm = sweep_.reduction == Reduction::norm_grad;
    const void* source = run.input(has_norm ? 2 : 0);
    const auto* base = has_norm ? run.input<std::byte>(0) : nullptr;
    auto* values = run.output<std::byte>(0);
    auto* mask = run.output<int32_t>(1);
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      Sweeper sweeper(sweep_, windows,
                      ParallelLoop::workspace_of<std::byte>(worker, run.workspace(), scratch_bytes_));
      for (int64_t number = begin; number < end; ++number) {
        const Region tile = sweep_.tile(number);
        const int64_t offset = sweep_.target.offset(tile.image, tile.channels.begin, tile.box);
        const int64_t bytes = offset * sweep_.element_size;
        sweeper.reduce(tile,
                       {source, run.input(1), advanced(base, bytes), advanced(values, bytes),
                        advanced<void>(mask, offset * sizeof(int32_t))},
                       sweep_.target);
      }
    });
  }

 private:
  Sweep sweep_;
  ParallelLoop loop_;
  size_t scratch_bytes_;
};

}  // namespace

KernelPtr make_pool(const Problem& problem) { return std::make_unique<Pool>(problem); }

}  // namespace kernels::cpu
