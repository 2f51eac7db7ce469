// A caller's KernelsCall, checked, with its outputs worked out.
#pragma once

#include "core/src/abi.hpp"
#include "core/src/registry.hpp"

namespace kernels::core {

// A run has one buffer per slot: the inputs, the outputs, the workspace, a null one for what has no data, the
// copies of a constant filter that one kernel reads, and room for that kernel's inputs and outputs.
inline constexpr size_t kFirstOutputSlot = KERNELS_MAX_TENSORS;
inline constexpr size_t kWorkspaceSlot = size_t{2} * KERNELS_MAX_TENSORS;
inline constexpr size_t kNullSlot = kWorkspaceSlot + 1;
inline constexpr size_t kFirstKeptSlot = kNullSlot + 1;
inline constexpr size_t kScratchSlot = kFirstKeptSlot + KERNELS_MAX_TENSORS;
inline constexpr size_t kSlotCount = kScratchSlot + kWorkspaceSlot;

// Bit i stands for slot i.
using SlotSet = uint64_t;
constexpr bool has_slot(SlotSet set, size_t slot) { return (set >> slot & 1U) != 0; }

// C and NumPy align a complex number on the host to its parts.
constexpr uint64_t alignment_of(DType dtype, bool on_host) {
  return size_of(dtype) / (kComplexes.contains(dtype) && on_host ? 2 : 1);
}

struct Request {
  ops::Call call;  // in N, C, spatial order
  DLDevice device = kHost;
  std::vector<KernelsRunAttr> run_attrs;  // all of the op's, with the call's values
  SlotSet unaligned = 0;                  // host inputs whose data does not lie on their elements' boundaries
  // By slot, with the axes in the caller's order.
  std::array<ops::MaybeValue, kWorkspaceSlot> tensors;
  std::string description;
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

// Refuses more tensors than there are specs. `what` is "inputs" or "outputs".
void check_count(size_t count, const ops::TensorSpecs& specs, const char* what);

// Infers a bound call. The outputs that it has are the caller's, as the caller wrote them, and those in
// `wanted` are laid out; with neither, all that the schema does not mark optional are.
void infer_outputs(ops::Call& call, uint32_t wanted);

// "conv2d(float32[8,3,32,32] NCHW, float32[4,3,3,3])"
std::string describe(const ops::Call& call);

void check_key(KernelsLayout layout, KernelsDType dtype);

Request read_request(const Registry& registry, const KernelsCall& call);

}  // namespace kernels::core
