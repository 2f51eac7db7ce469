#include "core/src/binding.hpp"

#include <bit>
#include <cstring>

#include "core/src/status.hpp"

namespace kernels::core {
namespace {

const char* name_in(const ops::Op& op, size_t slot) {
  const ops::TensorSpecs& specs = slot < kFirstOutputSlot ? op.inputs : op.outputs;
  const size_t index = slot % kFirstOutputSlot;
  return index < specs.size() ? specs[index].name : "a further tensor";
}

// C and NumPy align a complex number to its parts.
uint64_t alignment_of(DType dtype, const Backend& backend) {
  return size_of(dtype) / (kComplexes.contains(dtype) && backend.on_host() ? 2 : 1);
}

}  // namespace

void Bindings::reset(const Request& request, const Backend& backend, uint32_t slots_used) {
  op_ = request.call.op;
  has_addresses_ = backend.has_addresses();
  for (const ops::MaybeValue& value : request.tensors) {
    if (!value) continue;
    present_ |= 1U << value->slot;
    if (value->slot < kFirstOutputSlot) ++first_output_;
    const bool used = (slots_used >> value->slot & 1U) != 0;
    bindings_.push_back({name_in(*op_, value->slot),
                         *value,
                         {},
                         value->byte_range(),
                         used ? alignment_of(value->dtype, backend) - 1 : 0,
                         used});
  }
  for (Binding& binding : bindings_) binding.descriptor = binding.value.descriptor(request.device);
}

const DLTensor* Bindings::output(size_t index) const {
  for (const Binding& binding : std::span(bindings_).subspan(first_output_)) {
    if (binding.value.slot - kFirstOutputSlot == index) return &binding.descriptor;
  }
  return nullptr;
}

inline bool Bindings::is_identical(const DLTensor& expected, const DLTensor& given) {
  constexpr size_t kHeaderBytes = sizeof given.device + sizeof given.ndim + sizeof given.dtype;
  static_assert(offsetof(DLTensor, shape) - offsetof(DLTensor, device) == kHeaderBytes);
  const auto header = [](const DLTensor& tensor) {
    return reinterpret_cast<const char*>(&tensor) + offsetof(DLTensor, device);
  };
  if (std::memcmp(header(expected), header(given), kHeaderBytes) != 0 || given.shape == nullptr) return false;
  for (int32_t axis = 0; axis < expected.ndim; ++axis) {
    if (given.shape[axis] != expected.shape[axis]) return false;
  }
  if (given.strides == nullptr) {
    int64_t stride = 1;
    for (int32_t axis = expected.ndim; axis-- > 0; stride *= expected.shape[axis]) {
      if (expected.strides[axis] != stride && expected.shape[axis] > 1) return false;
    }
    return true;
  }
  for (int32_t axis = 0; axis < expected.ndim; ++axis) {
    if (given.strides[axis] != expected.strides[axis] && expected.shape[axis] > 1) return false;
  }
  return true;
}

void Bindings::check_equivalent(const Binding& binding, const DLTensor& given) {
  const ops::Value& planned = binding.value;
  const ops::Value value = ops::read_tensor(given, binding.name);
  const auto differs = [&](const char* what, const auto& has, const auto& expected) {
    refuse(binding.name, what, has, ", but the plan was made for ", expected);
  };
  if (!same_device(given.device, binding.descriptor.device))
    differs(" is on ", normalized(given.device), binding.descriptor.device);
  if (value.dtype != planned.dtype) differs(" is ", value.dtype, planned.dtype);
  if (value.shape != planned.shape) differs(" has shape ", value.shape, planned.shape);
  if (!value.empty() && !value.has_strides(planned.strides))
    differs(" has strides ", value.strides, planned.strides);
}

void Bindings::refuse_presence(uint32_t given) const {
  const auto slot = static_cast<size_t>(std::countr_zero(given ^ present_));
  refuse(name_in(*op_, slot),
         (given >> slot & 1U) != 0 ? " is given, but the plan was made without it" : " is missing");
}

inline Bindings::Extent Bindings::extent_of(KernelsBuffer buffer, ops::ByteRange range) const {
  const uint64_t start = buffer.byte_offset + (has_addresses_ ? reinterpret_cast<uintptr_t>(buffer.data) : 0);
  return {has_addresses_ ? nullptr : buffer.data, start + static_cast<uint64_t>(range.begin),
          start + static_cast<uint64_t>(range.end)};
}

void Bindings::bind(std::span<const DLTensor* const> inputs, std::span<const DLTensor* const> outputs,
                    KernelsBuffer workspace, size_t workspace_bytes, KernelsBuffer* slots) const {
  uint32_t given = 0;
  for (size_t i = 0; i < inputs.size(); ++i) given |= uint32_t{inputs[i] != nullptr} << i;
  for (size_t i = 0; i < outputs.size(); ++i)
    given |= uint32_t{outputs[i] != nullptr} << (kFirstOutputSlot + i);
  if (given != present_) [[unlikely]]
    refuse_presence(given);

  std::array<Extent, kWorkspaceSlot> extents;
  size_t count = 0;
  const auto check_apart = [&](const Extent& written, const char* name) {
    for (size_t i = 0; i < count; ++i) {
      if (written.begin < extents[i].end && extents[i].begin < written.end &&
          written.handle == extents[i].handle) {
        refuse(name, " overlaps ", bindings_[i].name, " in memory");
      }
    }
  };
  for (const Binding& binding : bindings_) {
    const size_t slot = binding.value.slot;
    const DLTensor& tensor = *(slot < kFirstOutputSlot ? inputs[slot] : outputs[slot - kFirstOutputSlot]);
    if (!is_identical(binding.descriptor, tensor)) [[unlikely]]
      check_equivalent(binding, tensor);
    slots[slot] = {tensor.data, tensor.byte_offset};
    Extent extent = extent_of(slots[slot], binding.range);
    if (tensor.data == nullptr || binding.range.end == 0) [[unlikely]] {
      if (binding.needs_data) refuse(binding.name, " has null data");
      extent = {};
    }
    if ((extent.begin & binding.alignment_mask) != 0)
      refuse(binding.name, " is not aligned to its ", binding.value.dtype, " elements");
    if (count >= first_output_) check_apart(extent, binding.name);
    extents[count++] = extent;
  }
  if (workspace_bytes > 0)
    check_apart(extent_of(workspace, {0, static_cast<int64_t>(workspace_bytes)}), "the workspace");
}

}  // namespace kernels::core
