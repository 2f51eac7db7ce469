#include "core/src/planner.hpp"

#include <algorithm>
#include <utility>

#include "core/src/host.hpp"
#include "core/src/status.hpp"

namespace kernels::core {
namespace {

using ops::MaybeValue;

bool reads_empty_input(const ops::Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] && call.input(i).empty()) return true;
  }
  return false;
}

bool is_main_part(const Registry& registry, const ops::Op& whole, std::string_view part) {
  return std::ranges::any_of(whole.main_parts, [&](const std::string& name) {
    return name == part || is_main_part(registry, registry.op(name), part);
  });
}

template <class T>
void append(std::vector<T>& to, std::vector<T>& more) {
  to.insert(to.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

}  // namespace

std::string summarize(const std::vector<Explanation>& lines) {
  ops::Names parts;
  for (const Explanation& line : lines) {
    if (line.outcome == KERNELS_STEP_PACKED) parts.push_back(line.detail.substr(0, line.detail.find(" [")));
    if (line.outcome != KERNELS_STEP_CHOSEN) continue;
    parts.push_back(cat(line.op, ": ", line.kernel, line.detail.empty() ? "" : " (" + line.detail + ")"));
  }
  return parts.empty() ? "nothing to compute" : ops::join(parts, "; ");
}

ops::Call Planner::bind_pass(std::string_view pass, std::vector<MaybeValue> inputs,
                             std::vector<MaybeValue> outputs, const Attrs& attrs) const {
  ops::Call call = ops::bind(target_.registry.op(pass), std::move(inputs), raw_attrs(attrs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    call.wanted |= 1U << i;
    call.outputs[i] = call.as_bound(call.op->outputs[i], std::move(*outputs[i]));
  }
  const ops::Results results = call.op->infer(call);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (call.outputs[i]) ops::check_output(call, i, results[i]);
  }
  return call;
}

void Planner::emit(std::string_view pass, std::vector<MaybeValue> inputs, std::vector<MaybeValue> outputs,
                   const Attrs& attrs) {
  if (draft_.refusal || std::ranges::none_of(outputs, &MaybeValue::has_value)) return;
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

Draft Planner::attempt(const std::function<void()>& body) {
  Draft own;
  std::swap(own, draft_);
  try {
    body();
  } catch (const Error& error) {
    // A plugin's lowering declines in this way.
    if (error.status() != KERNELS_DECLINED && error.status() != KERNELS_NOT_FOUND) {
      adopt(std::exchange(draft_, std::move(own)));
      throw;
    }
    refuse_call(error.status(), error.what());
  }
  std::swap(own, draft_);
  return own;
}

void Planner::adopt(Draft draft) {
  append(draft_.steps, draft.steps);
  append(draft_.lines, draft.lines);
  draft_.peak = std::max(draft_.peak, draft.peak);
  if (!draft_.refusal) draft_.refusal = std::move(draft.refusal);
}

void Planner::refuse_call(KernelsStatus status, std::string reason) {
  if (!draft_.refusal) draft_.refusal = {status, std::move(reason)};
}

void Planner::either(const std::function<void()>& preferred, const std::function<void()>& fallback) {
  if (draft_.refusal) return;
  Draft chosen = attempt(preferred);
  // If neither works, the reasons are those of the first.
  if (chosen.refusal) {
    if (Draft other = attempt(fallback); !other.refusal) chosen = std::move(other);
  }
  adopt(std::move(chosen));
}

void Planner::select(const ops::Call& call, bool packing) {
  const std::vector<Candidate> candidates = candidates_for(target_, call, packing);
  const size_t first_line = draft_.lines.size();
  draft_.lines.reserve(first_line + candidates.size() + 1);
  std::optional<Arrangement> arranged;
  for (auto candidate = candidates.begin(); candidate != candidates.end(); ++candidate) {
    Draft chosen = attempt([&] { use(*candidate, call, arranged); });
    if (chosen.refusal) {
      note(KERNELS_STEP_DECLINED, call, &*candidate, std::move(chosen.refusal->reason));
      continue;
    }
    auto unused = candidate + 1;
    if (parts_may_outrank(call, {candidates.begin(), candidate}, candidate->priority)) {
      Draft parts = attempt([&] { lower(call); });
      const auto is_better = [&](const auto& step) {
        return outranks(step->kernel(), *call.op, candidate->priority);
      };
      if (!parts.refusal && std::ranges::any_of(parts.steps, is_better)) {
        chosen = std::move(parts);
        unused = candidate;
      }
    }
    adopt(std::move(chosen));
    for (; unused != candidates.end(); ++unused) note(KERNELS_STEP_NOT_TRIED, call, &*unused, "");
    return;
  }

  if (call.op->lower) {
    adopt(attempt([&] { lower(call); }));
    // A part that has no kernel says less than the kernels that declined the whole.
    if (!draft_.refusal || candidates.empty() || draft_.refusal->status != KERNELS_NOT_FOUND) return;
    draft_.refusal.reset();
  }
  if (candidates.empty()) {
    return refuse_call(KERNELS_NOT_FOUND,
                       cat("no kernel for the pass ", call.op->name, " in ", call.dtype, "; registered: ",
                           target_.registry.dtypes(*call.op, &target_.backend, target_.layout)));
  }
  ops::Names reasons;
  for (const Explanation& line : std::span(draft_.lines).subspan(first_line, candidates.size())) {
    reasons.push_back(cat(line.kernel, " (", line.detail, ")"));
  }
  refuse_call(KERNELS_DECLINED,
              cat("every kernel for ", call.op->name, " declined: ", ops::join(reasons, "; ")));
}

void Planner::lower(const ops::Call& call) {
  note(KERNELS_STEP_LOWERED, call, nullptr, "");
  const Restore top(top_);
  const Restore depth(depth_);
  ++depth_;
  call.op->lower(call, *this);
}

// A fused pass must not hide a better kernel for a main part. A kernel under a public name has no main parts,
// and so gives way only to the kernel that the caller names.
bool Planner::outranks(const Registration& kernel, const ops::Op& whole, int64_t priority) const {
  if (priority == kNamedPriority) return false;
  return target_.kernel == kernel.name ||
         (kernel.priority > priority && is_main_part(target_.registry, whole, kernel.op));
}

// Whether it is worth lowering a call that has a willing kernel of this priority. The registry alone tells.
bool Planner::parts_may_outrank(const ops::Call& call, std::span<const Candidate> declined,
                                int64_t priority) const {
  if (!call.op->lower || (call.op->main_parts.empty() && target_.kernel.empty())) return false;
  const auto would_decline = [&](const Registration& kernel) {
    return (kernel.flags & KERNELS_DECLINES_ALIKE) != 0 && target_.kernel != kernel.name &&
           std::ranges::any_of(declined, [&](const Candidate& fused) {
             return std::string_view(fused.kernel->name) == kernel.name;
           });
  };
  return std::ranges::any_of(target_.registry.kernels_of_parts(*call.op), [&](const Registry::Entry& entry) {
    return entry.backend == &target_.backend && outranks(*entry.kernel, *call.op, priority) &&
           !would_decline(*entry.kernel);
  });
}

void Planner::note(KernelsOutcome outcome, const ops::Call& call, const Candidate* candidate,
                   std::string detail, size_t workspace) {
  draft_.lines.push_back({depth_, outcome, call.op->name, candidate ? candidate->kernel->name : "",
                          std::move(detail), candidate ? candidate->layout : target_.layout,
                          candidate ? candidate->kernel->priority : 0, workspace});
}

}  // namespace kernels::core
