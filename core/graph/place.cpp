// The stage that gives each node to the first backend that has it. A cheap node whose neighbours are all on
// another device goes there instead, since it is not worth two copies.
#include <algorithm>
#include <bit>

#include "core/graph/blueprint.hpp"

namespace kernels::graph {
namespace {

const Verdict* verdict_on(const Node& node, const Verdicts& verdicts) {
  const auto found = verdicts.find(&node);
  return found == verdicts.end() ? nullptr : &found->second;
}

uint32_t willing_backends(const Node& node, const Verdicts& verdicts) {
  const Verdict* verdict = verdict_on(node, verdicts);
  return node.backends & ~(verdict != nullptr ? verdict->refused_backends : 0);
}

// Without a filter, one of our ops does little more than read and write its tensors.
bool is_cheap(const ops::Op& op) {
  return op.schema.family != nullptr && std::ranges::none_of(op.inputs, [](const KernelsTensorSpec& spec) {
           return (spec.flags & ops::kFilter) != 0;
         });
}

void move_lone_nodes(const Compiled& model, const Arguments& arguments, const Verdicts& verdicts,
                     std::vector<Placed>& nodes) {
  const Network& network = model.network;
  // For each value, the sets of the devices that make it and that read it. A view passes both on.
  std::vector<uint32_t> made(network.edges.size()), read(network.edges.size());
  const auto devices_of = [](const std::vector<uint32_t>& sets, const std::vector<ValueId>& values) {
    uint32_t all = 0;
    for (const ValueId value : values) all |= value == kAbsent ? 0 : sets[value];
    return all;
  };
  const auto mark = [&](const Placed& placed, std::vector<uint32_t>& sets, const std::vector<ValueId>& from,
                        const std::vector<ValueId>& to) {
    const uint32_t own = placed.node->op->graph.view != nullptr
                             ? devices_of(sets, from)
                             : 1U << model.targets.sites[placed.site].device;
    for (const ValueId value : to) {
      if (value != kAbsent) sets[value] |= own;
    }
  };
  for (size_t i = 0; i < network.inputs.size(); ++i)
    made[network.inputs[i]] = 1U << arguments.inputs[i].device;
  const size_t usual = arguments.inputs.empty() ? kHostDevice : arguments.inputs[0].device;
  for (size_t i = 0; i < network.outputs.size(); ++i)
    read[network.outputs[i]] |= 1U << (arguments.outputs[i] ? arguments.outputs[i]->device : usual);
  for (auto placed = nodes.rbegin(); placed != nodes.rend(); ++placed)
    mark(*placed, read, placed->node->outputs, placed->node->inputs);

  for (Placed& placed : nodes) {
    const Node& node = *placed.node;
    const uint32_t around = devices_of(made, node.inputs) | devices_of(read, node.outputs);
    const bool is_lone = (around >> model.targets.sites[placed.site].device & 1U) == 0 && is_cheap(*node.op);
    for (size_t site = placed.site; is_lone && !placed.is_lone && site < model.targets.listed; ++site) {
      if ((willing_backends(node, verdicts) >> site & 1U) != 0 &&
          around == 1U << model.targets.sites[site].device)
        placed = {&node, site, true};
    }
    mark(placed, made, node.inputs, node.outputs);
  }
}

}  // namespace

size_t first_site(const Compiled& model, const Node& node, const Verdicts& verdicts) {
  if (const uint32_t willing = willing_backends(node, verdicts); willing != 0)
    return std::countr_zero(willing);
  const std::string label = model.network.node_label(node.source);
  if (const Verdict* verdict = verdict_on(node, verdicts); verdict != nullptr && !verdict->reasons.empty())
    fail(verdict->status, label, ", ", ops::join(verdict->reasons, "; "));
  // A view needs no kernel, so it is worth a try.
  if (node.op->graph.view != nullptr) return 0;
  ops::Names reasons;
  for (size_t site = 0; site < model.targets.listed; ++site) {
    const core::Backend* backend = model.targets.sites[site].backend;
    try {
      model.targets.registry.require_kernel(*node.op, backend, Layout::ALL_LAYOUT, node.dtype);
    } catch (const Error& error) {
      reasons.push_back(cat(node.op->name, " on ", backend->name, ": ", error.what()));
    }
  }
  fail(KERNELS_NOT_FOUND, label, ", ", ops::join(reasons, "; "));
}

std::vector<Placed> place(const Compiled& model, const Arguments& arguments, const Verdicts& verdicts) {
  std::vector<Placed> nodes;
  nodes.reserve(model.network.nodes.size());
  const auto add = [&](const Node& node) { nodes.push_back({&node, first_site(model, node, verdicts)}); };
  for (const auto& node : model.network.nodes) {
    const Verdict* verdict = verdict_on(*node, verdicts);
    if (verdict == nullptr || !verdict->is_unfused) {
      add(*node);
    } else {
      for (const auto& part : node->parts) add(*part);
    }
  }
  if (model.targets.devices.size() > 1 && model.targets.runs(KERNELS_STAGE_PLACE))
    move_lone_nodes(model, arguments, verdicts, nodes);
  return nodes;
}

}  // namespace kernels::graph
