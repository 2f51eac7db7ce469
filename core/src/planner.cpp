#include "core/src/planner.hpp"

#include <algorithm>

#include "core/src/host.hpp"
#include "core/src/request.hpp"
#include "core/src/status.hpp"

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
  if (with_slack(top_) > settings_.workspace_limit) {
    fail(KERNELS_DECLINED, "needs ", with_slack(top_), " bytes of workspace, over the limit of ",
         settings_.workspace_limit);
  }
  peak_ = std::max(peak_, top_);
  return offset;
}

Value Planner::temporary(const Value& like, DType dtype) {
  const Layout layout = target_.layout == Layout::ALL_LAYOUT ? like.memory_order() : target_.layout;
  Value value{dtype, like.shape, dense_strides(like.shape, layout), kWorkspaceSlot};
  value.byte_offset = reserve(value.dense_bytes());
  return value;
}

ops::Call Planner::bind_pass(std::string_view pass, std::vector<MaybeValue> inputs,
                             std::vector<MaybeValue> outputs, const Attrs& attrs) const {
  ops::Call call = ops::bind(target_.registry.op(pass), std::move(inputs), ops::raw_attrs(attrs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) call.wanted |= 1U << i;
    call.outputs[i] = std::move(outputs[i]);
  }
  call.op->infer(call);
  return call;
}

void Planner::emit(std::string_view pass, std::vector<MaybeValue> inputs, std::vector<MaybeValue> outputs,
                   const Attrs& attrs) {
  if (std::none_of(outputs.begin(), outputs.end(), [](const MaybeValue& out) { return out.has_value(); })) {
    return;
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
  if (!reads_empty_input(call)) return select(call, packing);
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
  ++depth_;
  call.op->lower(call, *this);
}

// A fused pass must not hide a better kernel for one of its parts. A kernel under a public name gives way
// only to the kernel that the caller names.
bool Planner::parts_outrank(const ops::Call& call, const Candidate& fused) const {
  if (!call.op->lower || only_above_) return false;
  Planner trial(target_, settings_);
  trial.only_above_ = call.op->pass ? fused.priority : std::max<int64_t>(fused.priority, INT32_MAX);
  trial.top_ = top_;
  return !trial.attempt([&] { trial.lower(call); }) && !trial.steps_.empty();
}

void Planner::use(const Candidate& candidate, const ops::Call& call) {
  check_revision(*candidate.kernel, call);
  const Restore top(top_);
  ops::Call packed = call;
  const auto conform = [&](std::vector<MaybeValue>& tensors, const ops::TensorSpecs& specs) {
    std::vector<size_t> moved;
    for (size_t i = 0; i < tensors.size(); ++i) {
      MaybeValue& tensor = tensors[i];
      if (!tensor) continue;
      const Shape strides = strides_for(candidate, specs[i], *tensor);
      if (!tensor->has_strides(strides) && (specs[i].flags & ops::kShapeOnly) == 0) {
        tensor = temporary(*tensor, tensor->dtype);
        moved.push_back(i);
      }
      tensor->strides = strides;
    }
    return moved;
  };
  const std::vector<size_t> inputs = conform(packed.inputs, call.op->inputs);
  const std::vector<size_t> outputs = conform(packed.outputs, call.op->outputs);

  KernelsProblem settings = settings_;
  settings.layout = static_cast<KernelsLayout>(candidate.layout);
  settings.named = candidate.priority == kNamedPriority;
  settings.workspace_limit -= std::min(settings.workspace_limit, with_slack(aligned(top_) + 1) - 1);
  auto step = std::make_unique<Step>(*candidate.kernel, packed, settings);
  try {
    step->prepare(target_.backend);
  } catch (const Error& error) {
    if (error.status() == KERNELS_DECLINED) throw;
    // Only "declined" moves on to the next candidate.
    fail(error.status() == KERNELS_NOT_FOUND ? KERNELS_FAILED : error.status(), "kernel ",
         candidate.kernel->name, ": ", error.what());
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
  const auto reason = attempt([&] { plan(bind_pass(host_copy_kernel().op, {from}, {to}, {}), true); });
  if (reason) fail(KERNELS_DECLINED, "needs dense tensors, and the backend cannot ", what, ": ", *reason);
  const auto chosen =
      std::find_if(lines_.begin() + static_cast<ptrdiff_t>(first_line), lines_.end(),
                   [](const Explanation& line) { return line.outcome == KERNELS_STEP_CHOSEN; });
  Explanation line = *chosen;
  line.outcome = KERNELS_STEP_PACKED;
  line.detail = cat(what, " from strides ", from.strides, " to ", to.strides);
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
