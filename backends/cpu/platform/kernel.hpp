// A prepared CPU kernel. The interface hides its dtype and instruction set, which a factory picks once per
// plan.
#pragma once

#include <algorithm>
#include <kernels/plugin.hpp>

#include "platform/parallel.hpp"

namespace kernels::cpu {

using plugin::Problem;
using plugin::require;
using plugin::Run;

// `require` says what a kernel cannot do. This says what another probably does faster, so the caller who
// names the kernel overrides it.
inline void prefer(const Problem& problem, bool condition, const char* reason) {
  require(condition || problem.named(), reason);
}

class Kernel {
 public:
  virtual ~Kernel();
  virtual void run(const Run& run) const = 0;

  size_t workspace_bytes = 0;
  size_t state_bytes = 0;
  bool keeps_filter = false;  // a constant one, so that runs never read the original
  std::string detail;
};

using KernelPtr = std::unique_ptr<Kernel>;

// Adapts a factory to plugin::kernel: kernel<Made<make_pool>>("cpu.pool", ...).
template <KernelPtr (*make)(const Problem&)>
class Made {
 public:
  explicit Made(const Problem& problem) : lent_(problem.threads_are_lent()) {
    const PoolScope scope(lent_ ? problem.raw().thread_pool : nullptr);
    kernel_ = make(problem);
  }

  void run(const Run& run) const {
    const PoolScope scope(lent_ ? run.raw().thread_pool : nullptr);
    kernel_->run(run);
  }
  bool keeps_filter() const { return kernel_->keeps_filter; }
  size_t workspace_bytes() const { return kernel_->workspace_bytes; }
  size_t state_bytes() const { return kernel_->state_bytes; }
  std::string detail() const { return kernel_->detail; }

 private:
  bool lent_;
  KernelPtr kernel_;
};

}  // namespace kernels::cpu
