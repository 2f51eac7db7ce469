#include "core/src/plan.hpp"

#include <algorithm>
#include <chrono>

#include "core/src/cache.hpp"
#include "core/src/host.hpp"
#include "core/src/run_attrs.hpp"
#include "core/src/status.hpp"

namespace kernels::core {
namespace {

// What a plan holds on the heap, apart from its steps; rounded up from convolution's.
constexpr size_t kPlanBytes = 2048;

}  // namespace

const Backend* find_backend(const Registry& registry, const char* name, const DLDevice& device,
                            bool utility) {
  const Backend* found = name != nullptr ? registry.find_backend(name) : registry.find_backend_for(device);
  return found == nullptr && utility && same_device(device, kHost) ? &host_backend() : found;
}

Plan::Plan(const KernelsRuntime& runtime, const Registry& registry, const CheckedCall& call,
           const PlanSettings& settings, Threads threads)
    : context_(runtime.context()) {
  Request request = read_request(registry, call);
  op_ = request.call.op;
  device_ = request.device;
  run_attrs_ = request.run_attrs;
  backend_ = find_backend(registry, call.backend, device_, settings.utility);
  if (backend_ == nullptr) {
    in_context([&] { return request.description; },
               [&] {
                 backend_ = call.backend != nullptr ? &registry.backend(call.backend)
                                                    : &registry.backend_for(device_);
               });
  }
  description_ = cat(request.description, " on ", backend_->name);

  in_context([&] { return description_; },
             [&] {
               if (!settings.utility) {
                 registry.require_kernel(*op_, backend_, Layout{call.layout}, request.call.dtype);
               }
               backend_->check_available();
               if (type_of(device_) != backend_->device_type) {
                 refuse("the tensors are on ", device_, ", where that backend does not work");
               }
               make_steps(registry, request, call, settings,
                          threads.count != 0 ? threads : runtime.threads_for(*backend_, *call.options));
             });
  description_ = std::move(request.description);
}

// Marks the call's first filter. Returns where its copies go: the caller's shared filter, or else `own`.
KernelsSharedFilter* Plan::declare_filter_constant(ops::Call& call, const CheckedCall& given,
                                                   std::optional<KernelsSharedFilter>& own) {
  KernelsSharedFilter* shared = given.options->shared_filter;
  for (size_t i = 0; i < given.num_inputs; ++i) {
    ops::MaybeValue& input = call.inputs[i];
    if (!input || (op_->inputs[i].flags & ops::kFilter) == 0) continue;
    if (shared != nullptr) shared->check_is_for(*given.inputs[i], op_->inputs[i].name);
    shares_filter_ = shared != nullptr;
    input->constant = {given.inputs[i]->data, given.inputs[i]->byte_offset};
    constant_filter_ = *input;
    return shares_filter_ ? shared : &own.emplace(*given.inputs[i]);
  }
  if (shared != nullptr) refuse("shared_filter is given, but the call has no filter");
  return nullptr;
}

void Plan::check_constant_filter(const DLTensor& given) const {
  const KernelsBuffer planned = constant_filter_->constant;
  // Without data no step reads it, or binding would have refused.
  if (given.data == nullptr || constant_filter_->empty()) return;
  if (bindings_.position({given.data, given.byte_offset}) != bindings_.position(planned) ||
      (!backend_->has_addresses() && given.data != planned.data)) {
    refuse(op_->inputs[constant_filter_->slot].name,
           " is not the one that the plan was prepared with; a plan with a constant filter takes no "
           "other");
  }
}

void Plan::make_steps(const Registry& registry, Request& request, const CheckedCall& call,
                      const PlanSettings& settings, Threads threads) {
  const KernelsOptions& options = *call.options;
  team_.reset(*context_, *backend_, threads);
  StepSettings step_settings{
      context_, *backend_,
      problem_for(options, device_, threads, team_.pool_for_planning(options.thread_pool))};
  std::optional<KernelsSharedFilter> own_filter;
  if (settings.may_keep_filter && (options.constant_filter != 0 || options.shared_filter != nullptr)) {
    step_settings.filter = declare_filter_constant(request.call, call, own_filter);
  } else if (options.shared_filter != nullptr) {
    refuse("shared_filter is for kernels_prepare: a cached plan would keep the copies alive");
  }

  const std::string_view named = options.kernel == nullptr ? "" : options.kernel;
  Planner planner({registry, *backend_, Layout{call.layout}, named, request.unaligned}, step_settings,
                  shares_filter_);
  Draft& draft = planner.draft();
  const auto share_explanation = [&] {
    if (settings.explanation != nullptr) *settings.explanation = draft.lines;
  };
  try {
    planner.plan(request.call, settings.utility);
  } catch (const Error&) {
    share_explanation();
    throw;
  }
  share_explanation();
  if (draft.refusal)
    fail(draft.refusal->status, named.empty() ? "" : cat("with kernel ", quote(named), ", "),
         draft.refusal->reason);
  steps_ = std::move(draft.steps);
  if (!named.empty() && std::none_of(steps_.begin(), steps_.end(),
                                     [&](const auto& step) { return named == step->kernel().name; })) {
    const auto& lines = draft.lines;
    const auto tried = std::find_if(lines.begin(), lines.end(),
                                    [&](const Explanation& line) { return line.kernel == named; });
    fail(KERNELS_DECLINED, "kernel ", quote(named),
         tried == lines.end() ? " has no part in this call" : " declined: " + tried->detail);
  }
  workspace_bytes_ = draft.workspace_bytes();
  // A device's memory follows its stream, and a caller's allocator has its own way of reusing memory.
  reuses_workspace_ = settings.cached && backend_->on_host() && !context_->allocator_serves(kHost);
  summary_ = summarize(draft.lines);
  SlotSet slots_used = 0;
  uint32_t flags = 0;
  FilterCopies copies;
  for (const auto& step : steps_) {
    slots_used |= step->slots_used();
    flags |= step->kernel().flags;
    merge(copies, step->filter_copies());
  }
  bindings_.reset(request, *backend_, slots_used);
  // The memory API has no way to take a pool, so it copies on the calling thread.
  team_.needs_pool &= (flags & KERNELS_USES_THREAD_POOL) != 0 && !settings.utility;
  plain_ = workspace_bytes_ == 0 && !constant_filter_ && run_attrs_.empty() && !team_.needs_pool;
  if (!steps_.empty()) steps_.back()->take_slots_in_place();
  filter_bytes_ = total_bytes(copies);
  if (shares_filter_ && settings.explanation == nullptr) options.shared_filter->retain(copies);
}

KernelsPlanMemory Plan::memory() const {
  KernelsPlanMemory memory{kPlanBytes, 0};
  for (const auto& step : steps_) memory.own_bytes += step->bytes();
  (shares_filter_ ? memory.shared_bytes : memory.own_bytes) += filter_bytes_;
  return memory;
}

void Plan::run_in_full(RunArguments arguments) const {
  const KernelsRunOptions& options = *arguments.options;
  const KernelsThreadPool* pool = team_.pool_for_run(options.thread_pool);
  RunAttrs attrs(*op_, run_attrs_);
  if (arguments.attrs != nullptr) attrs.set(*arguments.attrs);
  if (options.num_attrs > 0)
    attrs.set({&required(options.attrs, "the list of attributes"), options.num_attrs});
  KernelsBuffer workspace = options.workspace;
  if (workspace.data != nullptr && options.workspace_bytes < workspace_bytes_) {
    refuse("the workspace has ", options.workspace_bytes, " bytes, but the plan needs ", workspace_bytes_);
  }

  std::array<const DLTensor*, KERNELS_MAX_TENSORS> inputs;
  if (shares_filter_ && arguments.inputs.size() <= inputs.size()) {
    // The filter may be gone, and its memory put to any use. Its descriptor stands in.
    const size_t slot = constant_filter_->slot;
    std::fill(std::ranges::copy(arguments.inputs, inputs.begin()).out, inputs.end(), nullptr);
    if (inputs[slot] != nullptr) check_constant_filter(*inputs[slot]);
    inputs[slot] = descriptor(slot);
    arguments.inputs = std::span(inputs).first(std::max(arguments.inputs.size(), slot + 1));
  }
  Slots slots;
  bindings_.bind(arguments, workspace.data == nullptr ? 0 : workspace_bytes_, slots.data());
  if (constant_filter_) check_constant_filter(*arguments.inputs[constant_filter_->slot]);

  std::optional<Allocation> own;
  std::optional<PlanCache::Workspace> reused;
  if (workspace.data == nullptr && workspace_bytes_ > 0) {
    workspace = {reuses_workspace_
                     ? reused.emplace(*context_, workspace_bytes_).data()
                     : own.emplace(*context_, *backend_, device_, workspace_bytes_, options.stream).data(),
                 0};
  }
  workspace.byte_offset += (0 - bindings_.position(workspace)) % KERNELS_WORKSPACE_ALIGNMENT;
  KernelsRun run = start_run(options, slots, workspace);
  run.thread_pool = pool;
  attrs.give_to(run, *context_);
  for (const auto& step : steps_) {
    step->place_filter_copies(slots.data());
    step->run(slots.data(), run);
  }
}

void Plan::throw_in_context(const Error& error) const {
  fail(error.status(), description_, " on ", backend_->name, ": ", error.what());
}

void Plan::run_traced(RunArguments arguments) const {
  const auto start = std::chrono::steady_clock::now();
  const auto report = [&](KernelsStatus status) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    context_->trace({sizeof(KernelsTrace), op_->name.c_str(), backend_->name, description_.c_str(),
                     summary_.c_str(), elapsed.count(), status});
  };
  try {
    execute(arguments);
  } catch (const Error& error) {
    report(error.status());
    throw;
  }
  report(KERNELS_OK);
}

}  // namespace kernels::core
