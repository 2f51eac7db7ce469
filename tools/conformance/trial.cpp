#include "conformance/trial.hpp"

#include <algorithm>
#include <cstring>

namespace kernels::conformance {
namespace {

// A fixed size keeps the compiler from calling memcpy for every element.
void copy_element(std::byte* to, const std::byte* from, size_t size) {
  if (size == 2) {
    std::memcpy(to, from, 2);
  } else if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, size);
  }
}

}  // namespace

Placed::Placed(const Site& site, const Operand& operand, const Array& array) : operand_(operand) {
  const size_t size = size_of(operand.dtype);
  int64_t lowest = 0;
  if (operand.size() == 0 || operand.strides == dense_strides(operand.shape)) {
    initial_ = array ? array.bytes : Bytes(operand.size() * size, site.filler);
  } else {
    offsets_ = operand.offsets();
    const auto range = std::ranges::minmax(offsets_);
    lowest = range.min;
    initial_.assign((range.max - lowest + 1) * size, site.filler);
    for (size_t i = 0; i < offsets_.size(); ++i) {
      offsets_[i] = (offsets_[i] - lowest) * static_cast<int64_t>(size);
      if (array) copy_element(&initial_[offsets_[i]], &array.bytes[i * size], size);
    }
  }
  const KernelsBuffer start = buffer_.emplace(site, initial_, operand.misalignment * size).start();
  tensor_ = {operand.has_data ? start.data : nullptr,
             operand.dtype,
             operand.shape,
             operand.strides,
             site.device,
             operand.has_data ? start.byte_offset - lowest * size : 0};
}

Array Placed::elements() const {
  Bytes now = buffer_->read(operand_.name);
  Array array(operand_.dtype, operand_.shape);
  if (offsets_.empty()) {
    array.bytes = std::move(now);
    return array;
  }
  const size_t size = size_of(operand_.dtype);
  for (size_t i = 0; i < offsets_.size(); ++i) {
    copy_element(&array.bytes[i * size], &now[offsets_[i]], size);
    copy_element(&now[offsets_[i]], &initial_[offsets_[i]], size);
  }
  if (!is_same(now, initial_)) throw Finding("overrun: a write between the elements of " + operand_.name);
  return array;
}

Trial::Trial(const Site& site, const Case& drawn, const Arrays& inputs, const Trial* first)
    : site_(site), case_(drawn), inputs_(drawn.inputs.size()), outputs_(drawn.outputs.size()) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (const auto& operand = drawn.inputs[i]) {
      const bool shared = first != nullptr && drawn.options.constant_filter &&
                          (drawn.schema->inputs[i].flags & KERNELS_TENSOR_FILTER) != 0 &&
                          operand->meaning.is_gradient == 0;
      inputs_[i] = shared ? first->inputs_[i] : std::make_shared<Placed>(site, *operand, inputs[i]);
    }
    input_tensors_.push_back(inputs_[i] ? inputs_[i]->tensor() : Tensor());
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (const auto& operand = drawn.outputs[i]) {
      // An input that is overwritten on purpose is no longer watched.
      outputs_[i] = operand->in_place_of ? std::move(inputs_[*operand->in_place_of])
                                         : std::make_shared<const Placed>(site, *operand, Array());
    }
    output_tensors_.push_back(outputs_[i] ? outputs_[i]->tensor() : Tensor());
  }
}

void Trial::lend_workspace(size_t bytes) {
  if (bytes == 0) return;
  workspace_bytes_ = bytes;
  // One byte past the alignment, the runtime's rounding up leaves a kernel nothing to spare.
  workspace_.emplace(site_, Bytes(bytes, site_.filler), 1);
}

void Trial::discard_input(size_t index) {
  discarded_ = std::move(inputs_[index]);
  discarded_->overwrite();
  input_tensors_[index] = Tensor();
}

void Trial::run(const Plan& plan, const KernelsThreadPool* pool,
                std::span<const KernelsRunAttr> attrs) const {
  const Arguments inputs(input_tensors_);
  const Arguments outputs(output_tensors_);
  // The C++ layer has no way to give an offset into a device's opaque handle.
  const KernelsRunOptions options{
      sizeof options,   site_.stream, workspace_ ? workspace_->start() : KernelsBuffer{},
      workspace_bytes_, pool,         attrs.data(),
      attrs.size()};
  detail::check(
      kernels_plan_run(plan.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(), &options));
}

void Trial::check_inputs_and_workspace() const {
  if (site_.device.device_type != kDLCPU) site_.runtime.synchronize(site_.device, site_.stream);
  if (workspace_) workspace_->read("the workspace");
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !inputs_[i]->is_unchanged()) throw Finding("changed input: " + case_.inputs[i]->name);
  }
}

Arrays Trial::results() const {
  check_inputs_and_workspace();
  Arrays arrays;
  for (const auto& output : outputs_) arrays.push_back(output ? output->elements() : Array());
  return arrays;
}

void Trial::expect_untouched() const {
  check_inputs_and_workspace();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i] && !outputs_[i]->is_unchanged()) {
      throw Finding("bad index: the call was refused only after it wrote to " + case_.outputs[i]->name);
    }
  }
}

}  // namespace kernels::conformance
