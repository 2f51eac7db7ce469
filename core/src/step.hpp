// One prepared kernel of a plan, with the problem that it was given.
#pragma once

#include "core/src/request.hpp"
#include "core/src/shared_filter.hpp"
#include "core/src/status.hpp"
#include "core/src/threads.hpp"

namespace kernels::core {

// What the steps of a plan are made with.
struct StepSettings {
  std::shared_ptr<Context> context;
  const Backend& backend;
  KernelsProblem problem;                 // but for its op, dtype, tensors, attributes and host
  KernelsSharedFilter* filter = nullptr;  // where the constant filter's copies are, if there is one
  std::string filter_name = {};  // which view of that filter a step has, in the names of the forms it shares
};

// StepSettings::problem for a caller's options. `pool` serves while the steps are prepared.
KernelsProblem problem_for(const KernelsOptions& options, DLDevice device, Threads threads,
                           const KernelsThreadPool* pool);

// The problem points into the step, which therefore stays where it is.
class Step {
 public:
  Step(ops::Call call, const StepSettings& settings);
  ~Step();
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  // Offers the problem to a kernel, in place of any that had it before. Returns its reason if it declines,
  // and throws if it fails.
  std::optional<std::string> prepare(const Registration& kernel, int32_t threads, bool named);
  // Ends the planning, after which the filter and the planning's thread pool may go.
  void settle();
  // From now on an input is this copy of the constant filter; or with null, nothing.
  void read_from(size_t input, const KernelsSharedFilter::Copy& copy);
  void place_workspace(int64_t byte_offset) { workspace_offset_ = byte_offset; }

  const ops::Call& call() const { return call_; }
  const Registration& kernel() const { return *kernel_; }
  const KernelsPrepared& prepared() const { return prepared_; }
  std::string detail() const;
  // About how much it holds on the heap, apart from the copies of a filter.
  size_t bytes() const;
  FilterCopies filter_copies() const;
  SlotSet slots_used() const;
  // For the last step of a plan, which may overwrite the slots: buffers already in place are not moved.
  void take_slots_in_place();

  // Goes before `run`, in a plan with a constant filter.
  void place_filter_copies(KernelsBuffer* slots) const;
  // `slots` holds the buffers of a run. `run` has all but the problem and the buffers set.
  void run(KernelsBuffer* slots, KernelsRun& run) const;

 private:
  // Puts one of the kernel's buffers in the slot where it will look for it.
  struct Move {
    size_t to;
    size_t from;
    uint64_t byte_offset;
  };

  void release();
  KernelsHost host_table();
  const Backend& backend_of(DLDevice device) const;
  const void* share_filter(const char* form, size_t bytes, KernelsPack pack, void* argument);
  [[gnu::cold]] void throw_failure(KernelsStatus status, const KernelsMessage& why) const;

  const Registration* kernel_ = nullptr;
  std::shared_ptr<Context> context_;
  const Backend& backend_;
  KernelsHost host_;
  KernelsSharedFilter* filter_;  // until it is prepared
  std::string filter_name_;
  FilterCopies packed_;                               // the forms that the kernel has asked for
  std::map<size_t, KernelsSharedFilter::Copy> kept_;  // by input
  ops::Call call_;
  std::vector<KernelsAttr> attrs_;
  std::array<KernelsProgram, 3> programs_;  // the prologues, and then the main one
  std::vector<DLTensor> descriptors_;
  std::vector<const DLTensor*> tensors_;
  std::vector<Move> moves_;
  size_t first_slot_ = kScratchSlot;  // of the kernel's inputs; its outputs start kFirstOutputSlot later
  KernelsProblem problem_;
  KernelsPrepared prepared_{};
  bool owns_state_ = false;
  int64_t workspace_offset_ = 0;
};

[[gnu::always_inline]] inline void Step::run(KernelsBuffer* slots, KernelsRun& run) const {
  for (const Move& move : moves_) {
    slots[move.to] = slots[move.from];
    slots[move.to].byte_offset += move.byte_offset;
  }
  run.problem = &problem_;
  run.inputs = slots + first_slot_;
  run.outputs = run.inputs + kFirstOutputSlot;
  run.workspace = slots[kWorkspaceSlot];
  run.workspace.byte_offset += static_cast<uint64_t>(workspace_offset_);
  KernelsMessage why;
  const KernelsStatus status =
      try_plugin(why, [&](KernelsMessage* message) { return kernel_->run(prepared_.state, &run, message); });
  if (status != KERNELS_OK) [[unlikely]] {
    throw_failure(status, why);
  }
}

}  // namespace kernels::core
