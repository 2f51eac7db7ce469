#include "adapters/common/call.hpp"

#include <cmath>

#include "adapters/common/timing.hpp"

namespace kernels::adapters {
namespace {

// A kernel that failed may have written some of its outputs, so that call cannot go back to the host.
void check(KernelsStatus status) {
  if (status == KERNELS_FAILED) throw Error(status, std::string("libkernels: ") + kernels_last_error());
  if (status != KERNELS_OK) decline(kernels_last_error());
}

}  // namespace

size_t Call::Tensors::assign(const Views& views) {
  for (size_t i = 0; i < views.size(); ++i) {
    pointers[i] = views[i] ? &(descriptors[i] = views[i].dlpack()) : nullptr;
  }
  return views.size();
}

Call::Call(KernelsRuntime* runtime, const KernelsOptions& options, const char* op, const Views& inputs,
           AttrList attrs)
    : runtime_(runtime),
      call_{.struct_size = sizeof call_,
            .op = op,
            .inputs = inputs_.pointers.data(),
            .num_inputs = inputs_.assign(inputs),
            .outputs = outputs_.pointers.data(),
            .attrs = attrs.data(),
            .num_attrs = attrs.size(),
            .options = &options} {}

// Planning would refuse a dtype too, but as an error, which takes far longer. Every op has the floats.
void Call::require_dtype(DType dtype) const {
  if (kFloats.contains(dtype)) return;
  KernelsDTypeSet dtypes = 0;
  check(kernels_dtypes(runtime_, call_.op, nullptr, KERNELS_ALL_LAYOUT, &dtypes));
  if (!DTypeSet(dtypes).contains(dtype)) decline(std::string("we have no kernel for ") + name_of(dtype));
}

void Call::plan(uint32_t wanted) {
  if (!is_declined() && call_.num_inputs > 0 && call_.inputs[0] != nullptr)
    require_dtype(from_dlpack(call_.inputs[0]->dtype));
  if (is_declined()) return;
  call_.wanted = wanted;
  KernelsPlan* made = nullptr;
  check(kernels_prepare_cached(runtime_, &call_, &made));
  plan_.reset(made, kernels_plan_destroy);
}

View Call::output(size_t index) const {
  if (is_declined()) return {};
  const DLTensor* planned = kernels_plan_output(plan_.get(), index);
  if (!require(planned != nullptr, "an output that we do not have")) return {};
  return {.dtype = from_dlpack(planned->dtype),
          .shape = Ints(std::span<const int64_t>(planned->shape, planned->ndim))};
}

bool Call::plan_has(const Views& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const View& view = outputs[i];
    const DLTensor* planned = kernels_plan_output(plan_.get(), i);
    if ((planned != nullptr) != static_cast<bool>(view)) return false;
    if (view && !(std::ranges::equal(view.shape, std::span(planned->shape, planned->ndim)) &&
                  view.has_strides(planned->strides))) {
      return false;
    }
  }
  return true;
}

size_t Call::bind(const Views& outputs) {
  call_.num_outputs = outputs_.assign(outputs);
  // The runtime and the host mostly agree on an output's strides, which saves a second plan.
  if (!plan_ || !plan_has(outputs)) plan(0);
  return is_declined() ? 0 : kernels_plan_workspace_bytes(plan_.get());
}

void Call::run(KernelsRunOptions options) const {
  if (is_declined()) return;
  std::array<std::byte, 4096> small_workspace;  // spares a small call the cache's lock
  const bool on_host = std::ranges::any_of(
      std::span(call_.outputs, call_.num_outputs),
      [](const auto* output) { return output != nullptr && output->device.device_type == kDLCPU; });
  if (on_host && kernels_plan_workspace_bytes(plan_.get()) <= small_workspace.size()) {
    options.workspace = {small_workspace.data(), 0};
    options.workspace_bytes = small_workspace.size();
  }
  const Stopwatch watch;
  check(kernels_plan_run(plan_.get(), call_.inputs, call_.num_inputs, call_.outputs, call_.num_outputs,
                         &options));
  if (is_timed()) sample_winograd_saving(watch.seconds());
}

// Asking plans the call again. So only the call that is running when a period ends is asked about, and it
// stands for all of that period.
void Call::sample_winograd_saving(double seconds) const {
  constexpr double kPeriod = 0.02;
  thread_local double unsampled = 0;
  unsampled += seconds;
  if (unsampled < kPeriod) return;
  std::string reasons;
  const auto add = [](void* text, const KernelsExplanation* line) {
    if (line->outcome == KERNELS_STEP_DECLINED)
      static_cast<std::string*>(text)->append(line->kernel).append(" declined: ").append(line->detail) +=
          '\n';
  };
  kernels_explain(runtime_, &call_, add, &reasons);
  const double sampled = unsampled - std::fmod(unsampled, kPeriod);
  unsampled -= sampled;
  add_winograd_saving(sampled * winograd_share(reasons));
}

}  // namespace kernels::adapters
