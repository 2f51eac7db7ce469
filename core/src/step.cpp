#include "core/src/step.hpp"

#include <algorithm>
#include <cstring>

#include "core/src/host.hpp"

namespace kernels::core {

Step::Step(const Registration& kernel, ops::Call call, const KernelsProblem& settings)
    : kernel_(kernel), call_(std::move(call)), attrs_(ops::raw_attrs(call_.attrs)), problem_(settings) {
  const size_t inputs = call_.inputs.size();
  descriptors_.resize(inputs + call_.outputs.size());
  tensors_.resize(descriptors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const ops::MaybeValue& value = i < inputs ? call_.inputs[i] : call_.outputs[i - inputs];
    moves_.push_back({kScratchSlot + (i < inputs ? i : kFirstOutputSlot + i - inputs), kNullSlot, 0});
    if (!value) continue;
    tensors_[i] = &(descriptors_[i] = value->descriptor(settings.device));
    if (i < inputs && (call_.op->inputs[i].flags & ops::kShapeOnly) != 0) continue;
    moves_.back() = {moves_.back().to, value->slot, static_cast<uint64_t>(value->byte_offset)};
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
  if (owns_state_ && kernel_.release != nullptr) {
    call_plugin_quietly([&] { kernel_.release(prepared_.state); });
  }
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
  for (const Move& move : moves_) used |= 1U << move.from;
  return used;
}

void Step::take_slots_in_place() {
  // Moves go by rising slot, so one that reads a lower slot would find it overwritten.
  if (std::any_of(moves_.begin(), moves_.end(),
                  [](const Move& move) { return move.from < move.to - kScratchSlot; }))
    return;
  first_slot_ = 0;
  for (Move& move : moves_) move.to -= kScratchSlot;
  std::erase_if(moves_, [](const Move& move) { return move.to == move.from && move.byte_offset == 0; });
}

void Step::throw_failure(KernelsStatus status, const KernelsMessage& why) const {
  // It is too late to decline: there is no next candidate.
  in_context([&] { return cat("kernel ", kernel_.name); },
             [&] { throw_plugin_failure(status == KERNELS_DECLINED ? KERNELS_FAILED : status, why); });
}

}  // namespace kernels::core
