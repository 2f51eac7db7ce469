// Turns a call into steps: selects kernels, lowers what has none, packs views, and lays out the workspace.
#pragma once

#include <kernels/kernel.hpp>

#include "core/src/candidates.hpp"
#include "core/src/step.hpp"

namespace kernels::core {

using Steps = std::vector<std::unique_ptr<Step>>;

class Planner final : private ops::Lowering {
 public:
  // With `frees_filter`, no step reads the caller's constant filter.
  Planner(const Target& target, StepSettings settings, bool frees_filter = false)
      : target_(target), settings_(std::move(settings)), frees_filter_(frees_filter) {}

  // `packing` marks a copy that the runtime makes for its own ends.
  void plan(ops::Call call, bool packing = false);

  Steps take_steps() { return std::move(steps_); }
  size_t workspace_bytes() const;
  // Complete up to the failure, if plan() throws.
  const std::vector<Explanation>& explanation() const { return lines_; }

 private:
  const ops::Op& op(std::string_view name) const override { return target_.registry.op(name); }
  void emit(std::string_view pass, std::vector<ops::MaybeValue> inputs, std::vector<ops::MaybeValue> outputs,
            const Attrs& attrs) override;
  ops::Value temporary(const ops::Value& like, DType dtype) override;
  void either(const std::function<void()>& preferred, const std::function<void()>& fallback) override;

  ops::Call bind_pass(std::string_view pass, std::vector<ops::MaybeValue> inputs,
                      std::vector<ops::MaybeValue> outputs, const Attrs& attrs) const;
  void select(const ops::Call& call, bool packing);
  void lower(const ops::Call& call);
  bool parts_outrank(const ops::Call& call, const Candidate& fused) const;
  void use(const Candidate& candidate, const ops::Call& call);
  bool needs_packing(const Candidate& candidate, const ops::Value& tensor, const Shape& strides) const;
  KernelsSharedFilter::Copy copy_filter(const ops::Value& filter, const Shape& strides);
  void pack(const ops::Value& from, const ops::Value& to, const std::string& what);
  int64_t reserve(int64_t bytes);
  // Runs `body`. If that declines or finds no kernel, undoes its steps and gives the reason.
  template <class Body>
  std::optional<std::string> attempt(const Body& body);
  void note(KernelsOutcome outcome, const ops::Call& call, const Candidate* candidate, std::string detail,
            size_t workspace = 0);

  Target target_;
  StepSettings settings_;
  bool frees_filter_;
  FilterCopies filter_copies_;  // so that each is made once, however many candidates decline
  Steps steps_;
  std::vector<Explanation> lines_;
  int depth_ = 0;
  // The workspace is a stack: what a step or a lowering reserves is free again after it.
  int64_t top_ = 0;
  int64_t peak_ = 0;
  // Set in a trial that only asks whether some part has a willing kernel above this priority.
  std::optional<int64_t> only_above_;
  const ops::Op* lowered_ = nullptr;  // whose parts are being emitted
};

}  // namespace kernels::core
