#include "core/src/step.hpp"

#include <cstring>

#include "core/src/host.hpp"
#include "core/src/request.hpp"
#include "core/src/status.hpp"

namespace kernels::core {

Step::Step(const Registration& kernel, ops::Call call, const KernelsProblem& settings)
    : kernel_(kernel), call_(std::move(call)), attrs_(ops::raw_attrs(call_.attrs)), problem_(settings) {
  const size_t inputs = call_.inputs.size();
  descriptors_.resize(inputs + call_.outputs.size());
  tensors_.resize(descriptors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const ops::MaybeValue& value = i < inputs ? call_.inputs[i] : call_.outputs[i - inputs];
    places_.push_back({kNullSlot, 0});
    if (!value) continue;
    tensors_[i] = &(descriptors_[i] = value->descriptor(settings.device));
    if (i < inputs && (call_.op->inputs[i].flags & ops::kShapeOnly) != 0) continue;
    places_.back() = {value->slot, static_cast<uint64_t>(value->byte_offset)};
  }
  problem_.op = call_.op->name.c_str();
  problem_.dtype = static_cast<KernelsDType>(call_.dtype);
  problem_.inputs = tensors_.data();
  problem_.num_inputs = inputs;
  problem_.outputs = tensors_.data() + inputs;
  problem_.num_outputs = call_.outputs.size();
  problem_.attrs = attrs_.data();
  problem_.num_attrs = attrs_.size();
}

Step::~Step() {
  if (owns_state_ && kernel_.release != nullptr)
    call_plugin_quietly([&] { kernel_.release(prepared_.state); });
}

void Step::prepare(const Backend& backend) {
  prepared_.struct_size = sizeof prepared_;
  if (&kernel_ == &zero_fill_kernel()) prepared_.state = const_cast<Backend*>(&backend);
  if (kernel_.prepare == nullptr) return;
  call_plugin([&](KernelsMessage* why) { return kernel_.prepare(&problem_, &prepared_, why); });
  owns_state_ = true;
}

std::string Step::detail() const {
  return ops::escaped({prepared_.detail, strnlen(prepared_.detail, sizeof prepared_.detail)});
}

uint32_t Step::slots_used() const {
  uint32_t used = 0;
  for (const Place& place : places_) used |= 1U << place.slot;
  return used;
}

void Step::run(const KernelsBuffer* slots, KernelsRun& run) const {
  std::array<KernelsBuffer, kWorkspaceSlot> buffers;
  KernelsBuffer* next = buffers.data();
  for (const Place& place : places_)
    *next++ = {slots[place.slot].data, slots[place.slot].byte_offset + place.byte_offset};
  run.problem = &problem_;
  run.inputs = buffers.data();
  run.outputs = buffers.data() + problem_.num_inputs;
  run.workspace = {slots[kWorkspaceSlot].data,
                   slots[kWorkspaceSlot].byte_offset + static_cast<uint64_t>(workspace_offset_)};
  KernelsMessage why;
  const KernelsStatus status =
      try_plugin(why, [&](KernelsMessage* message) { return kernel_.run(prepared_.state, &run, message); });
  if (status == KERNELS_OK) [[likely]]
    return;
  // It is too late to decline: there is no next candidate.
  in_context([&] { return cat("kernel ", kernel_.name); },
             [&] { throw_plugin_failure(status == KERNELS_DECLINED ? KERNELS_FAILED : status, why); });
}

}  // namespace kernels::core
