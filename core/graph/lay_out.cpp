// The stage that infers each node at one size, and gives each value a tensor. A slice or a reshape becomes a
// view, the inputs of a concatenation and the graph's outputs are written where they are wanted, and copies
// are added at the borders between devices.
#include <algorithm>

#include "core/graph/blueprint.hpp"
#include "core/src/host.hpp"

namespace kernels::graph {
namespace {

class Arranger {
 public:
  Arranger(const Compiled& model, const Arguments& arguments, Verdicts& verdicts)
      : model_(model),
        targets_(model.targets),
        arguments_(arguments),
        verdicts_(verdicts),
        tensor_of_(model.network.edges.size(), kAbsent) {
    for (size_t i = 0; i < arguments.inputs.size(); ++i) {
      const Argument& input = arguments.inputs[i];
      TensorId tensor = add_tensor(
          input.view,
          {.kind = Buffer::Kind::argument, .device = input.device, .offset = static_cast<int64_t>(i)});
      if (input.is_unaligned) {
        tensor = copy_of(tensor, input.view.memory_order());
        made_.operations.back().is_unaligned = true;
      }
      tensor_of_[model.network.inputs[i]] = tensor;
    }
  }

  void add(const Placed& placed) {
    const Node& node = *placed.node;
    if (node.op->graph.view != nullptr && !node.has_own_kernel && add_views(node)) return;
    Operation operation{.node = &node, .site = placed.site, .is_lone = placed.is_lone};
    const size_t device = targets_.sites[placed.site].device;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i] == kAbsent ? kAbsent : tensor_of(node.inputs[i], device);
      operation.inputs.push_back(input == kAbsent || is_shape_only(node, i) ? input : bring(input, device));
    }
    try {
      const std::optional<Shape> shape = shape_by_parts(node, device);
      infer(operation);
      if (shape && *shape != operation.call->as_written(node.op->outputs[0], operation.call->output(0).shape))
        refuse("its parts give another shape");
    } catch (const Error& error) {
      if (node.parts.empty() || error.status() != KERNELS_INVALID_ARGUMENT) throw;
      verdicts_[&node] = {
          .is_unfused = true,
          .reasons = {"at this size an operand is broadcast in a way that its kernel cannot follow"}};
      for (const auto& part : node.parts) add({part.get(), first_site(model_, *part, verdicts_)});
      return;
    }
    if (node.op->graph.place != nullptr && !node.has_own_kernel && targets_.runs(KERNELS_STAGE_LAY_OUT))
      return join(std::move(operation));

    const ops::Call& call = *operation.call;
    operation.outputs.resize(node.outputs.size(), kAbsent);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (call.outputs[i])
        operation.outputs[i] = tensor_of_[node.outputs[i]] =
            add_result(call.as_written(node.op->outputs[i], call.output(i)), device);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_shape_only(node, i)) operation.inputs[i] = kAbsent;
    }
    append(std::move(operation));
  }

  Blueprint finish() && {
    for (size_t i = 0; i < arguments_.outputs.size(); ++i) deliver(i);
    // A join may be a part of a later one.
    for (auto join = joins_.rbegin(); join != joins_.rend(); ++join) {
      ops::Call call = *join->call;
      call.outputs[0] = view_of(join->outputs[0]);
      for (size_t i = 0; i < join->inputs.size(); ++i) {
        if (join->inputs[i] != kAbsent) made_.tensors[join->inputs[i]].view = call.op->graph.place(call, i);
      }
    }
    return std::move(made_);
  }

 private:
  static bool is_shape_only(const Node& node, size_t input) {
    return (node.op->inputs[input].flags & ops::kShapeOnly) != 0;
  }
  const Value& view_of(TensorId tensor) const { return made_.tensors[tensor].view; }
  size_t device_of(TensorId tensor) const { return made_.buffers[view_of(tensor).slot].device; }
  bool can_copy(size_t device, DType dtype) const {
    return targets_.sites[targets_.devices[device].site].copies.contains(dtype);
  }

  TensorId add_tensor(Value view, const Buffer& buffer) {
    view.slot = made_.buffers.size();
    made_.buffers.push_back(buffer);
    made_.tensors.push_back({std::move(view)});
    return static_cast<TensorId>(made_.tensors.size() - 1);
  }

  // A tensor with a buffer of its own in the arena, for the next operation to write.
  TensorId add_result(Value view, size_t device) {
    const ops::ByteRange range = view.byte_range();
    view.byte_offset = -range.begin;
    const TensorId tensor =
        add_tensor(std::move(view), {Buffer::Kind::arena, device, range.end - range.begin});
    made_.tensors[tensor].is_movable = true;
    return tensor;
  }

  void append(Operation operation) {
    const auto index = static_cast<int32_t>(made_.operations.size());
    for (const TensorId input : operation.inputs) {
      if (input != kAbsent) made_.tensors[input].last_read = index;
    }
    for (const TensorId output : operation.outputs) {
      if (output != kAbsent)
        std::tie(made_.tensors[output].written, made_.tensors[output].is_result) = std::pair(index, true);
    }
    made_.operations.push_back(std::move(operation));
  }

  // A constant is taken from the `wanted` device if it is there.
  TensorId tensor_of(ValueId value, size_t wanted) {
    size_t device = wanted;
    const std::vector<Resident>* residents = model_.constants.find(value);
    if (residents == nullptr) return tensor_of_[value];
    if (!(*residents)[device].exists())
      device = std::ranges::find_if(*residents, &Resident::exists) - residents->begin();
    if (device != wanted && (*residents)[device].is_only_packed())
      fail(KERNELS_DECLINED, "a filter is needed on another device, but ", core::kOnlyPacked);
    TensorId& known = tensor_of_[value];
    if (known == kAbsent || device_of(known) != device)
      known = add_tensor(
          model_.network.edges[value].view(),
          {.kind = Buffer::Kind::constant, .device = device, .data = (*residents)[device].data.get()});
    return known;
  }

  ops::Call infer(const Node& node, const std::vector<TensorId>& tensors,
                  Operation* operation = nullptr) const {
    const auto views = [&] {
      std::vector<MaybeValue> inputs(tensors.size());
      for (size_t i = 0; i < tensors.size(); ++i) {
        if (tensors[i] != kAbsent) inputs[i] = view_of(tensors[i]);
      }
      return inputs;
    };
    const auto context = [&] {
      ops::Names shapes;
      for (const MaybeValue& input : views()) {
        if (input) shapes.push_back(describe(input->dtype, input->shape));
      }
      return cat(model_.network.node_label(node.source), ", ", describe(*node.op, shapes));
    };
    return in_context(context, [&] {
      Attrs late = node.late ? node.late->compute(measure(node.late->measured)) : Attrs();
      ops::Call call = infer_call(*node.op, views(), node.late ? late : node.attrs, node.wanted(),
                                  operation != nullptr ? &operation->run_attrs : nullptr);
      if (operation != nullptr) operation->late_attrs = std::move(late);
      return call;
    });
  }

  std::vector<Shape> measure(const std::vector<ValueId>& values) const {
    std::vector<Shape> shapes;
    shapes.reserve(values.size());
    for (const ValueId value : values)
      shapes.push_back(tensor_of_[value] == kAbsent ? model_.network.edges[value].extents
                                                    : view_of(tensor_of_[value]).shape);
    return shapes;
  }

  // Gives an operation its call, with the outputs laid out. A recent one of the same kind may have that
  // already.
  void infer(Operation& operation) {
    constexpr size_t kRemembered = 8;
    const Node& node = *operation.node;
    const auto is_alike = [&](TensorId a, TensorId b) {
      return a == kAbsent || b == kAbsent ? a == b : view_of(a).has_form_of(view_of(b));
    };
    std::vector<Operation>& recent = recent_[node.signature];
    for (const Operation& other : recent) {
      if (other.site != operation.site || !std::ranges::equal(other.inputs, operation.inputs, is_alike))
        continue;
      std::tie(operation.call, operation.run_attrs) = std::tie(other.call, other.run_attrs);
      return;
    }
    ops::Call call = infer(node, operation.inputs, &operation);
    for (size_t i = 0; i < call.outputs.size() && targets_.runs(KERNELS_STAGE_LAY_OUT); ++i) {
      if (call.outputs[i] &&
          layout_of_result(call, i, *targets_.sites[operation.site].backend) == Layout::NHWC)
        call.outputs[i]->strides = dense_strides(call.output(i).shape, Layout::NHWC);
    }
    operation.call = std::make_shared<const ops::Call>(std::move(call));
    if (recent.size() == kRemembered) recent.erase(recent.begin());
    if (node.signature != 0) recent.push_back(operation);
  }

  // The shape that a fused node's parts give its first result, where it might broadcast what one of them does
  // not.
  std::optional<Shape> shape_by_parts(const Node& node, size_t device) {
    const auto never_broadcasts = [](const auto& part) {
      return part->op->graph.needs_equal_shapes || part->is_passing;
    };
    if (std::ranges::none_of(node.parts, never_broadcasts)) return {};
    for (const auto& part : node.parts) {
      std::vector<TensorId> inputs;
      for (const ValueId input : part->inputs)
        inputs.push_back(input == kAbsent ? kAbsent : tensor_of(input, device));
      const ops::Call call = infer(*part, inputs);
      if (call.outputs[0])
        tensor_of_[part->outputs[0]] =
            add_result(call.as_written(part->op->outputs[0], call.output(0)), kHostDevice);
    }
    return node.outputs[0] == kAbsent ? std::nullopt
                                      : std::optional(view_of(tensor_of_[node.outputs[0]]).shape);
  }

  bool add_views(const Node& node) {
    const TensorId base = tensor_of(node.inputs[0], kHostDevice);
    if (made_.tensors[base].is_joined || !targets_.runs(KERNELS_STAGE_LAY_OUT)) return false;
    const ops::Call call = infer(node, {base});
    std::vector<MaybeValue> views(node.outputs.size());
    for (size_t i = 0; i < views.size(); ++i) {
      if (!call.outputs[i]) continue;
      const Value& output = call.output(i);
      views[i] = output.empty() ? Value{output.dtype, output.shape, output.strides, view_of(base).slot}
                                : node.op->graph.view(call, i);
      if (!views[i] || !(views[i]->is_dense(Layout::NCHW) || can_copy(device_of(base), call.dtype)))
        return false;
    }
    std::tie(made_.tensors[base].is_kept, made_.tensors[base].is_movable) = std::pair(true, false);
    for (size_t i = 0; i < views.size(); ++i) {
      if (!views[i]) continue;
      tensor_of_[node.outputs[i]] = static_cast<TensorId>(made_.tensors.size());
      made_.tensors.push_back({.view = std::move(*views[i]), .written = made_.tensors[base].written});
    }
    made_.idle_nodes.emplace_back(&node, "is a view of its input");
    return true;
  }

  void copy(TensorId from, TensorId to, KernelsCopyKind transfer = 0) {
    const size_t device = std::max(device_of(from), device_of(to));
    append({.call = std::make_shared<const ops::Call>(
                infer_call(ops::builtin_op(core::host_copy_kernel().op), {view_of(from)}, {}, 1)),
            .site = targets_.devices[device].site,
            .inputs = {from},
            .outputs = {to},
            .transfer = transfer});
  }

  TensorId copy_of(TensorId from, Layout layout) {
    const Value& view = view_of(from);
    const TensorId to =
        add_result({view.dtype, view.shape, dense_strides(view.shape, layout)}, device_of(from));
    copy(from, to);
    return to;
  }

  TensorId transfer(TensorId from, size_t device) {
    std::tie(made_.tensors[from].is_kept, made_.tensors[from].is_movable) = std::pair(true, false);
    const TensorId to = add_result(view_of(from), device);
    made_.tensors[to].keeps_strides = true;
    copy(from, to,
         device_of(from) == device ? KERNELS_DEVICE_TO_DEVICE
         : device == kHostDevice   ? KERNELS_DEVICE_TO_HOST
                                   : KERNELS_HOST_TO_DEVICE);
    return to;
  }

  // The same elements on a device. They cross each border once, however many nodes read them there.
  TensorId bring(TensorId tensor, size_t device) {
    if (device_of(tensor) == device) return tensor;
    if (const auto known = brought_.find({tensor, device}); known != brought_.end()) return known->second;
    TensorId from = device == kHostDevice ? tensor : bring(tensor, kHostDevice);
    const Value& view = view_of(from);
    // A backend that cannot copy views gets row-major ones.
    const bool is_served =
        view.is_dense(Layout::NCHW) || (can_copy(device, view.dtype) && view.is_dense_in_any_order());
    if (made_.tensors[from].is_joined || (!is_served && can_copy(device_of(from), view.dtype)))
      from = copy_of(from, can_copy(device, view.dtype) ? view.memory_order() : Layout::NCHW);
    return brought_[{tensor, device}] = transfer(from, device);
  }

  // Each input becomes a part of the result: itself if it can still move, and otherwise a copy.
  void join(Operation operation) {
    const Value& whole = operation.call->output(0);
    const size_t device = targets_.sites[operation.site].device;
    int32_t written = -1;
    bool copies = false;
    for (TensorId& input : operation.inputs) {
      if (input == kAbsent) continue;
      if (!made_.tensors[input].is_movable || made_.tensors[input].keeps_strides) {
        input = copy_of(input, Layout::NCHW);
        made_.operations.back().purpose = operation.node;
        copies = true;
      }
      Tensor& part = made_.tensors[input];
      std::tie(part.is_joined, part.is_kept, part.is_movable) = std::tuple(true, true, false);
      written = std::max(written, part.written);
    }
    operation.outputs = {tensor_of_[operation.node->outputs[0]] = add_result(whole, device)};
    made_.tensors.back().written = written;
    if (!copies) made_.idle_nodes.emplace_back(operation.node, "has its inputs written in place");
    joins_.push_back(std::move(operation));
  }

  void deliver(size_t index) {
    const ValueId value = model_.network.outputs[index];
    const Value computed = view_of(tensor_of(value, kHostDevice));
    Argument wanted =
        arguments_.outputs[index].value_or(arguments_.usual_output(computed.dtype, computed.shape));
    check_output(index, wanted.view, computed);
    const TensorId result = bring(tensor_of(value, wanted.device), wanted.device);
    const TensorId output =
        add_tensor(wanted.view, {.kind = Buffer::Kind::argument,
                                 .device = wanted.device,
                                 .offset = std::ssize(arguments_.inputs) + static_cast<int64_t>(index)});
    made_.tensors[output].is_kept = true;

    Tensor& tensor = made_.tensors[result];
    const bool copies = can_copy(wanted.device, computed.dtype);
    const bool has_same_bytes =
        tensor.view.has_strides(wanted.view.strides) && wanted.view.is_dense_in_any_order();
    const bool is_usual = wanted.view.is_dense(Layout::NCHW) || wanted.view.is_dense(Layout::NHWC);
    if (tensor.is_movable && (has_same_bytes || (is_usual && copies && !tensor.keeps_strides))) {
      tensor.view = view_of(output);
      std::tie(tensor.is_kept, tensor.is_movable) = std::pair(true, false);
    } else {
      copy(result, output, !copies && has_same_bytes ? KERNELS_DEVICE_TO_DEVICE : 0);
    }
    made_.outputs.push_back(std::move(wanted));
  }

  const Compiled& model_;
  const Targets& targets_;
  const Arguments& arguments_;
  Verdicts& verdicts_;
  Blueprint made_;
  std::vector<TensorId> tensor_of_;  // by value
  std::map<std::pair<TensorId, size_t>, TensorId> brought_;
  std::vector<Operation> joins_;
  std::map<int32_t, std::vector<Operation>> recent_;  // by signature
};

}  // namespace

Argument Arguments::usual_output(DType dtype, const Shape& shape) const {
  if (inputs.empty()) return {{dtype, shape, dense_strides(shape)}};
  const Value& first = inputs[0].view;
  return {{dtype, shape,
           dense_strides(shape, first.rank() == shape.size() ? first.memory_order() : Layout::NCHW)},
          inputs[0].device};
}

void check_output(size_t index, const Value& given, const Value& computed) {
  if (given.dtype != computed.dtype || given.shape != computed.shape)
    refuse("output ", index, " is ", describe(given.dtype, given.shape), ", but must be ",
           describe(computed.dtype, computed.shape));
}

Blueprint lay_out(const Compiled& model, const Arguments& arguments, const std::vector<Placed>& nodes,
                  Verdicts& verdicts) {
  Arranger arranger(model, arguments, verdicts);
  for (const Placed& placed : nodes) arranger.add(placed);
  return std::move(arranger).finish();
}

}  // namespace kernels::graph
