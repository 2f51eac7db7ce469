#include "core/src/plan.hpp"

#include <algorithm>
#include <chrono>

#include "core/src/host.hpp"
#include "core/src/status.hpp"

namespace kernels::core {
namespace {

// What a plan and each of its steps hold on the heap, apart from the kernels' states; rounded up from
// convolution's.
constexpr size_t kPlanBytes = 2048;
constexpr size_t kStepBytes = 4096;

std::string summarize(const std::vector<Explanation>& lines) {
  ops::Names parts;
  for (const Explanation& line : lines) {
    if (line.outcome == KERNELS_STEP_PACKED) parts.push_back(line.detail.substr(0, line.detail.find(" [")));
    if (line.outcome != KERNELS_STEP_CHOSEN) continue;
    parts.push_back(cat(line.op, ": ", line.kernel, line.detail.empty() ? "" : " (" + line.detail + ")"));
  }
  return parts.empty() ? "nothing to compute" : ops::join(parts, "; ");
}

}  // namespace

const Backend* find_backend(const Registry& registry, const char* name, const DLDevice& device,
                            bool utility) {
  const Backend* found = name != nullptr ? registry.find_backend(name) : registry.find_backend_for(device);
  return found == nullptr && utility && same_device(device, kHost) ? &host_backend() : found;
}

Plan::Plan(const KernelsRuntime& runtime, const Registry& registry, const CheckedCall& call,
           const PlanSettings& settings, int32_t threads)
    : context_(runtime.context()), host_(default_host()) {
  Request request = read_request(registry, call);
  op_ = request.call.op;
  device_ = request.device;
  random_u_ = request.random_u;
  draws_u_ = request.call.has_attr("random_u") && !op_->name.ends_with("_grad");
  backend_ = find_backend(registry, call.backend, device_, settings.utility);
  if (backend_ == nullptr) {
    in_context([&] { return request.description; },
               [&] {
                 backend_ = call.backend != nullptr ? &registry.backend(call.backend)
                                                    : &registry.backend_for(device_);
               });
  }
  description_ = cat(request.description, " on ", backend_->name);

  host_.context = this;
  host_.allocate = [](void* self, DLDevice device, size_t bytes, void* stream) {
    const Plan& plan = *static_cast<const Plan*>(self);
    void* data = nullptr;
    call_plugin_quietly([&] {
      data = plan.context_->allocate(same_device(device, kHost) ? host_backend() : *plan.backend_, device,
                                     bytes, stream);
    });
    return data;
  };
  host_.deallocate = [](void* self, DLDevice device, void* data, void* stream) {
    const Plan& plan = *static_cast<const Plan*>(self);
    plan.context_->deallocate(same_device(device, kHost) ? host_backend() : *plan.backend_, device, data,
                              stream);
  };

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
                          runtime.threads_for(*backend_, threads != 0 ? threads : call.options->threads));
             });
  description_ = std::move(request.description);
}

void Plan::declare_filter_constant(ops::Call& call, const KernelsCall& given) {
  for (size_t i = 0; i < given.num_inputs; ++i) {
    ops::MaybeValue& input = call.inputs[i];
    if (!input || (call.op->inputs[i].flags & ops::kFilter) == 0) continue;
    if (input->empty()) return;
    input->constant = {given.inputs[i]->data, given.inputs[i]->byte_offset};
    if (input->constant.data == nullptr) refuse("a constant filter needs its data, but that is null");
    constant_filter_ = *input;
    return;
  }
}

void Plan::check_constant_filter(const DLTensor& given) const {
  const KernelsBuffer planned = constant_filter_->constant;
  if (given.data == nullptr) return;  // no step reads it, or binding would have refused
  if (bindings_.position({given.data, given.byte_offset}) != bindings_.position(planned) ||
      (!backend_->has_addresses() && given.data != planned.data)) {
    refuse(op_->inputs[constant_filter_->slot].name,
           " is not the one that the plan was prepared with; under constant_filter, another filter needs a "
           "plan of its own");
  }
}

void Plan::make_steps(const Registry& registry, Request& request, const CheckedCall& call,
                      const PlanSettings& settings, int32_t threads) {
  const KernelsOptions& options = *call.options;
  if (settings.may_keep_filter && options.constant_filter != 0) declare_filter_constant(request.call, call);
  KernelsProblem problem{};
  problem.struct_size = sizeof problem;
  problem.device = device_;
  problem.threads = threads;
  problem.allow_tf32 = options.allow_tf32 != 0;
  problem.allow_winograd = options.allow_winograd != 0;
  problem.deterministic = options.allow_nondeterministic == 0;
  problem.workspace_limit = options.limit_workspace != 0 ? options.workspace_limit : SIZE_MAX;
  problem.host = &host_;

  const std::string_view named = options.kernel == nullptr ? "" : options.kernel;
  Planner planner({registry, *backend_, Layout{call.layout}, named}, problem);
  const auto share_explanation = [&] {
    if (settings.explanation != nullptr) *settings.explanation = planner.explanation();
  };
  try {
    planner.plan(request.call, settings.utility);
  } catch (const Error&) {
    share_explanation();
    throw;
  }
  share_explanation();
  steps_ = planner.take_steps();
  if (!named.empty() && std::none_of(steps_.begin(), steps_.end(),
                                     [&](const auto& step) { return named == step->kernel().name; })) {
    const auto& lines = planner.explanation();
    const auto tried = std::find_if(lines.begin(), lines.end(),
                                    [&](const Explanation& line) { return line.kernel == named; });
    fail(KERNELS_DECLINED, "kernel ", quote(named),
         tried == lines.end() ? " has no part in this call" : " declined: " + tried->detail);
  }
  workspace_bytes_ = planner.workspace_bytes();
  summary_ = summarize(planner.explanation());
  uint32_t slots_used = 0;
  for (const auto& step : steps_) slots_used |= step->slots_used();
  bindings_.reset(request, *backend_, slots_used);
  plain_ = workspace_bytes_ == 0 && !constant_filter_;
  if (!steps_.empty()) steps_.back()->take_slots_in_place();
}

const DLTensor* Plan::output(size_t index) const { return bindings_.output(index); }

size_t Plan::footprint() const {
  size_t bytes = kPlanBytes;
  for (const auto& step : steps_) {
    bytes += kStepBytes + std::min<size_t>(step->prepared().state_bytes, ops::kLargestSize / 64);
  }
  return bytes;
}

void Plan::run_in_full(RunArguments arguments) const {
  const KernelsRunOptions& options = *arguments.options;
  KernelsBuffer workspace = options.workspace;
  if (workspace.data != nullptr && options.workspace_bytes < workspace_bytes_) {
    refuse("the workspace has ", options.workspace_bytes, " bytes, but the plan needs ", workspace_bytes_);
  }
  Slots slots;
  bindings_.bind(arguments, workspace.data == nullptr ? 0 : workspace_bytes_, slots.data());
  if (constant_filter_) check_constant_filter(*arguments.inputs[constant_filter_->slot]);
  std::optional<Allocation> own;
  if (workspace.data == nullptr && workspace_bytes_ > 0) {
    workspace = {own.emplace(*context_, *backend_, device_, workspace_bytes_, options.stream).data(), 0};
  }
  workspace.byte_offset += (0 - bindings_.position(workspace)) % KERNELS_WORKSPACE_ALIGNMENT;
  run_steps(arguments, slots.data(), workspace);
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
