// A prepared call: its steps, and what a run's tensors must look like.
#pragma once

#include "core/src/binding.hpp"
#include "core/src/planner.hpp"
#include "core/src/runtime.hpp"

namespace kernels::core {

struct PlanSettings {
  bool may_keep_filter = false;  // honour constant_filter and shared_filter
  // A copy or fill that the memory API makes: it works on the host with no plugin.
  bool utility = false;
  bool cached = false;                              // a plan of calls by name
  std::vector<Explanation>* explanation = nullptr;  // receives it, also if planning fails
};

// Immutable once made, and never moved: its kernels hold pointers into it.
class Plan {
 public:
  // `threads` are those that the plan cache has resolved, if it has.
  Plan(const KernelsRuntime& runtime, const Registry& registry, const CheckedCall& call,
       const PlanSettings& settings, Threads threads = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  void run(const RunArguments& arguments) const;

  const ops::Op& op() const { return *op_; }
  const DLTensor* descriptor(size_t slot) const { return bindings_.descriptor(slot); }
  size_t workspace_bytes() const { return workspace_bytes_; }
  const std::string& summary() const { return summary_; }
  const Context& context() const { return *context_; }
  KernelsPlanMemory memory() const;

 private:
  using Slots = std::array<KernelsBuffer, kSlotCount>;

  KernelsSharedFilter* declare_filter_constant(ops::Call& call, const CheckedCall& given,
                                               std::optional<KernelsSharedFilter>& own);
  void make_steps(const Registry& registry, Request& request, const CheckedCall& call,
                  const PlanSettings& settings, Threads threads);
  void execute(const RunArguments& arguments) const;
  void run_traced(RunArguments arguments) const;
  // For a run that needs more than its tensors bound.
  void run_in_full(RunArguments arguments) const;
  void check_constant_filter(const DLTensor& given) const;
  [[noreturn]] void throw_in_context(const Error& error) const;
  KernelsRun start_run(const KernelsRunOptions& options, Slots& slots, KernelsBuffer workspace) const;

  std::shared_ptr<Context> context_;
  const ops::Op* op_;
  const Backend* backend_;
  DLDevice device_;
  std::string description_;
  std::string summary_;
  std::vector<KernelsRunAttr> run_attrs_;
  Team team_;
  bool plain_ = true;  // a run needs nothing but its tensors bound
  size_t workspace_bytes_ = 0;
  bool reuses_workspace_ = false;
  ops::MaybeValue constant_filter_;
  bool shares_filter_ = false;
  size_t filter_bytes_ = 0;  // of its copies
  Bindings bindings_;
  Steps steps_;
};

// All of a run but for its problem and buffers, which each step sets.
[[gnu::always_inline]] inline KernelsRun Plan::start_run(const KernelsRunOptions& options, Slots& slots,
                                                         KernelsBuffer workspace) const {
  slots[kWorkspaceSlot] = workspace;
  slots[kNullSlot] = {};
  KernelsRun run;
  run.struct_size = sizeof run;
  run.stream = options.stream;
  run.random_u = 0;
  run.thread_pool = team_.own_pool();
  run.attrs = nullptr;
  run.num_attrs = 0;
  run.drew_random_u = 0;
  return run;
}

[[gnu::always_inline]] inline void Plan::execute(const RunArguments& arguments) const try {
  const KernelsRunOptions& options = *arguments.options;
  if (!plain_ || options.thread_pool != nullptr || options.num_attrs != 0) return run_in_full(arguments);
  Slots slots;
  bindings_.bind(arguments, 0, slots.data());
  KernelsRun run = start_run(options, slots, {});
  for (const auto& step : steps_) step->run(slots.data(), run);
} catch (const Error& error) {
  throw_in_context(error);
}

[[gnu::always_inline]] inline void Plan::run(const RunArguments& arguments) const {
  context_->tracing() ? run_traced(arguments) : execute(arguments);
}

// The backend that runs a call, or serves a device's memory.
const Backend* find_backend(const Registry& registry, const char* name, const DLDevice& device, bool utility);

}  // namespace kernels::core

// Plans are shared with the cache, where the values of run-time attributes are no part of the key.
struct KernelsPlan {
  std::shared_ptr<const kernels::core::Plan> plan;
  std::vector<KernelsRunAttr> attrs = {};
};
