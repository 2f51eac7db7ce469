// The two passes of unpooling, which move values by index.
#include "pool/kernels.hpp"
#include "pool/positions.hpp"

namespace kernels::cpu {
namespace {

class IndexScatter : public Kernel {
 public:
  explicit IndexScatter(const Problem& problem)
      : scatter_(problem, problem.input(1), assigning_config(problem.dtype(), dtype_of(problem.input(1))),
                 outer_step(problem.output(0))) {
    workspace_bytes = scatter_.workspace_bytes();
  }

  void run(const Run& run) const override {
    const Batch batch = Batch::of(run.problem());
    scatter_.run(run.input(1), "indices", batch.input(run, 0), batch.output(run, 0), run.workspace());
  }

 private:
  // Indices usually come from windows that are two steps long on each axis.
  static int64_t outer_step(const DLTensor& out) {
    const auto* extent =
        std::find_if(out.shape + 2, out.shape + out.ndim - 1, [](int64_t n) { return n > 1; });
    return plane_of(out) / *extent;
  }

  Scatter scatter_;
};

class IndexGather : public Kernel {
 public:
  explicit IndexGather(const Problem& problem)
      : batch_(Batch::of(problem)),
        check_(batch_, problem.input(1), plane_of(problem.input(0)), false, problem.threads()),
        gather_(batch_, plane_of(problem.input(1)), problem.dtype(), dtype_of(problem.input(1)),
                problem.threads()) {
    workspace_bytes = check_.workspace_bytes();
  }

  void run(const Run& run) const override {
    check_.run(run.input(1), "indices", run.workspace());
    gather_.run(batch_.input(run, 0), batch_.input(run, 1), batch_.output(run, 0), {0, batch_.images}, 0);
  }

 private:
  Batch batch_;
  PositionCheck check_;
  Gather gather_;
};

}  // namespace

KernelPtr make_index_scatter(const Problem& problem) { return std::make_unique<IndexScatter>(problem); }
KernelPtr make_index_gather(const Problem& problem) { return std::make_unique<IndexGather>(problem); }

}  // namespace kernels::cpu
