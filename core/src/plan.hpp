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
  Plan(const KernelsRuntime& runtime, const Registry& registry, const CheckedCall& call,
       const PlanSettings& settings, int32_t threads = 0);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  void run(const RunArguments& arguments) const;

  const DLTensor* output(size_t index) const;
  size_t workspace_bytes() const { return workspace_bytes_; }
  const std::string& summary() const { return summary_; }
  const Context& context() const { return *context_; }
  float random_u() const { return random_u_; }
  // About how much memory it holds.
  size_t footprint() const;

 private:
  using Slots = std::array<KernelsBuffer, kSlotCount>;

  void declare_filter_constant(ops::Call& call, const KernelsCall& given);
  void make_steps(const Registry& registry, Request& request, const CheckedCall& call,
                  const PlanSettings& settings, int32_t threads);
  void execute(const RunArguments& arguments) const;
  void run_traced(RunArguments arguments) const;
  // For a plan that is not `plain_`.
  void run_in_full(RunArguments arguments) const;
  void check_constant_filter(const DLTensor& given) const;
  [[noreturn]] void throw_in_context(const Error& error) const;
  void run_steps(const RunArguments& arguments, KernelsBuffer* slots, KernelsBuffer workspace) const;

  std::shared_ptr<Context> context_;
  const ops::Op* op_;
  const Backend* backend_;
  DLDevice device_;
  KernelsHost host_;
  std::string description_;
  std::string summary_;
  float random_u_;
  bool draws_u_;
  bool plain_ = true;  // a run needs nothing but its tensors bound
  size_t workspace_bytes_ = 0;
  ops::MaybeValue constant_filter_;
  Bindings bindings_;
  Steps steps_;  // last, so that kernels are released while `host_` and `context_` still stand
};

[[gnu::always_inline]] inline void Plan::run_steps(const RunArguments& arguments, KernelsBuffer* slots,
                                                   KernelsBuffer workspace) const {
  slots[kWorkspaceSlot] = workspace;
  slots[kNullSlot] = {};
  KernelsRun run;
  run.struct_size = sizeof run;
  run.stream = arguments.options->stream;
  run.random_u = draws_u_ && arguments.random_u == 0 ? context_->draw_u() : arguments.random_u;
  for (const auto& step : steps_) step->run(slots, run);
}

[[gnu::always_inline]] inline void Plan::execute(const RunArguments& arguments) const try {
  if (!plain_) return run_in_full(arguments);
  Slots slots;
  bindings_.bind(arguments, 0, slots.data());
  run_steps(arguments, slots.data(), {});
} catch (const Error& error) {
  throw_in_context(error);
}

[[gnu::always_inline]] inline void Plan::run(const RunArguments& arguments) const {
  context_->tracing() ? run_traced(arguments) : execute(arguments);
}

// The backend that runs a call, or serves a device's memory.
const Backend* find_backend(const Registry& registry, const char* name, const DLDevice& device, bool utility);

}  // namespace kernels::core

// Plans are shared with the cache, where the value of random_u is no part of the key.
struct KernelsPlan {
  std::shared_ptr<const kernels::core::Plan> plan;
  float random_u;
};
