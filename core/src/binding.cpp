#include "core/src/binding.hpp"

#include <algorithm>
#include <bit>

#include "core/src/status.hpp"
#include "ops/rules.hpp"

namespace kernels::core {
namespace {

const char* name_in(const ops::Op& op, size_t slot) {
  if (slot == kWorkspaceSlot) return "the workspace";
  const ops::TensorSpecs& specs = slot < kFirstOutputSlot ? op.inputs : op.outputs;
  const size_t index = slot % kFirstOutputSlot;
  return index < specs.size() ? specs[index].name : "a further tensor";
}

// Strides say nothing on an axis of extent 1, or in an empty tensor.
bool has_form(const DLTensor& given, const ops::Value& planned, bool row_major) {
  if (from_dlpack(given.dtype) != planned.dtype || given.ndim != std::ssize(planned.shape)) return false;
  if (given.ndim > 0 &&
      (given.shape == nullptr || !std::equal(planned.shape.begin(), planned.shape.end(), given.shape)))
    return false;
  if (planned.empty()) return true;
  if (given.strides == nullptr) return row_major;
  for (size_t axis = 0; axis < planned.rank(); ++axis) {
    if (planned.shape[axis] > 1 && given.strides[axis] != planned.strides[axis]) return false;
  }
  return true;
}

[[noreturn]] void refuse_form(const char* name, const DLTensor& given, const ops::Value& planned) {
  const ops::Value value = ops::read_tensor(given, name);
  constexpr const char* kBut = ", but the plan was made for ";
  if (value.dtype != planned.dtype) refuse(name, " is ", value.dtype, kBut, planned.dtype);
  if (value.shape != planned.shape) refuse(name, " has shape ", value.shape, kBut, planned.shape);
  refuse(name, " has strides ", value.strides, kBut, planned.strides);
}

}  // namespace

void Bindings::reset(const Request& request, const Backend& backend, SlotSet slots_used) {
  op_ = request.call.op;
  address_mask_ = backend.has_addresses() ? UINTPTR_MAX : 0;
  for (const ops::MaybeValue& value : request.tensors) {
    if (!value) continue;
    present_ |= SlotSet{1} << value->slot;
    const bool used = has_slot(slots_used, value->slot) && !value->empty();
    const bool aligned = used && !has_slot(request.unaligned, value->slot);
    bindings_.push_back({{},
                         {},
                         value->byte_range(),
                         aligned ? alignment_of(value->dtype, backend.on_host()) - 1 : 0,
                         value->slot % kFirstOutputSlot,
                         used,
                         value->is_dense(Layout::NCHW),
                         *value});
  }
  for (Binding& binding : bindings_) {
    binding.descriptor = binding.value.descriptor(request.device);
    Shape shape = binding.value.shape;
    Shape strides = binding.value.strides;
    shape.resize(5);
    strides.resize(5);
    binding.form = {pair_at(&binding.descriptor.device),
                    pair_at(shape.data()),
                    pair_at(&shape[2]),
                    pair_at(strides.data()),
                    pair_at(&strides[2]),
                    Pair{shape[4], strides[4]}};
  }
  const auto inputs = static_cast<size_t>(std::popcount(present_ % (1U << kFirstOutputSlot)));
  const size_t outputs = bindings_.size() - inputs;
  first_output_ = bindings_.data() + inputs;
  if (bindings_[inputs - 1].index < inputs) plain_inputs_ = inputs;
  if (bindings_.back().index < outputs) plain_outputs_ = outputs;
}

const Bindings::Binding* Bindings::find(size_t slot) const {
  const auto found =
      std::ranges::find(bindings_, slot, [](const Binding& binding) { return binding.value.slot; });
  return found == bindings_.end() ? nullptr : &*found;
}

const DLTensor* Bindings::descriptor(size_t slot) const {
  const Binding* found = find(slot);
  return found == nullptr ? nullptr : &found->descriptor;
}

void Bindings::check_presence(RunArguments arguments) const {
  if (std::max(arguments.inputs.size(), arguments.outputs.size()) > KERNELS_MAX_TENSORS) {
    refuse("no op has that many tensors");
  }
  SlotSet given = 0;
  for (size_t i = 0; i < arguments.inputs.size(); ++i) given |= SlotSet{arguments.inputs[i] != nullptr} << i;
  for (size_t i = 0; i < arguments.outputs.size(); ++i) {
    given |= SlotSet{arguments.outputs[i] != nullptr} << (kFirstOutputSlot + i);
  }
  if (given == present_) return;
  const auto slot = static_cast<size_t>(std::countr_zero(given ^ present_));
  refuse(name_in(*op_, slot),
         has_slot(given, slot) ? " is given, but the plan was made without it" : " is missing");
}

Bindings::Extent Bindings::check_unusual(const Binding& binding, const DLTensor* given) const {
  const char* name = name_in(*op_, binding.value.slot);
  if (given == nullptr) refuse(name, " is missing");
  if (!same_device(given->device, binding.descriptor.device)) {
    refuse(name, " is on ", normalized(given->device), ", but the plan was made for ",
           binding.descriptor.device);
  }
  if (!has_form(*given, binding.value, binding.row_major)) refuse_form(name, *given, binding.value);
  if (given->data == nullptr) {
    if (binding.needs_data) refuse(name, " has null data");
    return {};
  }
  const uint64_t start = position({given->data, given->byte_offset});
  if ((start & binding.alignment_mask) != 0) {
    refuse(name, " is not aligned to its ", binding.value.dtype, " elements",
           binding.value.slot < kFirstOutputSlot && same_device(given->device, kHost)
               ? "; a plan takes such an input if it is prepared with one"
               : "");
  }
  return {start + static_cast<uint64_t>(binding.range.begin),
          start + static_cast<uint64_t>(binding.range.end)};
}

void Bindings::check_near(size_t slot, const Binding& other, const KernelsBuffer* slots) const {
  if (other.value.empty()) return;
  const size_t other_slot = other.value.slot;
  const char* hint = "";
  if (slot != kWorkspaceSlot) {
    const ops::Value& output = find(slot)->value;
    const auto distance = static_cast<int64_t>(position(slots[other_slot]) - position(slots[slot]));
    if (!ops::may_overlap(output, other.value, distance)) return;
    if (other_slot < kFirstOutputSlot && ops::may_alias(*op_, slot - kFirstOutputSlot, other_slot)) {
      if (distance == 0 && output.has_form_of(other.value)) return;
      hint = "; it may only be that very tensor, with the same strides";
    }
  }
  refuse(name_in(*op_, slot), " overlaps ", name_in(*op_, other_slot), " in memory", hint);
}

}  // namespace kernels::core
