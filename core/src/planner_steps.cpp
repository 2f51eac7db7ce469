// The planner's second half: one kernel's step, the copies that bring the tensors into its form, and the
// workspace that they take.
#include <algorithm>

#include "core/src/host.hpp"
#include "core/src/planner.hpp"
#include "core/src/status.hpp"
#include "ops/rules.hpp"

namespace kernels::core {
namespace {

using ops::MaybeValue;
using ops::Value;

constexpr int64_t kAlignment = KERNELS_WORKSPACE_ALIGNMENT;

// The caller's workspace may start anywhere, so there is room to move up to a boundary.
size_t with_slack(int64_t bytes) { return bytes == 0 ? 0 : static_cast<size_t>(bytes + kAlignment - 1); }
int64_t aligned(int64_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

// Tells the views of a constant filter apart.
std::string view_name(const Value& view) { return cat(view.shape, view.strides, "+", view.byte_offset); }

// Whether two candidates get their tensors in the same form.
bool take_the_same_form(const Candidate& a, const Candidate& b) {
  constexpr uint32_t kForms = KERNELS_ANY_STRIDES | KERNELS_ANY_FILTER_ORDER | KERNELS_OUTER_STRIDES;
  return a.layout == b.layout && (a.kernel->flags & kForms) == (b.kernel->flags & kForms) &&
         (a.kernel == &host_copy_kernel()) == (b.kernel == &host_copy_kernel());
}

}  // namespace

size_t Draft::workspace_bytes() const { return with_slack(peak); }

int64_t Planner::reserve(int64_t bytes) {
  if (bytes == 0) return 0;
  const int64_t offset = aligned(top_);
  top_ = ops::checked_add(offset, bytes);
  if (with_slack(top_) > settings_.problem.workspace_limit) {
    refuse_call(KERNELS_DECLINED, cat("needs ", with_slack(top_), " bytes of workspace, over the limit of ",
                                      settings_.problem.workspace_limit));
  }
  draft_.peak = std::max(draft_.peak, top_);
  return offset;
}

size_t Planner::free_workspace() const {
  const size_t limit = settings_.problem.workspace_limit;
  return limit - std::min(limit, with_slack(aligned(top_) + 1) - 1);
}

Value Planner::temporary(const Value& like, DType dtype) {
  const Layout layout =
      target_.layout == Layout::ALL_LAYOUT || like.rank() < 4 ? like.memory_order() : target_.layout;
  Value value{dtype, like.shape, dense_strides(like.shape, layout), kWorkspaceSlot};
  value.byte_offset = reserve(value.dense_bytes());
  return value;
}

bool Planner::needs_packing(const Candidate& candidate, const Value& tensor, const Shape& strides) const {
  const bool unaligned = has_slot(target_.unaligned, tensor.slot) && candidate.kernel != &host_copy_kernel();
  return !tensor.empty() && (unaligned || !tensor.has_strides(strides));
}

// A dense copy of the constant filter, made now and not in each run.
KernelsSharedFilter::Copy Planner::copy_filter(const Value& filter, const Shape& strides) {
  const Backend& backend = target_.backend;
  const DLDevice device = settings_.problem.device;
  const auto bytes = static_cast<size_t>(filter.dense_bytes());
  const auto fill = [&](void* copy) {
    const KernelsBuffer to{copy, 0};
    if (!backend.on_host() && filter.has_strides(strides)) {
      const KernelsBuffer from{filter.constant.data, filter.constant.byte_offset + filter.byte_offset};
      call_plugin([&](KernelsMessage* why) {
        return backend.copy(device.device_id, KERNELS_DEVICE_TO_DEVICE, to, from, bytes, nullptr, why);
      });
    } else {
      StepSettings settings = settings_;
      settings.problem.workspace_limit = 0;
      Planner copier(target_, settings);
      Value from = filter;
      from.constant = {};
      copier.pack(from, {filter.dtype, filter.shape, strides, kFirstOutputSlot}, "copy the constant filter");
      if (const auto& refusal = copier.draft_.refusal) fail(refusal->status, refusal->reason);
      std::array<KernelsBuffer, kSlotCount> slots{};
      slots[filter.slot] = filter.constant;
      slots[kFirstOutputSlot] = to;
      KernelsRun run{.struct_size = sizeof run, .thread_pool = settings.problem.thread_pool};
      for (const auto& step : copier.draft_.steps) step->run(slots.data(), run);
    }
  };
  const auto make = [&] {
    if (settings_.filter->sole_keeper != nullptr) fail(KERNELS_DECLINED, kOnlyPacked);
    return std::make_shared<const Block>(settings_.context, backend, device, bytes, fill);
  };
  return filter_copies_.emplace_back(
      settings_.filter->find_or_make(cat(view_name(filter), " with strides ", strides), make));
}

Planner::Arrangement Planner::arrange(const Candidate& candidate, const ops::Call& call) {
  Arrangement arranged{.first = candidate};
  ops::Call packed = call;
  const auto conform = [&](std::vector<MaybeValue>& tensors, const ops::TensorSpecs& specs) {
    std::vector<size_t> moved;
    for (size_t i = 0; i < tensors.size(); ++i) {
      MaybeValue& tensor = tensors[i];
      if (!tensor) continue;
      Shape strides = strides_for(candidate, specs[i], *tensor);
      const bool has_data = (specs[i].flags & ops::kShapeOnly) == 0;
      const bool constant = has_data && tensor->constant.data != nullptr && !tensor->empty();
      // A copy is dense, even for a kernel that takes any view.
      const bool may_be_copied = has_slot(target_.unaligned, tensor->slot) || (constant && frees_filter_);
      if (may_be_copied && !Value{tensor->dtype, tensor->shape, strides}.is_dense_in_any_order() &&
          candidate.kernel != &host_copy_kernel()) {
        strides = dense_strides(tensor->shape, tensor->memory_order());
      }
      const bool packs = has_data && needs_packing(candidate, *tensor, strides);
      if (constant) arranged.filters[i] = packs ? copy_filter(*tensor, strides) : nullptr;
      if (packs && constant) {
        tensor = Value{tensor->dtype, tensor->shape, strides, kNullSlot, 0, {arranged.filters[i]->data(), 0}};
      } else if (packs) {
        tensor = temporary(*tensor, tensor->dtype);
        moved.push_back(i);
      }
      tensor->strides = strides;
    }
    return moved;
  };
  arranged.packed_inputs = conform(packed.inputs, call.op->inputs);
  arranged.packed_outputs = conform(packed.outputs, call.op->outputs);
  arranged.top = top_;

  StepSettings settings = settings_;
  settings.problem.layout = static_cast<KernelsLayout>(candidate.layout);
  settings.problem.workspace_limit = free_workspace();
  if (!arranged.filters.empty())
    settings.filter_name = view_name(call.input(arranged.filters.begin()->first));
  arranged.step = std::make_unique<Step>(std::move(packed), settings);
  return arranged;
}

// Scratch memory mostly grows with the threads, so a kernel gets fewer before it is passed over for its
// workspace.
std::optional<std::string> Planner::prepare(const Candidate& candidate, Step& step) const {
  const bool is_alone =
      settings_.problem.lent_threads != 0 && (candidate.kernel->flags & KERNELS_USES_THREAD_POOL) == 0;
  for (int32_t threads = is_alone ? 1 : settings_.problem.threads;;) {
    std::optional<std::string> reason =
        step.prepare(*candidate.kernel, threads, candidate.priority == kNamedPriority);
    const size_t bytes = step.prepared().workspace_bytes;
    if (reason || bytes <= free_workspace() || threads == 1) return reason;
    const double fitting = static_cast<double>(free_workspace()) / static_cast<double>(bytes) * threads;
    threads = std::clamp(static_cast<int32_t>(fitting), 1, threads - 1);
  }
}

void Planner::use(const Candidate& candidate, const ops::Call& call, std::optional<Arrangement>& arranged) {
  if (const std::string newer = ops::feature_newer_than(call, candidate.kernel->revision); !newer.empty()) {
    return refuse_call(KERNELS_DECLINED, "it is older than " + newer);
  }
  const auto is_constant = [](const MaybeValue& input) { return input && input->constant.data != nullptr; };
  const bool lacks_original = settings_.filter != nullptr && settings_.filter->sole_keeper != nullptr &&
                              std::ranges::any_of(call.inputs, is_constant);
  if (lacks_original && candidate.kernel->plugin != settings_.filter->sole_keeper)
    return refuse_call(KERNELS_DECLINED, kOnlyPacked);
  const Restore top(top_);
  if (!arranged || !take_the_same_form(arranged->first, candidate)) arranged = arrange(candidate, call);
  if (draft_.refusal) return arranged.reset();
  top_ = arranged->top;
  draft_.peak = top_;
  if (auto reason = prepare(candidate, *arranged->step))
    return refuse_call(KERNELS_DECLINED, std::move(*reason));
  if (lacks_original && arranged->step->prepared().keeps_filter == 0)
    return refuse_call(KERNELS_DECLINED, kOnlyPacked);

  auto [first, step, inputs, outputs, filters, unused] = std::move(*arranged);
  arranged.reset();
  step->settle();
  const ops::Call& packed = step->call();
  for (const auto& [i, copy] : filters) {
    if (step->prepared().keeps_filter != 0) {
      if (!lacks_original) step->read_from(i, nullptr);
    } else if (copy || frees_filter_) {
      step->read_from(i, copy ? copy : copy_filter(call.input(i), packed.input(i).strides));
    }
  }
  for (const size_t i : inputs) pack(call.input(i), packed.input(i), cat("pack ", call.describe_input(i)));
  {
    const Restore scratch(top_);
    const size_t bytes = step->prepared().workspace_bytes;
    step->place_workspace(reserve(static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX))));
    note(KERNELS_STEP_CHOSEN, call, &candidate, step->detail(), bytes);
    draft_.steps.push_back(std::move(step));
  }
  for (const size_t i : outputs) {
    pack(packed.output(i), call.output(i),
         cat("unpack ", call.op->outputs[i].name, " ", call.output(i).shape));
  }
}

void Planner::pack(const Value& from, const Value& to, const std::string& what) {
  if (draft_.refusal) return;
  // The runtime's own kernel, which alone reads unaligned data, takes the axes in the order given.
  const bool reorders = has_slot(target_.unaligned, from.slot);
  const auto ordered = [&](const Value& view) {
    return reorders ? view.permuted(to.axes_by_stride()) : view;
  };
  Draft copy =
      attempt([&] { plan(bind_pass(host_copy_kernel().op, {ordered(from)}, {ordered(to)}, {}), true); });
  if (copy.refusal) {
    return refuse_call(KERNELS_DECLINED,
                       cat("needs dense tensors, and the backend cannot ", what, ": ", copy.refusal->reason));
  }
  Explanation line = *std::ranges::find(copy.lines, KERNELS_STEP_CHOSEN, &Explanation::outcome);
  line.outcome = KERNELS_STEP_PACKED;
  line.detail = cat(what, reorders ? " from unaligned data with strides " : " from strides ", from.strides,
                    " to ", to.strides);
  line.workspace_bytes += static_cast<size_t>(to.dense_bytes());
  copy.lines = {line};
  adopt(std::move(copy));
}

}  // namespace kernels::core
