#include "core/src/step.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/src/host.hpp"

namespace kernels::core {

KernelsProblem problem_for(const KernelsOptions& options, DLDevice device, Threads threads,
                           const KernelsThreadPool* pool) {
  return {.struct_size = sizeof(KernelsProblem),
          .device = device,
          .threads = threads.count,
          .allow_tf32 = options.allow_tf32 != 0,
          .deterministic = options.allow_nondeterministic == 0,
          .workspace_limit = options.limit_workspace != 0 ? options.workspace_limit : SIZE_MAX,
          .allow_winograd = options.allow_winograd != 0,
          .thread_pool = pool,
          .lent_threads = threads.lent};
}

Step::Step(ops::Call call, const StepSettings& settings)
    : context_(settings.context),
      backend_(settings.backend),
      host_(host_table()),
      filter_(settings.filter),
      filter_name_(settings.filter_name),
      call_(std::move(call)),
      attrs_(raw_attrs(call_.attrs)),
      problem_(settings.problem) {
  for (KernelsAttr& attr : attrs_) {
    if (std::ranges::count(call_.op->run_time_attrs, std::string_view(attr.name)) == 0) continue;
    attr.integer = KERNELS_GIVEN_AT_RUN_TIME;
    attr.real = NAN;
  }
  const size_t inputs = call_.inputs.size();
  descriptors_.resize(inputs + call_.outputs.size());
  tensors_.resize(descriptors_.size());
  moves_.reserve(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const ops::MaybeValue& value = i < inputs ? call_.inputs[i] : call_.outputs[i - inputs];
    moves_.push_back({kScratchSlot + (i < inputs ? i : kFirstOutputSlot + i - inputs), kNullSlot, 0});
    if (!value) continue;
    tensors_[i] = &(descriptors_[i] = value->descriptor(problem_.device));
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
  problem_.host = &host_;
  problem_.direction = static_cast<KernelsDirection>(call_.op->direction);
  problem_.reducer = static_cast<KernelsReducer>(call_.op->reducer);
  for (size_t i = 0; i < call_.programs.prologues.size(); ++i)
    problem_.prologues[i] = call_.programs.prologues[i].show(programs_[i]);
  call_.programs.main.keep_what_writes(call_.outputs);
  problem_.program = call_.programs.main.show(programs_.back());
}

Step::~Step() { release(); }

void Step::release() {
  if (std::exchange(owns_state_, false) && kernel_->release != nullptr) {
    call_plugin_quietly([&] { kernel_->release(prepared_.state); });
  }
  packed_.clear();
}

KernelsHost Step::host_table() {
  KernelsHost table = default_host();
  table.context = this;
  table.allocate = [](void* self, DLDevice device, size_t bytes, void* stream) {
    const Step& step = *static_cast<const Step*>(self);
    void* data = nullptr;
    call_plugin_quietly(
        [&] { data = step.context_->allocate(step.backend_of(device), device, bytes, stream); });
    return data;
  };
  table.deallocate = [](void* self, DLDevice device, void* data, void* stream) {
    const Step& step = *static_cast<const Step*>(self);
    step.context_->deallocate(step.backend_of(device), device, data, stream);
  };
  table.share_filter = [](void* self, const char* form, size_t bytes, KernelsPack pack, void* argument,
                          const void** packed, KernelsMessage* why) {
    return plugin::guarded(why, [&] {
      required(packed, "the place for the packed filter") =
          static_cast<Step*>(self)->share_filter(form, bytes, pack, argument);
    });
  };
  return table;
}

const Backend& Step::backend_of(DLDevice device) const {
  return same_device(device, kHost) ? host_backend() : backend_;
}

const void* Step::share_filter(const char* form, size_t bytes, KernelsPack pack, void* argument) {
  if (filter_ == nullptr || filter_name_.empty()) {
    fail(KERNELS_DECLINED, "it packs its filter with share_filter, which needs a constant one, in `prepare`");
  }
  if (form == nullptr || pack == nullptr)
    fail(KERNELS_FAILED, "share_filter needs a form and a pack function");
  const auto make = [&] {
    if (filter_->sole_keeper != nullptr) fail(KERNELS_DECLINED, kOnlyPacked);
    return std::make_shared<const Block>(context_, backend_, problem_.device, bytes, [&](void* copy) {
      call_plugin([&](KernelsMessage* why) { return pack(argument, copy, why); });
    });
  };
  packed_.push_back(filter_->find_or_make(
      cat(filter_name_, " in ", bytes, " bytes by ", kernel_->plugin, " as ", form), make));
  return packed_.back()->data();
}

std::optional<std::string> Step::prepare(const Registration& kernel, int32_t threads, bool named) {
  release();
  kernel_ = &kernel;
  problem_.threads = threads;
  problem_.named = named;
  prepared_ = {.struct_size = sizeof prepared_};
  if (&kernel == &zero_fill_kernel()) prepared_.state = const_cast<Backend*>(&backend_);
  if (kernel.prepare == nullptr) return {};
  KernelsMessage why;
  const KernelsStatus status = try_plugin(
      why, [&](KernelsMessage* message) { return kernel.prepare(&problem_, &prepared_, message); });
  if (status == KERNELS_DECLINED) return reason_of(why);
  // Only "declined" moves on to the next candidate.
  if (status != KERNELS_OK) throw_failure(status == KERNELS_NOT_FOUND ? KERNELS_FAILED : status, why);
  owns_state_ = true;
  return {};
}

void Step::settle() {
  filter_ = nullptr;
  problem_.thread_pool = &kSerialPool;
}

void Step::read_from(size_t input, const KernelsSharedFilter::Copy& copy) {
  moves_[input] = {moves_[input].to, copy ? kFirstKeptSlot + input : kNullSlot, 0};
  descriptors_[input].data = copy ? copy->data() : nullptr;
  descriptors_[input].byte_offset = 0;
  if (copy) kept_[input] = copy;
}

void Step::place_filter_copies(KernelsBuffer* slots) const {
  for (const auto& [input, copy] : kept_) slots[kFirstKeptSlot + input] = {copy->data(), 0};
}

FilterCopies Step::filter_copies() const {
  FilterCopies copies = packed_;
  for (const auto& [input, copy] : kept_) copies.push_back(copy);
  return copies;
}

std::string Step::detail() const {
  return ops::escaped({prepared_.detail, strnlen(prepared_.detail, sizeof prepared_.detail)});
}

size_t Step::bytes() const {
  constexpr size_t kOwnBytes = 4096;  // rounded up from convolution's
  return kOwnBytes + std::min<size_t>(prepared_.state_bytes, ops::kLargestSize / 64);
}

SlotSet Step::slots_used() const {
  SlotSet used = 0;
  for (const Move& move : moves_) used |= SlotSet{1} << move.from;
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
  in_context([&] { return cat("kernel ", kernel_->name); },
             [&] { throw_plugin_failure(status == KERNELS_DECLINED ? KERNELS_FAILED : status, why); });
}

}  // namespace kernels::core
