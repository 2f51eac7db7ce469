// The checks that every run makes of its tensors. They are most of the cost of dispatch, so the usual case is
// inline, and whatever is unusual or wrong is left to binding.cpp.
#pragma once

#include <cstring>

#include "core/src/request.hpp"

namespace kernels::core {

// The arguments of one run.
struct RunArguments {
  std::span<const DLTensor* const> inputs;
  std::span<const DLTensor* const> outputs;
  const KernelsRunOptions* options;
  const std::vector<KernelsRunAttr>* attrs;  // those of the call that the cached plan was found for
};

class Bindings {
 public:
  // `slots_used` says which tensors the steps touch; the others need no data.
  void reset(const Request& request, const Backend& backend, SlotSet slots_used);

  // Puts each tensor's buffer in its slot. Refuses tensors that are not the plan's, and an output or the
  // caller's workspace (if `workspace_bytes` of it are used) that meets another argument, unless the schema
  // allows that.
  void bind(const RunArguments& arguments, size_t workspace_bytes, KernelsBuffer* slots) const;

  // Null if the plan has no tensor in that slot.
  const DLTensor* descriptor(size_t slot) const;

  // The address of a buffer; on a device with opaque handles, its place within its handle.
  uint64_t position(KernelsBuffer buffer) const {
    return buffer.byte_offset + (reinterpret_cast<uintptr_t>(buffer.data) & address_mask_);
  }

 private:
  // Two words at a time, in one instruction.
  using Pair = int64_t __attribute__((vector_size(16)));

  struct Binding {
    std::array<Pair, 6> form;  // the descriptor, in the order that is_identical reads it
    DLTensor descriptor;
    ops::ByteRange range;
    uint64_t alignment_mask;
    size_t index;  // among the inputs, or the outputs
    bool needs_data;
    bool row_major;
    ops::Value value;
  };

  struct Extent {
    uint64_t begin;
    uint64_t end;
  };

  static Pair pair_at(const void* words) {
    Pair pair;
    std::memcpy(&pair, words, sizeof pair);
    return pair;
  }
  const Binding* find(size_t slot) const;
  static bool is_identical(const Binding& binding, const DLTensor& given);
  Extent bind_one(const Binding& binding, const DLTensor* given, KernelsBuffer& slot) const;
  void check_apart(const Extent* first, const Extent* written, size_t slot, const KernelsBuffer* slots) const;

  // These return if the tensors turn out to be in order.
  void check_presence(RunArguments arguments) const;
  [[gnu::cold]] Extent check_unusual(const Binding& binding, const DLTensor* given) const;
  [[gnu::cold]] void check_near(size_t slot, const Binding& other, const KernelsBuffer* slots) const;

  const ops::Op* op_ = nullptr;
  std::vector<Binding> bindings_;  // the inputs, of which there is at least one, then the outputs
  const Binding* first_output_ = nullptr;
  // The lengths of the lists, if no tensor is absent before their ends; otherwise none.
  size_t plain_inputs_ = SIZE_MAX;
  size_t plain_outputs_ = SIZE_MAX;
  SlotSet present_ = 0;
  uintptr_t address_mask_ = 0;
};

// Images are compared in pairs of words with no loop, since they are most of what passes here.
[[gnu::always_inline]] inline bool Bindings::is_identical(const Binding& binding, const DLTensor& given) {
  static_assert(offsetof(DLTensor, shape) - offsetof(DLTensor, device) == sizeof(Pair),
                "device, ndim and dtype");
  const int64_t* shape = given.shape;
  const int64_t* strides = given.strides;
  if (shape == nullptr) return false;
  if (strides == nullptr) [[unlikely]] {
    if (!binding.row_major || given.ndim != binding.descriptor.ndim) return false;
    strides = binding.descriptor.strides;
  }
  const std::array<Pair, 6>& form = binding.form;
  Pair differences = pair_at(&given.device) ^ form[0];
  if (given.ndim == 4 || given.ndim == 5) [[likely]] {
    differences |= (pair_at(shape) ^ form[1]) | (pair_at(shape + 2) ^ form[2]) |
                   (pair_at(strides) ^ form[3]) | (pair_at(strides + 2) ^ form[4]);
    if (given.ndim == 5) [[unlikely]] {
      differences |= Pair{shape[4], strides[4]} ^ form[5];
    }
  } else if (given.ndim == binding.descriptor.ndim) {
    for (int32_t i = 0; i < given.ndim; ++i) {
      differences |= Pair{shape[i] ^ binding.descriptor.shape[i], strides[i] ^ binding.descriptor.strides[i]};
    }
  }
  return (differences[0] | differences[1]) == 0;
}

[[gnu::always_inline]] inline Bindings::Extent Bindings::bind_one(const Binding& binding,
                                                                  const DLTensor* given,
                                                                  KernelsBuffer& slot) const {
  if (given != nullptr && is_identical(binding, *given) && given->data != nullptr) [[likely]] {
    slot = {given->data, given->byte_offset};
    const uint64_t start = position(slot);
    if ((start & binding.alignment_mask) == 0) [[likely]] {
      return {start + static_cast<uint64_t>(binding.range.begin),
              start + static_cast<uint64_t>(binding.range.end)};
    }
  }
  const Extent extent = check_unusual(binding, given);
  slot = {given->data, given->byte_offset};
  return extent;
}

[[gnu::always_inline]] inline void Bindings::check_apart(const Extent* first, const Extent* written,
                                                         size_t slot, const KernelsBuffer* slots) const {
  for (const Extent* other = first; other != written; ++other) {
    if (written->begin < other->end && other->begin < written->end) [[unlikely]] {
      const Binding& binding = bindings_[static_cast<size_t>(other - first)];
      if (address_mask_ != 0 || slots[slot].data == slots[binding.value.slot].data) {
        check_near(slot, binding, slots);
      }
    }
  }
}

[[gnu::always_inline]] inline void Bindings::bind(const RunArguments& arguments, size_t workspace_bytes,
                                                  KernelsBuffer* slots) const {
  if (arguments.inputs.size() != plain_inputs_ || arguments.outputs.size() != plain_outputs_) {
    check_presence(arguments);
  }
  std::array<Extent, kWorkspaceSlot + 1> extents;
  Extent* next = extents.data();
  const Binding* binding = bindings_.data();
  do {
    *next++ = bind_one(*binding, arguments.inputs[binding->index], slots[binding->index]);
  } while (++binding != first_output_);
  for (; binding != std::to_address(bindings_.end()); ++binding) {
    *next = bind_one(*binding, arguments.outputs[binding->index], slots[kFirstOutputSlot + binding->index]);
    check_apart(extents.data(), next++, binding->value.slot, slots);
  }
  if (workspace_bytes == 0) return;
  slots[kWorkspaceSlot] = arguments.options->workspace;
  *next = {position(slots[kWorkspaceSlot]), position(slots[kWorkspaceSlot]) + workspace_bytes};
  check_apart(extents.data(), next, kWorkspaceSlot, slots);
}

}  // namespace kernels::core
