// Turns a call into steps. planner.cpp selects kernels and lowers what has none, and planner_steps.cpp makes
// one kernel's step, with the copies that bring the tensors into its form.
#pragma once

#include <kernels/kernel.hpp>

#include "core/src/candidates.hpp"
#include "core/src/step.hpp"

namespace kernels::core {

using Steps = std::vector<std::unique_ptr<Step>>;

// Why a call has no plan: its kernels declined, or there are none. Most candidates of most calls decline, so
// this is a value and not an exception.
struct Refusal {
  KernelsStatus status;
  std::string reason;
};

// What planning has made so far. Once it has a refusal, nothing more is added to it.
struct Draft {
  Steps steps;
  std::vector<Explanation> lines;
  int64_t peak = 0;  // of the workspace
  std::optional<Refusal> refusal;

  size_t workspace_bytes() const;
};

// The kernels that the lines choose, and the tensors that they pack, as one line.
std::string summarize(const std::vector<Explanation>& lines);

class Planner final : private ops::Lowering {
 public:
  // With `frees_filter`, no step reads the caller's constant filter.
  Planner(const Target& target, StepSettings settings, bool frees_filter = false)
      : target_(target), settings_(std::move(settings)), frees_filter_(frees_filter) {}

  // `packing` marks a copy that the runtime makes for its own ends.
  void plan(ops::Call call, bool packing = false);

  // Its lines are complete up to a refusal or a failure.
  Draft& draft() { return draft_; }
  // Gives what `body` adds to the plan as a draft of its own. A kernel or a lowering that declines is its
  // refusal.
  Draft attempt(const std::function<void()>& body);

 private:
  // A call's tensors in the form that a candidate needs. Those that follow it with the same needs share this.
  struct Arrangement {
    Candidate first;
    std::unique_ptr<Step> step;
    std::vector<size_t> packed_inputs, packed_outputs;
    std::map<size_t, KernelsSharedFilter::Copy> filters;  // by input; null where the kernel has the caller's
    int64_t top;                                          // of the workspace, above the packed tensors
  };

  const ops::Op& op(std::string_view name) const override { return target_.registry.op(name); }
  void emit(std::string_view pass, std::vector<ops::MaybeValue> inputs, std::vector<ops::MaybeValue> outputs,
            const Attrs& attrs) override;
  ops::Value temporary(const ops::Value& like, DType dtype) override;
  void either(const std::function<void()>& preferred, const std::function<void()>& fallback) override;

  ops::Call bind_pass(std::string_view pass, std::vector<ops::MaybeValue> inputs,
                      std::vector<ops::MaybeValue> outputs, const Attrs& attrs) const;
  void select(const ops::Call& call, bool packing);
  void lower(const ops::Call& call);
  bool outranks(const Registration& kernel, const ops::Op& whole, int64_t priority) const;
  bool parts_may_outrank(const ops::Call& call, std::span<const Candidate> declined, int64_t priority) const;
  // Makes a draft that `attempt` gave a part of the plan.
  void adopt(Draft draft);
  void refuse_call(KernelsStatus status, std::string reason);
  void note(KernelsOutcome outcome, const ops::Call& call, const Candidate* candidate, std::string detail,
            size_t workspace = 0);

  void use(const Candidate& candidate, const ops::Call& call, std::optional<Arrangement>& arranged);
  Arrangement arrange(const Candidate& candidate, const ops::Call& call);
  std::optional<std::string> prepare(const Candidate& candidate, Step& step) const;
  bool needs_packing(const Candidate& candidate, const ops::Value& tensor, const Shape& strides) const;
  KernelsSharedFilter::Copy copy_filter(const ops::Value& filter, const Shape& strides);
  void pack(const ops::Value& from, const ops::Value& to, const std::string& what);
  int64_t reserve(int64_t bytes);
  size_t free_workspace() const;

  Target target_;
  StepSettings settings_;
  bool frees_filter_;
  FilterCopies filter_copies_;  // so that each is made once, however many candidates decline
  Draft draft_;
  int depth_ = 0;
  // The workspace is a stack: what a step or a lowering reserves is free again after it.
  int64_t top_ = 0;
};

// Puts a variable back when its scope ends.
template <class T>
class Restore {
 public:
  explicit Restore(T& variable) : variable_(variable), value_(variable) {}
  ~Restore() { variable_ = value_; }
  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;

 private:
  T& variable_;
  T value_;
};

}  // namespace kernels::core
