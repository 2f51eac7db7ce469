// One prepared kernel of a plan, with the problem that it was given.
#pragma once

#include "core/src/plugin.hpp"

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

  // `slots` holds the buffers of a run. `run` has all but the problem and the buffers set.
  void run(const KernelsBuffer* slots, KernelsRun& run) const;

 private:
  // Where one of the kernel's tensors is.
  struct Place {
    size_t slot;
    uint64_t byte_offset;
  };

  const Registration& kernel_;
  ops::Call call_;
  std::vector<KernelsAttr> attrs_;
  std::vector<DLTensor> descriptors_;
  std::vector<const DLTensor*> tensors_;
  std::vector<Place> places_;
  KernelsProblem problem_;
  KernelsPrepared prepared_{};
  bool owns_state_ = false;
  int64_t workspace_offset_ = 0;
};

}  // namespace kernels::core
