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

// The dtypes that the arithmetic is compiled for.
#ifdef KERNELS_CPU_FLOAT32_ONLY
inline constexpr DTypeSet kCompiledFloats{DType::float32};
#else
inline constexpr DTypeSet kCompiledFloats = kFloats;
#endif

// Collects the first reason why a kernel declines a problem. Most candidates of most calls decline, and an
// exception would cost more than the rest of the planning. A rare refusal may still use plugin::require.
class Objection {
 public:
  explicit Objection(const Problem& problem) : named_(problem.named()) {}

  // This says what a kernel cannot do.
  void require(bool condition, const char* reason) {
    if (!condition && reason_ == nullptr) reason_ = reason;
  }
  // This says what another probably does faster, so the caller who names the kernel overrides it.
  void prefer(bool condition, const char* reason) { require(condition || named_, reason); }

  explicit operator bool() const { return reason_ != nullptr; }
  const char* reason() const { return reason_; }

 private:
  bool named_;
  const char* reason_ = nullptr;
};

class Kernel {
 public:
  virtual ~Kernel();
  virtual void run(const Run& run) const = 0;

  size_t workspace_bytes = 0;
  size_t state_bytes = 0;
  int32_t keeps_filter = 0;  // see KernelsPrepared
  std::string detail;
};

using KernelPtr = std::unique_ptr<Kernel>;

// What a factory that may decline returns.
struct Offer {
  template <std::derived_from<Kernel> Made>
  Offer(std::unique_ptr<Made> made) : kernel(std::move(made)) {}
  Offer(const Objection& declined) : objection(declined.reason()) {}

  KernelPtr kernel;
  const char* objection = nullptr;
};

// Adapts a factory of a KernelPtr or an Offer to plugin::kernel: kernel<Made<make_pool>>("cpu.pool", ...).
template <auto make>
class Made {
 public:
  explicit Made(const Problem& problem) : lent_(problem.threads_are_lent()) {
    const PoolScope scope(lent_ ? problem.raw().thread_pool : nullptr);
    Offer offer = make(problem);
    kernel_ = std::move(offer.kernel);
    objection_ = offer.objection;
  }

  void run(const Run& run) const {
    const PoolScope scope(lent_ ? run.raw().thread_pool : nullptr);
    kernel_->run(run);
  }
  const char* objection() const { return objection_; }
  int32_t keeps_filter() const { return kernel_->keeps_filter; }
  size_t workspace_bytes() const { return kernel_->workspace_bytes; }
  size_t state_bytes() const { return kernel_->state_bytes; }
  std::string detail() const { return kernel_->detail; }

 private:
  bool lent_;
  KernelPtr kernel_;
  const char* objection_;
};

}  // namespace kernels::cpu
