#include "core/graph/editor.hpp"

#include <algorithm>
#include <bit>

#include "core/graph/routine.hpp"

namespace kernels::graph {

Editor::Editor(Network& network, const Targets& targets)
    : network_(network), targets_(targets), is_split_(network.sources.size()) {
  for (const auto& node : std::exchange(network.nodes, {})) list(std::make_shared<Node>(*node));
  producers_.resize(network.edges.size());
  uses_.resize(network.edges.size());
  for (const ValueId output : network.outputs) ++uses_[output];
  drop_unused();
  for (const auto& node : network.nodes) forget_unused_outputs(*node);
}

void Editor::list(const std::shared_ptr<Node>& node) {
  producers_.resize(network_.edges.size());
  uses_.resize(network_.edges.size());
  for (const ValueId value : node->reads()) {
    if (value != kAbsent) ++uses_[value];
  }
  for (const ValueId value : node->outputs) {
    if (value != kAbsent) producers_[value] = node.get();
  }
  const ops::Op& op = *node->op;
  const auto [known, is_new] = support_.try_emplace({&op, node->dtype});
  auto& [backends, has_own_kernel] = known->second;
  for (size_t site = targets_.listed; is_new && site-- > 0;) {
    if (!targets_.has(site, op, node->dtype)) continue;
    backends |= 1U << site;
    // An op with a `feature` was once a pass, and its kernels still count as a pass's.
    has_own_kernel = !op.pass && op.feature == nullptr &&
                     std::ranges::any_of(targets_.registry.kernels(op), [&](const auto& entry) {
                       return entry.backend == targets_.sites[site].backend &&
                              DTypeSet(entry.kernel->dtypes).contains(node->dtype);
                     });
  }
  std::tie(node->backends, node->has_own_kernel) = known->second;
  network_.nodes.push_back(node);
}

void Editor::forget_unused_outputs(Node& node) {
  const uint32_t all = node.wanted();
  uint32_t wanted = 0;
  for (size_t i = 0; i < node.outputs.size(); ++i)
    wanted |= node.outputs[i] != kAbsent && uses_[node.outputs[i]] > 0 ? 1U << i : 0;
  // A plugin's op gets the outputs that its caller asked for.
  if (wanted == all || node.op->schema.family == nullptr) return;
  std::vector<MaybeValue> inputs = node.example->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) inputs[i] = node.example->as_written(node.op->inputs[i], *inputs[i]);
  }
  try {
    node.example =
        std::make_shared<const ops::Call>(infer_call(*node.op, std::move(inputs), node.attrs, wanted));
  } catch (const Error&) {
    return;  // some outputs come only with others
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if ((wanted >> i & 1U) == 0) node.outputs[i] = kAbsent;
  }
}

void Editor::note(const Node& node, const char* why) {
  std::vector<const char*>& notes = network_.sources[node.source].notes;
  if (std::ranges::count(notes, why) == 0) notes.push_back(why);
}

static bool is_unused(const Node& node, const std::vector<int32_t>& uses) {
  return std::ranges::all_of(node.outputs,
                             [&](ValueId value) { return value == kAbsent || uses[value] == 0; });
}

static bool is_listed(const Node& node, const std::vector<Node*>& producers) {
  return std::ranges::any_of(node.outputs,
                             [&](ValueId value) { return value != kAbsent && producers[value] == &node; });
}

static std::vector<std::shared_ptr<const Node>> parts_of(const Node& node) {
  return node.parts.empty() ? std::vector{std::make_shared<const Node>(node)} : node.parts;
}

std::vector<Node*> Editor::drop(Node& node) {
  std::vector<Node*> dropped{&node};
  for (size_t i = 0; i < dropped.size(); ++i) {
    for (const ValueId value : dropped[i]->outputs) {
      if (value != kAbsent && producers_[value] == dropped[i]) producers_[value] = nullptr;
    }
    for (const ValueId value : dropped[i]->reads()) {
      // The parts of a fused node still need their constants.
      if (value == kAbsent || (is_fusing_ && edge(value).is_constant()) || --uses_[value] > 0) continue;
      network_.edges[value].data = nullptr;
      if (producers_[value] != nullptr && is_unused(*producers_[value], uses_))
        dropped.push_back(producers_[value]);
    }
  }
  return dropped;
}

void Editor::drop_unused() {
  for (const auto& node : network_.nodes) {
    if (is_listed(*node, producers_) && is_unused(*node, uses_)) drop(*node);
  }
  std::erase_if(network_.nodes, [&](const auto& node) { return !is_listed(*node, producers_); });
  for (size_t value = 0; value < uses_.size(); ++value) {
    if (uses_[value] == 0) network_.edges[value].data = nullptr;
  }
}

void Editor::sweep(const std::function<void(const Node&)>& visit) {
  // The old list keeps the nodes that are replaced alive until the end.
  const std::vector<std::shared_ptr<Node>> nodes = std::exchange(network_.nodes, {});
  is_read_.assign(network_.edges.size(), false);
  for (const auto& node : nodes) {
    visited_ = node.get();
    try {
      if (is_listed(*node, producers_)) visit(*node);
    } catch (const Error& error) {
      if (error.status() != KERNELS_INVALID_ARGUMENT) throw;
    }
    for (const ValueId value : node->reads()) {
      if (value != kAbsent && std::cmp_less(value, is_read_.size())) is_read_[value] = true;
    }
    network_.nodes.push_back(node);
  }
  drop_unused();
}

bool Editor::backend_has(const Node& node, std::string_view op) const {
  return node.backends != 0 && targets_.has(std::countr_zero(node.backends), ops::builtin_op(op), node.dtype);
}

ValueId Editor::call(const ops::Op& op, std::vector<ValueId> inputs, Attrs attrs, int32_t share,
                     uint32_t wanted) {
  const std::shared_ptr<Node> node = network_.make_node(op, std::move(inputs), std::move(attrs), wanted);
  node->source = visited_->source;
  node->share = share;
  if (share != 0 && !is_fusing_) is_split_[node->source] = true;
  producers_.resize(network_.edges.size());
  uses_.resize(network_.edges.size());
  if (!fold(*node)) list(node);
  return node->outputs[std::countr_zero(wanted)];
}

ValueId Editor::constant(DType dtype, const Shape& shape, std::span<const double> numbers) {
  const auto block = targets_.allocate(kHostDevice, numbers.size() * size_of(dtype), [&](void* data) {
    if (dtype == DType::float64) std::ranges::copy(numbers, static_cast<double*>(data));
    if (dtype == DType::float32) std::ranges::copy(numbers, static_cast<float*>(data));
  });
  producers_.push_back(nullptr);
  uses_.push_back(0);
  return network_.add({dtype, shape, shape, {block, block->data()}});
}

bool Editor::fold(const Node& node) {
  const auto is_constant = [&](ValueId value) { return value == kAbsent || edge(value).is_constant(); };
  if (node.op->random_attr != nullptr || node.late || !std::ranges::all_of(node.inputs, is_constant))
    return false;
  std::vector<MaybeValue> inputs(node.inputs.size());
  Slots slots;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    inputs[i] = edge(node.inputs[i]).view();
    slots[i] = {const_cast<void*>(edge(node.inputs[i]).data.get()), 0};
  }
  std::vector<KernelsRunAttr> run_attrs;
  ops::Call call = infer_call(*node.op, std::move(inputs), node.attrs, node.wanted(), &run_attrs);
  std::vector<Edge> results(node.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!call.outputs[i]) continue;
    const Shape shape = call.as_written(node.op->outputs[i], call.output(i).shape);
    results[i] = {call.output(i).dtype, shape, shape};
    call.outputs[i] = call.as_bound(node.op->outputs[i], results[i].view());
  }
  if (node.op->graph.view != nullptr && node.gives_only_first_output() && !node.has_own_kernel) {
    // A result with all the elements in their old order shares their memory.
    const Edge& input = edge(node.inputs[0]);
    const MaybeValue view = call.output(0).empty() ? MaybeValue() : node.op->graph.view(call, 0);
    if (view && view->is_dense(Layout::NCHW) && view->count() == input.view().count()) {
      std::tie(results[0].data, results[0].is_borrowed) = std::tie(input.data, input.is_borrowed);
      network_.edges[node.outputs[0]] = std::move(results[0]);
      return true;
    }
  }
  for (size_t site = 0; site < targets_.sites.size(); ++site) {
    if (targets_.sites[site].device != kHostDevice) continue;
    Routine routine;
    routine.prepare(targets_, call, {.site = site, .pool = targets_.options.thread_pool});
    if (routine.draft.refusal) continue;
    const auto place = [&](size_t slot, int64_t bytes) {
      auto block = targets_.allocate(kHostDevice, bytes, [](void*) {});
      slots[slot] = {block->data(), 0};
      return std::shared_ptr<const void>(block, block->data());
    };
    const auto workspace = place(core::kWorkspaceSlot, static_cast<int64_t>(routine.draft.workspace_bytes()));
    slots[core::kWorkspaceSlot].byte_offset =
        (0 - reinterpret_cast<uintptr_t>(workspace.get())) % KERNELS_WORKSPACE_ALIGNMENT;
    for (size_t i = 0; i < results.size(); ++i) {
      if (call.outputs[i]) results[i].data = place(core::kFirstOutputSlot + i, call.output(i).dense_bytes());
    }
    routine.run(slots, run_attrs, nullptr,
                targets_.sites[site].team.pool_for_planning(targets_.options.thread_pool));
    for (size_t i = 0; i < results.size(); ++i) {
      if (call.outputs[i]) network_.edges[node.outputs[i]] = std::move(results[i]);
    }
    return true;
  }
  return false;
}

bool Editor::fold_visited() {
  if (!in_context([&] { return network_.node_label(visited_->source); }, [&] { return fold(*visited_); }))
    return false;
  note(*visited_, "computed once, since its inputs are constants");
  drop(*visited_);
  return true;
}

bool Editor::replace(ValueId value, const char* why) {
  return replace_all(value, {visited_->outputs[0]}, why);
}

void Editor::pass_through(ValueId value, ValueId passing, const std::vector<ValueId>& results) {
  Node &node = *producers_[value], &source = *producers_[passing];
  if (!replace_all(value, results, "fused with its elementwise neighbours")) return;
  network_.edges[value] = network_.edges[passing];
  // The two values trade their numbers, since the later nodes hold that of the input.
  std::ranges::replace(source.outputs, passing, value);
  std::ranges::replace(node.inputs, passing, value);
  node.outputs[0] = passing;
  // At a size where the input is broadcast, the sums and a plain copy run instead.
  Node sums = *node.parts[0];
  std::ranges::replace(sums.inputs, passing, value);
  Node copy = *network_.make_node(*node.op, {value}, Attrs{{"program", "x0"}}, 1);
  std::tie(copy.outputs[0], copy.source, copy.backends, copy.is_passing) = std::tuple(
      passing, node.source, node.backends, std::ranges::count(edge(passing).extents, kUnknown) > 0);
  node.parts = {std::make_shared<const Node>(std::move(sums)), std::make_shared<const Node>(std::move(copy))};
  producers_.resize(network_.edges.size());
  uses_.resize(network_.edges.size());
  std::swap(producers_[value], producers_[passing]);
  uses_[value] = static_cast<int32_t>(std::ranges::count(node.inputs, value));
  uses_[passing] -= uses_[value];
}

bool Editor::replace_all(ValueId value, const std::vector<ValueId>& results, const char* why,
                         const Node* repeated) {
  Node* node = value == kAbsent ? nullptr : producers_[value];
  if (node == nullptr) return false;
  if (node->backends == 0 || std::countr_zero(node->backends) > std::countr_zero(visited_->backends)) {
    drop(*node);
    return false;
  }
  std::vector<Node*> dropped = drop(*std::exchange(visited_, node));
  for (size_t i = 0; i < results.size(); ++i) {
    if (node->outputs[i] == kAbsent || node->outputs[i] == results[i]) continue;
    if (Node* old = producers_[results[i]]) dropped = ops::concat(std::move(dropped), drop(*old));
    producers_[std::exchange(node->outputs[i], results[i])] = nullptr;
    producers_[results[i]] = node;
  }
  if (repeated != nullptr) node->parts = parts_of(*repeated);

  // Errors should name the caller's node that has this op.
  const auto namesake = std::ranges::find(dropped, node->op, &Node::op);
  if (namesake != dropped.end() && !is_split_[node->source]) node->source = (*namesake)->source;
  for (auto old = dropped.rbegin(); old != dropped.rend(); ++old) {
    note(**old, why);
    if (is_fusing_) {
      node->parts = ops::concat(std::move(node->parts), parts_of(**old));
    } else if ((*old)->source != node->source && !is_split_[(*old)->source]) {
      network_.sources[(*old)->source].merged_into = node->source;
    }
  }
  return true;
}

}  // namespace kernels::graph
