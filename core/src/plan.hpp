// A prepared call: its steps, and what a run's tensors must look like.
#pragma once

#include "core/src/binding.hpp"
#include "core/src/planner.hpp"
#include "core/src/runtime.hpp"

namespace kernels::core {

struct PlanSettings {
  bool may_keep_filter = false;  // honour constant_filter
  // A copy or fill that the memory API makes: it works on the host with no plugin.
  bool utility = false;
  std::vector<Explanation>* explanation = nullptr;  // receives it, also if planning fails
};

// Immutable once made, and never moved: its kernels hold pointers into it.
class Plan {
 public:
  // `threads` is the count that the plan cache has resolved, or 0.
  Plan(const KernelsRuntime& runtime, const Registry& registry, const KernelsCall& call,
       const PlanSettings& settings, int32_t threads = 0);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  void run(std::span<const DLTensor* const> inputs, std::span<const DLTensor* const> outputs,
           const KernelsRunOptions& options, float random_u) const;

  const DLTensor* output(size_t index) const;
  size_t workspace_bytes() const { return workspace_bytes_; }
  const std::string& summary() const { return summary_; }
  const Context& context() const { return *context_; }
  float random_u() const { return random_u_; }
  // About how much memory it holds.
  size_t footprint() const;

 private:
  void make_steps(const Registry& registry, Request& request, const KernelsCall& call,
                  const PlanSettings& settings, int32_t threads);
  void execute(std::span<const DLTensor* const> inputs, std::span<const DLTensor* const> outputs,
               const KernelsRunOptions& options, float random_u) const;
  void run_steps(KernelsBuffer* slots, KernelsBuffer workspace, void* stream, float random_u) const;
  void run_traced(std::span<const DLTensor* const> inputs, std::span<const DLTensor* const> outputs,
                  const KernelsRunOptions& options, float random_u) const;

  std::shared_ptr<Context> context_;
  const ops::Op* op_;
  const Backend* backend_;
  DLDevice device_;
  KernelsHost host_;
  std::string description_;
  std::string summary_;
  float random_u_;
  bool draws_u_;
  size_t workspace_bytes_ = 0;
  Bindings bindings_;
  Steps steps_;  // last, so that kernels are released while `host_` and `context_` still stand
};

// The backend that runs a call, or serves a device's memory.
const Backend* find_backend(const Registry& registry, const char* name, const DLDevice& device, bool utility);

}  // namespace kernels::core

// Plans are shared with the cache, where the value of random_u is no part of the key.
struct KernelsPlan {
  std::shared_ptr<const kernels::core::Plan> plan;
  float random_u;
};
