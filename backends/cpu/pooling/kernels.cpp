// The passes that are one sweep.
#include "pooling/kernels.hpp"

#include "pooling/sweeper.hpp"

namespace kernels::cpu {
namespace {

Sweep plan_sweep(const Problem& problem) {
  const plugin::Pooling pooling(problem);
  const bool gradient = problem.direction() == plugin::Direction::input_grad;
  if (problem.reducer() == plugin::Reducer::max) {
    return {pooling, problem.has_output(1) ? Reduction::argmax : Reduction::max, problem.threads()};
  }
  if (problem.reducer() == plugin::Reducer::average) {
    return {pooling, gradient ? Reduction::average_grad : Reduction::average, problem.threads(),
            !problem.flag("exclusive")};
  }
  return {pooling, gradient ? Reduction::norm_grad : Reduction::norm, problem.threads(), false,
          problem.real("norm_type")};
}

class Pool : public Kernel {
 public:
  Pool(const Sweep& sweep, int threads) : sweep_(sweep, threads) {
    workspace_bytes = sweep_.workspace_bytes();
    detail = sweep.method();
  }

  void run(const Run& run) const override { sweep_.run(operands_of(run), run.workspace(), run.random_u()); }

 private:
  Operands operands_of(const Run& run) const {
    switch (sweep_.sweep().reduction) {
      case Reduction::norm_grad:
        return {.source = run.input(2), .norm = run.input(1), .given = run.input(0), .values = run.output(0)};
      case Reduction::average_spread:
        return {.spread = run.output(0), .given = run.input(0)};
      case Reduction::max_spread:
        return {.source = run.input(0), .spread = run.output(0), .given = run.input(2)};
      default:
        return {.source = run.input(0), .values = run.output(0), .mask = run.output(1)};
    }
  }

  ParallelSweep sweep_;
};

}  // namespace

KernelPtr make_pool(const Problem& problem) {
  if (problem.has_output(1) && problem.output(1).dtype.bits == 64) return with_wide_mask(problem, make_pool);
  return std::make_unique<Pool>(plan_sweep(problem), problem.threads());
}

KernelPtr make_pool_spread(const Problem& problem) {
  const bool average = problem.reducer() == plugin::Reducer::average;
  const Sweep sweep(plugin::Pooling(problem), average ? Reduction::average_spread : Reduction::max_spread,
                    problem.threads(), average && !problem.flag("exclusive"));
  require(sweep.spreads(),
          "needs windows that hold each input once, and enough channels or columns for vectors");
  return std::make_unique<Pool>(sweep, problem.threads());
}

}  // namespace kernels::cpu
