#include "core/graph/constants.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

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
  for (size_t value = 0; value < residents_.size(); ++value) {
    if (!network.edges[value].is_constant()) continue;
    residents_[value].resize(targets.devices.size());
    residents_[value][kHostDevice].data = std::move(network.edges[value].data);
  }
  for (const auto& node : network.nodes) {
    bring(network, targets, *node);
    for (const auto& part : node->parts) bring(network, targets, *part);
  }
  if (targets.runs(KERNELS_STAGE_PACK)) pack_all(network, targets);

  const bool may_run_on_host = targets.devices[kHostDevice].site < targets.listed;
  for (size_t value = 0; value < residents_.size(); ++value) {
    if (residents_[value].empty()) continue;
    const Edge& edge = network.edges[value];
    Resident& host = residents_[value][kHostDevice];
    if (!may_run_on_host && std::ranges::count_if(residents_[value], &Resident::exists) > 1)
      host.data = nullptr;
    if (host.exists() && !host.is_only_packed() && edge.is_borrowed)
      host.data = copy_to(targets, kHostDevice, host.data.get(), edge);
    for (const Resident& resident : residents_[value]) {
      bytes_ += resident.exists() && !resident.is_only_packed() ? edge.view().dense_bytes() : 0;
      bytes_ += resident.filter ? resident.filter->bytes() : 0;
    }
  }
}

ValueId Constants::filter_of(const Node& node) const {
  const size_t input = filter_input(node);
  return input == node.inputs.size() || node.inputs[input] == kAbsent || find(node.inputs[input]) == nullptr
             ? kAbsent
             : node.inputs[input];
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

void Constants::pack_all(const Network& network, const Targets& targets) {
  std::vector<int32_t> needs_original(network.edges.size());
  for (const ValueId output : network.outputs) ++needs_original[output];
  for (const auto& node : network.nodes) {
    for (const ValueId input : node->inputs) {
      if (input != kAbsent) ++needs_original[input];
    }
  }
  std::set<const char*> promisers;
  std::map<Resident*, const char*> readers;  // the plugin that reads each filter; null if there are several
  for (const auto& node : network.nodes) {
    const ValueId value = filter_of(*node);
    if (value == kAbsent || node->backends == 0) continue;
    Resident& resident = residents_[value][targets.sites[std::countr_zero(node->backends)].device];
    const Packing packing = pack(network, targets, *node, resident);
    const char*& reader = readers.try_emplace(&resident, packing.plugin).first->second;
    if (reader != packing.plugin) reader = nullptr;
    if (reader == nullptr || !packing.serves_all_sizes) continue;
    promisers.insert(reader);
    // Each original goes as soon as it can, so that the next packed copy takes its memory.
    const auto copy = resident.filter->sole_copy().second;
    if (--needs_original[value] > 0 || copy == nullptr) continue;
    resident.data = {copy, copy->data()};
    resident.filter->sole_keeper = reader;
  }
  // These plugins pack only by sharing. What they have not packed now stays a plain tensor, so that no later
  // size adds a copy of it.
  for (const auto& [resident, reader] : readers) {
    if (promisers.contains(reader) && resident->filter->bytes() == 0) resident->filter = nullptr;
  }
}

Constants::Packing Constants::pack(const Network& network, const Targets& targets, const Node& node,
                                   Resident& filter) const {
  Routine::Settings settings{.site = static_cast<size_t>(std::countr_zero(node.backends)),
                             .pool = targets.options.thread_pool};
  const Site& site = targets.sites[settings.site];
  if (!filter.filter) {
    Value view = network.edges[filter_of(node)].view();
    view.constant.data = const_cast<void*>(filter.data.get());
    filter.filter = std::make_unique<KernelsSharedFilter>(view.descriptor(targets.devices[site.device].id));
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
  if (routine.draft.refusal) return {};
  for (const auto& step : routine.draft.steps) filter.filter->retain(step->filter_copies());
  if (has_override(targets, node, site.backend)) return {};

  // Only a convolution is lowered in the same way at all sizes. Unless its groups are given, they may follow
  // from its channels.
  const bool has_fixed_groups =
      network.edges[node.inputs[0]].extents[node.example->channel_axis()] != kUnknown ||
      std::ranges::count(node.attrs, "groups", &Attr::name) > 0;
  Packing packing{.serves_all_sizes = node.op->graph.band != nullptr && has_fixed_groups};
  for (const auto& step : routine.draft.steps) {
    const auto is_constant = [](const MaybeValue& input) { return input && input->constant.data != nullptr; };
    if (std::ranges::none_of(step->call().inputs, is_constant)) continue;
    if (packing.plugin != nullptr && packing.plugin != step->kernel().plugin) return {};
    packing.plugin = step->kernel().plugin;
    packing.serves_all_sizes &= step->prepared().keeps_filter == KERNELS_KEEPS_FILTER_FOR_ALL_SIZES;
  }
  return packing;
}

void Constants::offer_filter(const Node& node, size_t device, Routine::Settings& settings) const {
  const ValueId value = filter_of(node);
  if (value == kAbsent) return;
  settings.filter_input = filter_input(node);
  settings.filter = residents_[value][device].filter.get();
  settings.filter_data = residents_[value][device].data.get();
}

std::string Constants::filter_signature(const Node& node) const {
  const ValueId value = filter_of(node);
  std::string signature;
  for (size_t device = 0; value != kAbsent && device < residents_[value].size(); ++device) {
    const Resident& resident = residents_[value][device];
    if (resident.filter)
      signature += resident.is_only_packed() ? resident.filter->sole_copy().first : cat("constant ", value);
  }
  return signature;
}

}  // namespace kernels::graph
