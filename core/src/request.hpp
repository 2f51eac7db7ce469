// A caller's KernelsCall, checked, with its outputs worked out.
#pragma once

#include "core/src/abi.hpp"
#include "core/src/registry.hpp"

namespace kernels::core {

// A run has one buffer per slot: the inputs, the outputs, the workspace, a null one for what has no data, and
// room for one kernel's inputs and outputs.
inline constexpr size_t kFirstOutputSlot = KERNELS_MAX_TENSORS;
inline constexpr size_t kWorkspaceSlot = size_t{2} * KERNELS_MAX_TENSORS;
inline constexpr size_t kNullSlot = kWorkspaceSlot + 1;
inline constexpr size_t kScratchSlot = kNullSlot + 1;
inline constexpr size_t kSlotCount = kScratchSlot + kWorkspaceSlot;

struct Request {
  ops::Call call;  // in N, C, spatial order
  DLDevice device = kHost;
  float random_u = 0;
  // By slot, with the axes in the caller's order.
  std::array<ops::MaybeValue, kWorkspaceSlot> tensors;
  std::string description;  // "conv2d(float32[8,3,32,32] NCHW, float32[4,3,3,3])"
};

// A caller's KernelsCall that can be read: it and its options have our size, and `options` is not null.
class CheckedCall : public KernelsCall {
 public:
  explicit CheckedCall(const KernelsCall* given);
  CheckedCall(const CheckedCall&) = delete;
  CheckedCall& operator=(const CheckedCall&) = delete;

 private:
  KernelsOptions extended_options_;
};

void check_key(KernelsLayout layout, KernelsDType dtype);
void check_threads(int32_t threads);

Request read_request(const Registry& registry, const KernelsCall& call);

// The attribute `random_u` as a kernel gets it, or 0 for "draw one". Refuses a value outside [0, 1).
float to_random_u(double value);

}  // namespace kernels::core
