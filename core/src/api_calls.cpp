// The C API of calls and plans.
#include "core/src/cache.hpp"
#include "core/src/run_attrs.hpp"
#include "core/src/status.hpp"
#include "ops/axes.hpp"

using namespace kernels;
using namespace kernels::core;

namespace {

std::span<const DLTensor* const> tensor_list(const DLTensor* const* tensors, size_t count) {
  if (tensors == nullptr && count > 0) refuse("a list of tensors is null");
  return {tensors, count};
}

[[gnu::always_inline]] inline KernelsPlan cached_plan(KernelsRuntime* runtime, const CheckedCall& call) {
  KernelsPlan cached{plan_cache().plan_for(required(runtime, "the runtime"), call)};
  const ops::Op& op = cached.plan->op();
  if (!op.run_time_attrs.empty()) cached.attrs = run_attrs_of(op, {call.attrs, call.num_attrs});
  return cached;
}

}  // namespace

KernelsStatus kernels_call(KernelsRuntime* runtime, const KernelsCall* given, const KernelsRunOptions* run) {
  return api([&] {
    const CheckedCall call(given);
    KernelsRunOptions room;
    const KernelsPlan cached = cached_plan(runtime, call);
    cached.plan->run({{call.inputs, call.num_inputs},
                      {call.outputs, call.num_outputs},
                      &sized(run, "the run options", room),
                      &cached.attrs});
  });
}

KernelsStatus kernels_infer(const KernelsRuntime* runtime, const KernelsCall* call,
                            void (*visit)(void*, size_t, const DLTensor*), void* context) {
  return api([&] {
    required(visit, "the visitor");
    const Request request = read_request(required(runtime, "the runtime").registry(), CheckedCall(call));
    for (size_t i = 0; i < KERNELS_MAX_TENSORS; ++i) {
      if (const ops::MaybeValue& output = request.tensors[kFirstOutputSlot + i]) {
        const DLTensor descriptor = output->descriptor(request.device);
        visit(context, i, &descriptor);
      }
    }
  });
}

KernelsStatus kernels_infer_axes(const KernelsRuntime* runtime, const KernelsCall* call,
                                 void (*visit)(void*, size_t, size_t, const KernelsAxisRule*),
                                 void* context) {
  return api([&] {
    required(visit, "the visitor");
    const CheckedCall checked(call);
    const Request request = read_request(required(runtime, "the runtime").registry(), checked);
    const ops::Call given =
        ops::bind(*request.call.op, {request.tensors.begin(), request.tensors.begin() + kFirstOutputSlot},
                  {checked.attrs, checked.num_attrs});
    for (size_t output = 0; output < request.call.outputs.size(); ++output) {
      if (!request.call.outputs[output]) continue;
      const ops::AxisRules rules = ops::axis_rules(given, request.call, output);
      for (size_t axis = 0; axis < rules.size(); ++axis) visit(context, output, axis, &rules[axis]);
    }
  });
}

KernelsStatus kernels_explain(KernelsRuntime* runtime, const KernelsCall* call,
                              void (*visit)(void*, const KernelsExplanation*), void* context) {
  return api([&] {
    required(visit, "the visitor");
    required(runtime, "the runtime");
    std::vector<Explanation> lines;
    std::exception_ptr failure;
    try {
      const core::Plan plan(*runtime, runtime->registry(), CheckedCall(call),
                            {.may_keep_filter = true, .explanation = &lines});
    } catch (const Error&) {
      failure = std::current_exception();
    }
    for (const Explanation& line : lines) {
      const KernelsExplanation shown{sizeof shown,
                                     line.depth,
                                     line.outcome,
                                     line.op.c_str(),
                                     line.kernel.c_str(),
                                     line.detail.c_str(),
                                     static_cast<KernelsLayout>(line.layout),
                                     line.priority,
                                     line.workspace_bytes};
      visit(context, &shown);
    }
    if (failure) std::rethrow_exception(failure);
  });
}

KernelsStatus kernels_prepare(KernelsRuntime* runtime, const KernelsCall* call, KernelsPlan** plan) {
  return api([&] {
    required(plan, "the place for the plan");
    required(runtime, "the runtime");
    const auto made = std::make_shared<const core::Plan>(*runtime, runtime->registry(), CheckedCall(call),
                                                         PlanSettings{.may_keep_filter = true});
    *plan = new KernelsPlan{made};
  });
}

KernelsStatus kernels_prepare_cached(KernelsRuntime* runtime, const KernelsCall* call, KernelsPlan** plan) {
  return api([&] {
    required(plan, "the place for the plan");
    *plan = new KernelsPlan(cached_plan(runtime, CheckedCall(call)));
  });
}

void kernels_plan_destroy(KernelsPlan* plan) { delete plan; }

const DLTensor* kernels_plan_input(const KernelsPlan* plan, size_t index) {
  return plan == nullptr || index >= KERNELS_MAX_TENSORS ? nullptr : plan->plan->descriptor(index);
}

const DLTensor* kernels_plan_output(const KernelsPlan* plan, size_t index) {
  return plan == nullptr || index >= KERNELS_MAX_TENSORS ? nullptr
                                                         : plan->plan->descriptor(kFirstOutputSlot + index);
}

KernelsPlanMemory kernels_plan_memory(const KernelsPlan* plan) {
  return plan == nullptr ? KernelsPlanMemory{} : plan->plan->memory();
}

size_t kernels_plan_workspace_bytes(const KernelsPlan* plan) {
  return plan == nullptr ? 0 : plan->plan->workspace_bytes();
}

const char* kernels_plan_summary(const KernelsPlan* plan) {
  return plan == nullptr ? "" : plan->plan->summary().c_str();
}

KernelsStatus kernels_plan_run(const KernelsPlan* plan, const DLTensor* const* inputs, size_t num_inputs,
                               const DLTensor* const* outputs, size_t num_outputs,
                               const KernelsRunOptions* run) {
  return api([&]() __attribute__((always_inline)) {
    required(plan, "the plan");
    KernelsRunOptions room;
    plan->plan->run({tensor_list(inputs, num_inputs), tensor_list(outputs, num_outputs),
                     &sized(run, "the run options", room), &plan->attrs});
  });
}

void kernels_set_cache_limit(size_t bytes) { plan_cache().set_limit(bytes); }

KernelsCacheInfo kernels_cache_info() { return plan_cache().info(); }
