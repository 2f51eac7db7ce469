#include "core/graph/routine.hpp"

#include "core/src/run_attrs.hpp"

namespace kernels::graph {

void Routine::prepare(const Targets& targets, ops::Call call, const Settings& settings) {
  op_ = call.op;
  context_ = targets.context.get();
  const auto put_in_slots = [](std::vector<MaybeValue>& tensors, size_t slot) {
    for (MaybeValue& tensor : tensors) {
      if (tensor) std::tie(tensor->slot, tensor->byte_offset) = std::pair(slot, 0);
      ++slot;
    }
  };
  put_in_slots(call.inputs, 0);
  put_in_slots(call.outputs, core::kFirstOutputSlot);
  if (settings.filter != nullptr)
    call.inputs[settings.filter_input]->constant = {const_cast<void*>(settings.filter_data), 0};

  const Site& site = targets.sites[settings.site];
  const core::Threads threads{settings.is_alone ? 1 : site.team.threads().count, site.team.threads().lent};
  const KernelsThreadPool* pool =
      settings.is_in_task ? &core::kSerialPool : site.team.pool_for_planning(settings.pool);
  core::Planner planner(
      {targets.registry, *site.backend, Layout::ALL_LAYOUT, {}, settings.is_unaligned ? 1U : 0U},
      {targets.context, *site.backend,
       core::problem_for(targets.options, targets.devices[site.device].id, threads, pool), settings.filter});
  draft = planner.attempt([&] { planner.plan(std::move(call), settings.is_copy); });
  if (!settings.keeps_lines) draft.lines = std::vector<Explanation>();
}

void Routine::run(Slots& slots, const std::vector<KernelsRunAttr>& attrs, void* stream,
                  const KernelsThreadPool* pool) const {
  slots[core::kNullSlot] = {};
  KernelsRun run{.struct_size = sizeof run, .stream = stream, .thread_pool = pool};
  core::RunAttrs values(*op_, attrs);
  values.give_to(run, *context_);
  for (const auto& step : draft.steps) {
    step->place_filter_copies(slots.data());
    step->run(slots.data(), run);
  }
}

}  // namespace kernels::graph
