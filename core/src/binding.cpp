#include "core/src/binding.hpp"

#include <algorithm>
#include <bit>

#include "core/src/status.hpp"

namespace kernels::core {
namespace {

const char* name_in(const ops::Op& op, size_t slot) {
  if (slot == kWorkspaceSlot) return "the workspace";
  const ops::TensorSpecs& specs = slot < kFirstOutputSlot ? op.inputs : op.outputs;
  const size_t index = slot % kFirstOutputSlot;
  return index < specs.size() ? specs[index].name : "a further tensor";
}

// C and NumPy align a complex number to its parts.
uint64_t alignment_of(DType dtype, const Backend& backend) {
  return size_of(dtype) / (kComplexes.contains(dtype) && backend.on_host() ? 2 : 1);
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

void Bindings::reset(const Request& request, const Backend& backend, uint32_t slots_used) {
  op_ = request.call.op;
  address_mask_ = backend.has_addresses() ? UINTPTR_MAX : 0;
  for (const ops::MaybeValue& value : request.tensors) {
    if (!value) continue;
    present_ |= 1U << value->slot;
    const bool used = (slots_used >> value->slot & 1U) != 0;
    bindings_.push_back({{},
                         {},
                         value->byte_range(),
                         used ? alignment_of(value->dtype, backend) - 1 : 0,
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

const DLTensor* Bindings::output(size_t index) const {
  const Binding* end = std::to_address(bindings_.end());
  const Binding* found =
      std::find_if(first_output_, end, [&](const Binding& output) { return output.index == index; });
  return found == end ? nullptr : &found->descriptor;
}

void Bindings::check_presence(RunArguments arguments) const {
  if (std::max(arguments.inputs.size(), arguments.outputs.size()) > KERNELS_MAX_TENSORS) {
    refuse("no op has that many tensors");
  }
  uint32_t given = 0;
  for (size_t i = 0; i < arguments.inputs.size(); ++i) given |= uint32_t{arguments.inputs[i] != nullptr} << i;
  for (size_t i = 0; i < arguments.outputs.size(); ++i) {
    given |= uint32_t{arguments.outputs[i] != nullptr} << (kFirstOutputSlot + i);
  }
  if (given == present_) return;
  const auto slot = static_cast<size_t>(std::countr_zero(given ^ present_));
  refuse(name_in(*op_, slot),
         (given >> slot & 1U) != 0 ? " is given, but the plan was made without it" : " is missing");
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
    refuse(name, " is not aligned to its ", binding.value.dtype, " elements");
  }
  return {start + static_cast<uint64_t>(binding.range.begin),
          start + static_cast<uint64_t>(binding.range.end)};
}

void Bindings::check_either_empty(size_t slot, const Binding& other) const {
  const auto is_empty = [&](const Binding& binding) {
    return binding.range.end == 0 && (binding.value.slot == slot || &binding == &other);
  };
  if (std::none_of(bindings_.begin(), bindings_.end(), is_empty)) {
    refuse(name_in(*op_, slot), " overlaps ", name_in(*op_, other.value.slot), " in memory");
  }
}

}  // namespace kernels::core
