// Prepares the kernels of each stage, and lists the launches of each part. A part's launches are ordinary
// calls for one thread, on views. Parts of the same form share their routines.
#include <algorithm>

#include "core/graph/flows.hpp"
#include "core/src/host.hpp"
#include "core/src/run_attrs.hpp"

namespace kernels::graph {
namespace {

// A routine that is still to be prepared.
struct Order {
  Routine* routine;
  int32_t operation;
  std::vector<MaybeValue> inputs, outputs;  // as the caller would write them
  bool is_part = false;
  bool is_copy = false;  // out of a thread's scratch memory
  // Of a band under a window: where its results and sources lie. Its paddings follow from them.
  std::optional<std::pair<ops::Range, ops::Range>> band = {};
  std::exception_ptr failure = nullptr;
  std::vector<const Node*> nodes = {};  // all that it serves
};

bool have_same_forms(const std::vector<MaybeValue>& a, const std::vector<MaybeValue>& b) {
  return std::ranges::equal(a, b, [](const MaybeValue& x, const MaybeValue& y) {
    return x.has_value() == y.has_value() && (!x || x->has_form_of(*y));
  });
}

class Launcher {
 public:
  Launcher(const Compiled& model, const Flows& flows, const Occasion& occasion, Blueprint& blueprint)
      : model_(model), flows_(flows), occasion_(occasion), made_(blueprint) {}

  void list(Stage& stage) {
    if (!stage.cut) return stage.parts.push_back({whole(stage.first)});
    const size_t scratch = made_.buffers.size();
    made_.buffers.resize(scratch + stage.end - stage.first, {Buffer::Kind::scratch, kHostDevice});
    for (int64_t part = 0; part < stage.cut->parts(); ++part)
      stage.parts.push_back(part_of(stage, part, scratch));
  }

  // The host's routines are prepared side by side, since a new size waits for them.
  void prepare() {
    const core::Team* team = nullptr;
    std::vector<Order*> shared;
    for (Order& order : orders_) {
      const Site& site = model_.targets.sites[made_.operations[order.operation].site];
      if (site.device == kHostDevice && team == nullptr) team = &site.team;
      site.device == kHostDevice ? shared.push_back(&order) : prepare(order, false);
    }
    if (team == nullptr) return;
    std::atomic<size_t> next = 0;
    for_each_task(*team->pool_for_planning(occasion_.pool),
                  std::min<size_t>(team->threads().count, shared.size()), [&](size_t /*task*/) {
                    for (size_t i = next++; i < shared.size(); i = next++) prepare(*shared[i], true);
                  });
  }

  // Returns whether all routines were accepted.
  bool judge(Verdicts& verdicts) const {
    bool is_accepted = true;
    for (const Order& order : orders_) {
      const Operation& operation = made_.operations[order.operation];
      if (order.failure)
        in_context([&] { return describe(model_, operation); },
                   [&] { std::rethrow_exception(order.failure); });
      const std::optional<core::Refusal>& refusal = order.routine->draft.refusal;
      if (!refusal) continue;
      is_accepted = false;
      if (operation.node == nullptr && !order.is_part)
        fail(refusal->status, describe(model_, operation), ": ", refusal->reason);
      const std::string reason =
          cat(core::describe(*operation.call), " on ", model_.targets.sites[operation.site].backend->name,
              ": ", refusal->reason);
      for (const Node* node : order.nodes) {
        Verdict& verdict = verdicts[node];
        verdict.is_uncut |= order.is_part;
        if (order.is_part) continue;
        verdict.is_unfused = !node->parts.empty();
        verdict.refused_backends |= 1U << operation.site;
        verdict.status = refusal->status;
        verdict.reasons.push_back(reason);
      }
    }
    return is_accepted;
  }

  void add_workspaces(Stage& stage) {
    const size_t first = made_.buffers.size();
    const size_t device = model_.targets.sites[made_.operations[stage.first].site].device;
    made_.buffers.resize(first + stage.end - stage.first,
                         {stage.cut ? Buffer::Kind::scratch : Buffer::Kind::arena, device});
    for (std::vector<Launch>& part : stage.parts) {
      for (Launch& launch : part) {
        if (launch.routine == nullptr) continue;
        const auto index = static_cast<uint32_t>(first + launch.operation - stage.first);
        made_.buffers[index].bytes = std::max(made_.buffers[index].bytes, launch.routine->draft.peak);
        launch.operands.push_back({core::kWorkspaceSlot, index, 0});
      }
    }
  }

 private:
  // Where a part finds the result of one of its chain's operations.
  struct Held {
    Value view;
    Box box;
  };

  MaybeValue input_of(const Operation& operation, size_t i) const {
    if (operation.inputs[i] != kAbsent) return made_.tensors[operation.inputs[i]].view;
    const ops::Call& call = *operation.call;
    return call.inputs[i] ? MaybeValue(call.as_written(call.op->inputs[i], call.input(i))) : std::nullopt;
  }

  Launch whole(int32_t index) {
    const Operation& operation = made_.operations[index];
    Order order{.operation = index};
    for (size_t i = 0; i < operation.inputs.size(); ++i) order.inputs.push_back(input_of(operation, i));
    for (const TensorId output : operation.outputs)
      order.outputs.push_back(output == kAbsent ? MaybeValue() : made_.tensors[output].view);
    return launch(std::move(order));
  }

  std::vector<Launch> part_of(const Stage& stage, int64_t part, size_t scratch) {
    std::vector<Flows::Duty> duties;
    flows_.trace(stage.first, stage.end, *stage.cut, part, [&](const Flows::Duty& duty) {
      if (!duty.computed.empty()) duties.push_back(duty);
      return true;
    });
    std::vector<Launch> launches;
    std::vector<Held> held(stage.end - stage.first);
    for (auto duty = duties.rbegin(); duty != duties.rend(); ++duty) {
      const auto& [index, computed, delivered] = *duty;
      const Operation& operation = made_.operations[index];
      const Flow& flow = flows_[index];
      Order order{
          .operation = index, .inputs = std::vector<MaybeValue>(operation.inputs.size()), .is_part = true};
      for (const Flow::Operand& operand : flow.operands) {
        const Box read = flow.reads(operand, computed);
        const Held* inner = operand.producer >= stage.first ? &held[operand.producer - stage.first] : nullptr;
        order.inputs[operand.index] =
            inner != nullptr ? flow.narrowed(inner->view, inner->box, read)
                             : flow.narrowed(*input_of(operation, operand.index), operand.whole, read);
        if (operand.index == 0 && flow.rules[kRows].windowed_inputs != 0 &&
            computed.ranges[kRows] != flow.whole.ranges[kRows])
          order.band = {computed.ranges[kRows], read.ranges[kRows]};
      }

      // A part writes to the tensor itself unless it computes rows that belong to another.
      const Value& tensor = made_.tensors[operation.outputs[0]].view;
      Held& result = held[index - stage.first] = {flow.narrowed(tensor, flow.whole, computed), computed};
      if (computed != delivered) {
        int64_t count = 1;
        const std::vector<size_t> axes = tensor.axes_by_stride();
        for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
          result.view.strides[*axis] = std::exchange(count, count * result.view.shape[*axis]);
        result.view.slot = scratch + index - stage.first;
        result.view.byte_offset = 0;
        int64_t& bytes = made_.buffers[result.view.slot].bytes;
        bytes = std::max(bytes, result.view.dense_bytes());
      }
      order.outputs = {result.view};
      launches.push_back(launch(std::move(order)));
      if (computed == delivered || delivered.empty()) continue;
      launches.push_back(launch({.operation = index,
                                 .inputs = {flow.narrowed(result.view, computed, delivered)},
                                 .outputs = {flow.narrowed(tensor, flow.whole, delivered)},
                                 .is_part = true,
                                 .is_copy = true}));
    }
    return launches;
  }

  // Whether one routine serves both. Bands have the same paddings if their sources lie alike under their
  // results.
  bool are_alike(const Order& a, const Order& b) const {
    const KernelsAxisRule& rule = flows_[a.operation].rules[kRows];
    const auto shift = [&](const Order& order) {
      return order.band ? order.band->second.begin * rule.period - order.band->first.begin * rule.step
                        : INT64_MIN;
    };
    return a.is_part == b.is_part && a.is_copy == b.is_copy && shift(a) == shift(b) &&
           have_same_forms(a.outputs, b.outputs) && have_same_forms(a.inputs, b.inputs);
  }

  Launch launch(Order order) {
    const Operation& operation = made_.operations[order.operation];
    Launch launch{order.operation, nullptr, {}};
    launch.operands.reserve(KERNELS_MAX_TENSORS / 2);
    const auto add = [&](size_t slot, const Value& view) {
      launch.operands.push_back(
          {static_cast<uint32_t>(slot), static_cast<uint32_t>(view.slot), view.byte_offset});
    };
    for (size_t i = 0; i < order.inputs.size(); ++i) {
      if (order.is_copy || operation.inputs[i] != kAbsent) add(i, *order.inputs[i]);
    }
    for (size_t i = 0; i < order.outputs.size(); ++i) {
      if (order.outputs[i]) add(core::kFirstOutputSlot + i, *order.outputs[i]);
    }
    if (operation.transfer != 0) return launch;

    std::vector<Order*>& known = orders_of_[operation.call.get()];
    auto alike = std::ranges::find_if(known, [&](const Order* other) { return are_alike(*other, order); });
    if (alike == known.end()) {
      order.routine = &made_.routines.emplace_back();
      alike = known.insert(alike, &orders_.emplace_back(std::move(order)));
    }
    launch.routine = (*alike)->routine;
    if ((*alike)->nodes.empty() || (*alike)->nodes.back() != operation.node)
      (*alike)->nodes.push_back(operation.node);
    return launch;
  }

  // The call of a whole operation has been inferred already.
  ops::Call call_of(Order& order) const {
    const Operation& operation = made_.operations[order.operation];
    const ops::Op& op = order.is_copy ? ops::builtin_op(core::host_copy_kernel().op) : *operation.call->op;
    if (!order.is_part ||
        (!order.is_copy && order.outputs[0]->shape == made_.tensors[operation.outputs[0]].view.shape)) {
      ops::Call call = *operation.call;
      for (size_t i = 0; i < order.inputs.size(); ++i) {
        if (order.inputs[i]) call.inputs[i] = call.as_bound(op.inputs[i], std::move(*order.inputs[i]));
      }
      for (size_t i = 0; i < order.outputs.size(); ++i) {
        if (order.outputs[i]) call.outputs[i] = call.as_bound(op.outputs[i], std::move(*order.outputs[i]));
      }
      return call;
    }
    const Attrs own =
        order.band ? op.graph.band(*operation.call, order.band->first, order.band->second) : Attrs();
    const bool has_given = !order.band && !order.is_copy && operation.node != nullptr;
    const Attrs& attrs = !has_given             ? own
                         : operation.node->late ? operation.late_attrs
                                                : operation.node->attrs;
    ops::Call call = ops::bind(op, std::move(order.inputs), raw_attrs(attrs));
    core::take_run_attrs(call);
    call.outputs[0] = std::move(order.outputs[0]);
    core::infer_outputs(call, 0);
    return call;
  }

  void prepare(Order& order, bool is_in_task) const noexcept {
    const Operation& operation = made_.operations[order.operation];
    Routine::Settings settings{.site = operation.site,
                               .is_alone = order.is_part,
                               .is_in_task = is_in_task,
                               .is_copy = order.is_copy || operation.node == nullptr,
                               .is_unaligned = operation.is_unaligned,
                               .keeps_lines = occasion_.explains,
                               .pool = occasion_.pool};
    if (!settings.is_copy)
      model_.constants.offer_filter(*operation.node, model_.targets.sites[operation.site].device, settings);
    try {
      order.routine->prepare(model_.targets, call_of(order), settings);
    } catch (const Error& error) {
      // An op may refuse a part, such as a band that lies wholly in the padding.
      if (order.is_part && error.status() == KERNELS_INVALID_ARGUMENT) {
        order.routine->draft.refusal.emplace().status = KERNELS_DECLINED;
      } else {
        order.failure = std::current_exception();
      }
    } catch (...) {
      order.failure = std::current_exception();
    }
  }

  const Compiled& model_;
  const Flows& flows_;
  const Occasion& occasion_;
  Blueprint& made_;
  std::deque<Order> orders_;
  std::map<const ops::Call*, std::vector<Order*>> orders_of_;
};

}  // namespace

std::string describe(const Compiled& model, const Operation& operation) {
  const Node* node = operation.node != nullptr ? operation.node : operation.purpose;
  return cat(node != nullptr ? model.network.node_label(node->source) : "a copy", ", ",
             core::describe(*operation.call), " on ", model.targets.sites[operation.site].backend->name);
}

bool prepare_launches(const Compiled& model, const Flows& flows, const Occasion& occasion,
                      Blueprint& blueprint, Verdicts& verdicts) {
  Launcher launcher(model, flows, occasion, blueprint);
  for (Stage& stage : blueprint.stages) launcher.list(stage);
  launcher.prepare();
  if (!launcher.judge(verdicts)) return false;
  for (Stage& stage : blueprint.stages) launcher.add_workspaces(stage);
  return true;
}

}  // namespace kernels::graph
