#include "core/graph/constants.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace kernels::graph {
namespace {

// The first input that kernels may pack, or the number of inputs if there is none.
size_t filter_input(const Node& node) {
  return std::ranges::find_if(
             node.op->inputs,
             [](const KernelsTensorSpec& spec) { return (spec.flags & ops::kFilter) != 0; }) -
         node.op->inputs.begin();
}

std::shared_ptr<const void> copy_to(const Targets& targets, size_t device, const void* host,
                                    const Edge& edge) {
  const auto bytes = static_cast<size_t>(edge.view().dense_bytes());
  const auto block = targets.allocate(device, bytes, [&](void* data) {
    if (bytes == 0) return;
    if (device == kHostDevice) return static_cast<void>(std::memcpy(data, host, bytes));
    core::call_plugin([&](KernelsMessage* why) {
      return targets.backend_of(device).copy(targets.devices[device].id.device_id, KERNELS_HOST_TO_DEVICE,
                                             {data, 0}, {const_cast<void*>(host), 0}, bytes, nullptr, why);
    });
  });
  return {block, block->data()};
}

// Whether a user's kernel might take the node at some size. It would then need the original filter.
bool has_override(const Targets& targets, const Node& node, const core::Backend* backend) {
  for (const ops::Op* part : targets.registry.with_parts(*node.op)) {
    for (const auto& entry : targets.registry.kernels(*part)) {
      if (entry.backend == backend && entry.kernel->priority >= 0 &&
          part->schema.family == node.op->schema.family)
        return true;
    }
  }
  return false;
}

}  // namespace

Constants::Constants(Network& network, const Targets& targets) : residents_(network.edges.size()) {
  std::vector<int32_t> needs_original(network.edges.size());
  for (size_t value = 0; value < residents_.size(); ++value) {
    if (!network.edges[value].is_constant()) continue;
    residents_[value].resize(targets.devices.size());
    residents_[value][kHostDevice].data = std::move(network.edges[value].data);
  }
  for (const ValueId output : network.outputs) ++needs_original[output];
  for (const auto& node : network.nodes) {
    for (const ValueId input : node->inputs) {
      if (input != kAbsent) ++needs_original[input];
    }
  }

  // Each original goes as soon as it can, so that the next packed copy takes its memory.
  std::vector<const char*> keepers(network.edges.size());
  for (const auto& node : network.nodes) {
    bring(network, targets, *node);
    for (const auto& part : node->parts) bring(network, targets, *part);
    const char* keeper = targets.runs(KERNELS_STAGE_PACK) ? pack(network, targets, *node) : nullptr;
    if (keeper == nullptr) continue;
    const ValueId filter = node->inputs[filter_input(*node)];
    if (keepers[filter] != nullptr && keepers[filter] != keeper) continue;
    keepers[filter] = keeper;
    if (--needs_original[filter] > 0) continue;
    for (Resident& resident : residents_[filter]) {
      resident.data = nullptr;
      if (resident.filter) resident.filter->sole_keeper = keeper;
    }
  }

  const bool may_run_on_host = targets.devices[kHostDevice].site < targets.listed;
  for (size_t value = 0; value < residents_.size(); ++value) {
    if (residents_[value].empty()) continue;
    const Edge& edge = network.edges[value];
    std::shared_ptr<const void>& host = residents_[value][kHostDevice].data;
    if (!may_run_on_host && std::ranges::count_if(residents_[value], &Resident::exists) > 1) host = nullptr;
    if (host != nullptr && edge.is_borrowed) host = copy_to(targets, kHostDevice, host.get(), edge);
    for (const Resident& resident : residents_[value])
      bytes_ +=
          (resident.data ? edge.view().dense_bytes() : 0) + (resident.filter ? resident.filter->bytes() : 0);
  }
}

void Constants::bring(const Network& network, const Targets& targets, const Node& node) {
  if (node.backends == 0) return;
  const size_t device = targets.sites[std::countr_zero(node.backends)].device;
  for (const ValueId input : node.inputs) {
    if (input == kAbsent || residents_[input].empty() || residents_[input][device].exists()) continue;
    residents_[input][device].data =
        copy_to(targets, device, residents_[input][kHostDevice].data.get(), network.edges[input]);
  }
}

const char* Constants::pack(const Network& network, const Targets& targets, const Node& node) {
  const size_t input = filter_input(node);
  if (node.backends == 0 || input == node.inputs.size() || node.inputs[input] == kAbsent ||
      find(node.inputs[input]) == nullptr)
    return nullptr;
  Routine::Settings settings{.site = static_cast<size_t>(std::countr_zero(node.backends)),
                             .pool = targets.options.thread_pool};
  const Site& site = targets.sites[settings.site];
  Resident& resident = residents_[node.inputs[input]][site.device];
  if (!resident.filter) {
    Value view = network.edges[node.inputs[input]].view();
    view.constant.data = const_cast<void*>(resident.data.get());
    resident.filter = std::make_unique<KernelsSharedFilter>(view.descriptor(targets.devices[site.device].id));
  }
  offer_filter(node, site.device, settings);

  ops::Call call = *node.example;
  const Layout layout = call.outputs[0] ? layout_of_result(call, 0, *site.backend) : Layout::NCHW;
  for (const auto& [tensors, specs] :
       {std::tie(call.inputs, call.op->inputs), std::tie(call.outputs, call.op->outputs)}) {
    for (size_t i = 0; i < tensors.size() && layout == Layout::NHWC; ++i) {
      if (tensors[i] && (specs[i].flags & ops::kImage) != 0)
        tensors[i]->strides = dense_strides(tensors[i]->shape, layout);
    }
  }
  Routine routine;
  in_context([&] { return network.node_label(node.source); },
             [&] { routine.prepare(targets, std::move(call), settings); });
  if (routine.draft.refusal) return nullptr;

  const char* keeper = nullptr;
  bool reads_original = false;
  for (const auto& step : routine.draft.steps) {
    resident.filter->retain(step->filter_copies());
    if (step->prepared().keeps_filter == KERNELS_KEEPS_FILTER_FOR_ALL_SIZES) {
      keeper = step->kernel().plugin;
    } else {
      reads_original |= core::has_slot(step->slots_used(), input) || !step->filter_copies().empty();
    }
  }
  // Only a convolution is lowered in the same way at all sizes.
  return reads_original || node.op->graph.band == nullptr || has_override(targets, node, site.backend)
             ? nullptr
             : keeper;
}

void Constants::offer_filter(const Node& node, size_t device, Routine::Settings& settings) const {
  // Kernels know a constant by its address, which they do not follow once the original is gone.
  alignas(std::max_align_t) static constexpr char kGone = 0;
  const size_t input = filter_input(node);
  const auto* residents =
      input == node.inputs.size() || node.inputs[input] == kAbsent ? nullptr : find(node.inputs[input]);
  if (residents == nullptr || !(*residents)[device].filter) return;
  const Resident& resident = (*residents)[device];
  settings.filter_input = input;
  settings.filter = resident.filter.get();
  settings.filter_data = resident.data ? resident.data.get() : &kGone;
}

}  // namespace kernels::graph
