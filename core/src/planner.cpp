#include "core/src/planner.hpp"

#include <algorithm>
#include <cstring>

#include "core/src/host.hpp"
#include "core/src/request.hpp"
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

bool reads_empty_input(const ops::Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] && call.input(i).empty()) return true;
  }
  return false;
}

// Tells the views of a constant filter apart.
std::string view_name(const Value& view) { return cat(view.shape, view.strides, "+", view.byte_offset); }

// Scratch memory mostly grows with the threads, so a kernel gets fewer before it is passed over for its
// workspace.
std::unique_ptr<Step> prepare_step(const Candidate& candidate, const ops::Call& call, StepSettings settings,
                                   const std::string& filter_name) try {
  KernelsProblem& problem = settings.problem;
  for (;;) {
    auto step = std::make_unique<Step>(*candidate.kernel, call, settings);
    step->prepare(filter_name);
    const size_t bytes = step->prepared().workspace_bytes;
    if (bytes <= problem.workspace_limit || problem.threads == 1) return step;
    const double fitting =
        static_cast<double>(problem.workspace_limit) / static_cast<double>(bytes) * problem.threads;
    problem.threads = std::clamp(static_cast<int32_t>(fitting), 1, problem.threads - 1);
  }
} catch (const Error& error) {
  if (error.status() == KERNELS_DECLINED) throw;
  // Only "declined" moves on to the next candidate.
  fail(error.status() == KERNELS_NOT_FOUND ? KERNELS_FAILED : error.status(), "kernel ",
       candidate.kernel->name, ": ", error.what());
}

// Puts a variable back when its scope ends.
template <class T>
class Restore {
 public:
  explicit Restore(T& variable) : variable_(variable), value_(variable) {}
  ~Restore() { variable_ = value_; }
  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;

 private:
  T& variable_;
  T value_;
};

}  // namespace

size_t Planner::workspace_bytes() const { return with_slack(peak_); }

int64_t Planner::reserve(int64_t bytes) {
  if (bytes == 0) return 0;
  const int64_t offset = aligned(top_);
  top_ = ops::checked_add(offset, bytes);
  if (with_slack(top_) > settings_.problem.workspace_limit) {
    fail(KERNELS_DECLINED, "needs ", with_slack(top_), " bytes of workspace, over the limit of ",
         settings_.problem.workspace_limit);
  }
  peak_ = std::max(peak_, top_);
  return offset;
}

Value Planner::temporary(const Value& like, DType dtype) {
  const Layout layout =
      target_.layout == Layout::ALL_LAYOUT || like.rank() < 4 ? like.memory_order() : target_.layout;
  Value value{dtype, like.shape, dense_strides(like.shape, layout), kWorkspaceSlot};
  value.byte_offset = reserve(value.dense_bytes());
  return value;
}

ops::Call Planner::bind_pass(std::string_view pass, std::vector<MaybeValue> inputs,
                             std::vector<MaybeValue> outputs, const Attrs& attrs) const {
  ops::Call call = ops::bind(target_.registry.op(pass), std::move(inputs), raw_attrs(attrs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    call.wanted |= 1U << i;
    const bool permuted = call.channels_last && (call.op->outputs[i].flags & ops::kImage) != 0;
    call.outputs[i] = permuted ? outputs[i]->channels_to_front() : std::move(*outputs[i]);
  }
  const ops::Results results = call.op->infer(call);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (call.outputs[i]) ops::check_output(call, i, results[i]);
  }
  return call;
}

void Planner::emit(std::string_view pass, std::vector<MaybeValue> inputs, std::vector<MaybeValue> outputs,
                   const Attrs& attrs) {
  if (std::none_of(outputs.begin(), outputs.end(), [](const MaybeValue& out) { return out.has_value(); })) {
    return;
  }
  // Only the kernel that the caller names counts as an override of a minor part.
  const Restore threshold(only_above_);
  if (only_above_ && std::ranges::count(lowered_->main_parts, pass) == 0) {
    only_above_ = std::max<int64_t>(*only_above_, INT32_MAX);
  }
  plan(bind_pass(pass, std::move(inputs), std::move(outputs), attrs));
}

void Planner::plan(ops::Call call, bool packing) {
  for (MaybeValue& output : call.outputs) {
    if (output && output->empty()) output.reset();
  }
  if (std::none_of(call.outputs.begin(), call.outputs.end(),
                   [](const MaybeValue& out) { return out.has_value(); }))
    return;
  if (call.op->name == zero_fill_kernel().op) {
    // In the order of its strides, a dense tensor of any layout is row-major.
    call.inputs[0] = call.outputs[0] = call.output(0).permuted(call.output(0).axes_by_stride());
  }
  if (call.op->sees_empty || !reads_empty_input(call)) return select(call, packing);
  if (call.op->lower_empty) return call.op->lower_empty(call, *this);
  if (call.op->lower) return lower(call);
  for (const MaybeValue& output : call.outputs) fill_zero(output);  // each element is an empty sum
}

template <class Body>
std::optional<std::string> Planner::attempt(const Body& body) {
  const size_t steps = steps_.size();
  const size_t lines = lines_.size();
  const int64_t peak = peak_;
  try {
    body();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.status() != KERNELS_DECLINED && error.status() != KERNELS_NOT_FOUND) throw;
    steps_.resize(steps);
    lines_.resize(lines);
    peak_ = peak;
    return error.what();
  }
}

void Planner::either(const std::function<void()>& preferred, const std::function<void()>& fallback) {
  // If neither works, the first is tried again for its reasons.
  if (attempt(preferred) && attempt(fallback)) preferred();
}

void Planner::select(const ops::Call& call, bool packing) {
  const std::vector<Candidate> candidates = candidates_for(target_, call, packing);
  ops::Names reasons;
  bool chosen = false;
  for (const Candidate& candidate : candidates) {
    if (only_above_ && !packing && candidate.priority <= *only_above_) continue;
    if (!chosen && parts_outrank(call, candidate)) chosen = !attempt([&] { lower(call); });
    if (chosen) {
      note(KERNELS_STEP_NOT_TRIED, call, &candidate, "");
    } else if (const auto reason = attempt([&] { use(candidate, call); })) {
      note(KERNELS_STEP_DECLINED, call, &candidate, *reason);
      reasons.push_back(cat(candidate.kernel->name, " (", *reason, ")"));
    } else {
      chosen = true;
    }
  }
  if (chosen || (only_above_ && !packing && !call.op->lower)) return;
  try {
    if (call.op->lower) return lower(call);
  } catch (const Error& error) {
    if (reasons.empty() || error.status() != KERNELS_NOT_FOUND) throw;
  }
  if (reasons.empty()) {
    fail(KERNELS_NOT_FOUND, "no kernel for the pass ", call.op->name, " in ", call.dtype,
         "; registered: ", target_.registry.dtypes(*call.op, &target_.backend, target_.layout));
  }
  fail(KERNELS_DECLINED, "every kernel for ", call.op->name, " declined: ", ops::join(reasons, "; "));
}

void Planner::lower(const ops::Call& call) {
  note(KERNELS_STEP_LOWERED, call, nullptr, "");
  const Restore top(top_);
  const Restore depth(depth_);
  const Restore lowered(lowered_);
  ++depth_;
  lowered_ = call.op;
  call.op->lower(call, *this);
}

// A fused pass must not hide a better kernel for a main part. A kernel under a public name has no main parts,
// and so gives way only to the kernel that the caller names.
bool Planner::parts_outrank(const ops::Call& call, const Candidate& fused) const {
  if (!call.op->lower || only_above_) return false;
  Planner trial(target_, settings_);
  trial.only_above_ = fused.priority;
  trial.top_ = top_;
  return !trial.attempt([&] { trial.lower(call); }) && !trial.steps_.empty();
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
      std::array<KernelsBuffer, kSlotCount> slots{};
      slots[filter.slot] = filter.constant;
      slots[kFirstOutputSlot] = to;
      KernelsRun run{.struct_size = sizeof run, .thread_pool = settings.problem.thread_pool};
      for (const auto& step : copier.steps_) step->run(slots.data(), run);
    }
  };
  const auto make = [&] {
    return std::make_shared<const FilterCopy>(settings_.context, backend, device, bytes, fill);
  };
  return filter_copies_.emplace_back(
      settings_.filter->find_or_make(cat(view_name(filter), " with strides ", strides), make));
}

void Planner::use(const Candidate& candidate, const ops::Call& call) {
  ops::check_revision(call, candidate.kernel->revision);
  const Restore top(top_);
  ops::Call packed = call;
  std::map<size_t, KernelsSharedFilter::Copy> filters;  // by input; null where the kernel has the caller's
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
      if (constant) filters[i] = packs ? copy_filter(*tensor, strides) : nullptr;
      if (packs && constant) {
        tensor = Value{tensor->dtype, tensor->shape, strides, kNullSlot, 0, {filters[i]->data(), 0}};
      } else if (packs) {
        tensor = temporary(*tensor, tensor->dtype);
        moved.push_back(i);
      }
      tensor->strides = strides;
    }
    return moved;
  };
  const std::vector<size_t> inputs = conform(packed.inputs, call.op->inputs);
  const std::vector<size_t> outputs = conform(packed.outputs, call.op->outputs);

  StepSettings settings = settings_;
  KernelsProblem& problem = settings.problem;
  problem.layout = static_cast<KernelsLayout>(candidate.layout);
  problem.named = candidate.priority == kNamedPriority;
  problem.workspace_limit -= std::min(problem.workspace_limit, with_slack(aligned(top_) + 1) - 1);
  if (problem.lent_threads != 0 && (candidate.kernel->flags & KERNELS_USES_THREAD_POOL) == 0)
    problem.threads = 1;
  auto step = prepare_step(candidate, packed, settings,
                           filters.empty() ? "" : view_name(call.input(filters.begin()->first)));

  for (const auto& [i, copy] : filters) {
    if (step->prepared().keeps_filter != 0) {
      step->read_from(i, nullptr);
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
    steps_.push_back(std::move(step));
  }
  for (const size_t i : outputs) {
    pack(packed.output(i), call.output(i),
         cat("unpack ", call.op->outputs[i].name, " ", call.output(i).shape));
  }
}

void Planner::pack(const Value& from, const Value& to, const std::string& what) {
  const size_t first_line = lines_.size();
  // The runtime's own kernel, which alone reads unaligned data, takes the axes in the order given.
  const bool reorders = has_slot(target_.unaligned, from.slot);
  const auto ordered = [&](const Value& view) {
    return reorders ? view.permuted(to.axes_by_stride()) : view;
  };
  const auto reason =
      attempt([&] { plan(bind_pass(host_copy_kernel().op, {ordered(from)}, {ordered(to)}, {}), true); });
  if (reason) fail(KERNELS_DECLINED, "needs dense tensors, and the backend cannot ", what, ": ", *reason);
  const auto chosen =
      std::find_if(lines_.begin() + static_cast<ptrdiff_t>(first_line), lines_.end(),
                   [](const Explanation& line) { return line.outcome == KERNELS_STEP_CHOSEN; });
  Explanation line = *chosen;
  line.outcome = KERNELS_STEP_PACKED;
  line.detail = cat(what, reorders ? " from unaligned data with strides " : " from strides ", from.strides,
                    " to ", to.strides);
  line.workspace_bytes += static_cast<size_t>(to.dense_bytes());
  lines_.resize(first_line);
  lines_.push_back(line);
}

void Planner::note(KernelsOutcome outcome, const ops::Call& call, const Candidate* candidate,
                   std::string detail, size_t workspace) {
  lines_.push_back({depth_, outcome, call.op->name, candidate ? candidate->kernel->name : "",
                    std::move(detail), candidate ? candidate->layout : target_.layout,
                    candidate ? candidate->kernel->priority : 0, workspace});
}

}  // namespace kernels::core
