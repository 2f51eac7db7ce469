// One prepared kernel of a plan, with the problem that it was given.
#pragma once

#include "core/src/request.hpp"
#include "core/src/status.hpp"

namespace kernels::core {

// The problem points into the step, which therefore stays where it is.
class Step {
 public:
  // `settings` is the problem but for its op, dtype, tensors and attributes, which come from `call`.
  Step(const Registration& kernel, ops::Call call, const KernelsProblem& settings);
  ~Step();
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  // Throws what the kernel says if it declines or fails.
  void prepare(const Backend& backend);
  void place_workspace(int64_t byte_offset) { workspace_offset_ = byte_offset; }

  const Registration& kernel() const { return kernel_; }
  const KernelsPrepared& prepared() const { return prepared_; }
  std::string detail() const;
  // Bit i: it reads or writes the buffer in slot i.
  uint32_t slots_used() const;
  // For the last step of a plan, which may overwrite the slots: buffers already in place are not moved.
  void take_slots_in_place();

  // `slots` holds the buffers of a run. `run` has all but the problem and the buffers set.
  void run(KernelsBuffer* slots, KernelsRun& run) const;

 private:
  // Puts one of the kernel's buffers in the slot where it will look for it.
  struct Move {
    size_t to;
    size_t from;
    uint64_t byte_offset;
  };

  [[gnu::cold]] void throw_failure(KernelsStatus status, const KernelsMessage& why) const;

  const Registration& kernel_;
  ops::Call call_;
  std::vector<KernelsAttr> attrs_;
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
      try_plugin(why, [&](KernelsMessage* message) { return kernel_.run(prepared_.state, &run, message); });
  if (status != KERNELS_OK) [[unlikely]] {
    throw_failure(status, why);
  }
}

}  // namespace kernels::core
