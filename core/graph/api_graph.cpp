// The C API of graphs and models.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/graph/examples.hpp"
#include "core/graph/model.hpp"
#include "core/src/host.hpp"
#include "ops/attributes.hpp"

using namespace kernels;
using namespace kernels::graph;
using core::api;
using core::required;

struct KernelsGraph {
  KernelsRuntime& runtime;
  uint64_t id;  // the upper half of each of its values, by which one of another graph is known
  Network network = {};
  size_t constants = 0;
  std::map<const void*, ValueId> constant_at = {};  // the latest that was read from an address
  mutable std::mutex mutex = {};

  KernelsValue handle(ValueId value) const {
    return value == kAbsent ? 0 : id << 32U | static_cast<uint32_t>(value);
  }
  ValueId value(KernelsValue handle, const std::string& what) const {
    if (handle >> 32U != id || static_cast<uint32_t>(handle) >= network.edges.size())
      refuse(what, handle == 0 ? " is absent" : " is not a value of this graph");
    return static_cast<ValueId>(static_cast<uint32_t>(handle));
  }
};

struct KernelsModel : Model {
  using Model::Model;
};

namespace {

template <class T>
std::span<const T> list_of(const T* items, size_t count, const char* what) {
  return {count == 0 ? items : &required(items, what), count};
}

void check_room(size_t count, size_t most, const char* what) {
  if (count >= most) refuse("a graph has at most ", most, " ", what);
}

void set_example(Edge& input, Shape example) {
  const auto fits = [](int64_t extent, int64_t known) {
    return known == kUnknown ? extent >= 0 && extent <= KERNELS_MAX_EXTENT : extent == known;
  };
  if (!std::ranges::equal(example, input.extents, fits))
    refuse("an input is ", describe(input.dtype, input.extents), ", so ", example, " is no example of it");
  Value{input.dtype, example}.dense_bytes();
  input.example = std::move(example);
}

// A dense, row-major copy on the host, or the tensor's own memory if that may be borrowed.
Edge read_constant(KernelsRuntime& runtime, const DLTensor& tensor, bool may_borrow) {
  const Value view = ops::read_tensor(tensor, "the constant");
  if (tensor.data == nullptr && !view.empty()) refuse("the constant has null data");
  Edge edge{view.dtype, view.shape, view.shape};
  const void* address = kernels_address({tensor.data, tensor.byte_offset});
  const bool is_plain =
      core::same_device(tensor.device, kHost) && view.is_dense(Layout::NCHW) && !view.empty();
  edge.is_borrowed =
      may_borrow && is_plain && reinterpret_cast<uintptr_t>(address) % size_of(view.dtype) == 0;
  if (edge.is_borrowed) {
    edge.data = {std::shared_ptr<void>(), address};
    return edge;
  }
  const auto block = std::make_shared<const core::Block>(
      runtime.context(), core::host_backend(), kHost, view.dense_bytes(), [&](void* data) {
        if (is_plain) return static_cast<void>(std::memcpy(data, address, view.dense_bytes()));
        const Value dense = edge.view();
        DLTensor to = dense.descriptor(kHost);
        to.data = data;
        if (const KernelsStatus status = kernels_copy(&runtime, &tensor, &to, nullptr); status != KERNELS_OK)
          fail(status, kernels_last_error());
      });
  edge.data = {block, block->data()};
  return edge;
}

Attrs read_attrs(const ops::Op& op, const KernelsAttr* attrs, size_t count) {
  if (count > KERNELS_MAX_ATTRS) refuse("no op has that many attributes");
  return ops::read_attrs(op, list_of(attrs, count, "the list of attributes"));
}

ops::LateAttrs read_late_attrs(const KernelsGraph& graph, const ops::Op& op, const KernelsNode& node) {
  KernelsLateAttrs room;
  const KernelsLateAttrs given = core::sized(node.late, "the late attributes", room);
  if (given.compute == nullptr || node.num_attrs != 0)
    refuse("late attributes need a function, which gives all of the node's attributes");
  std::vector<ValueId> measured;
  for (const KernelsValue value : list_of(given.measured, given.num_measured, "the list of measured values"))
    measured.push_back(graph.value(value, "a measured value"));
  return {std::move(measured), given.varying_axes, [given, &op](const std::vector<Shape>& shapes) {
            std::vector<const int64_t*> extents;
            extents.reserve(shapes.size());
            for (const Shape& shape : shapes) extents.push_back(shape.data());
            const KernelsAttr* attrs = nullptr;
            size_t count = 0;
            if (const char* why = given.compute(given.context, extents.data(), &attrs, &count)) refuse(why);
            return read_attrs(op, attrs, count);
          }};
}

void add_node(KernelsGraph& graph, const KernelsNode& given, KernelsValue* outputs) {
  Network& network = graph.network;
  const ops::Op& op = graph.runtime.registry().op(&required(given.op, "the op's name"));
  check_room(network.nodes.size(), KERNELS_MAX_NODES, "nodes");
  const auto source = static_cast<int32_t>(network.sources.size());
  const size_t edges = network.edges.size();
  network.sources.push_back({given.name != nullptr ? given.name : "", &op});
  ops::Names shapes;
  try {
    in_context(
        [&] { return cat(network.node_label(source), ", ", describe(op, shapes)); },
        [&] {
          core::check_count(given.num_inputs, op.inputs, "inputs");
          std::vector<ValueId> inputs;
          for (const KernelsValue input : list_of(given.inputs, given.num_inputs, "the list of inputs")) {
            inputs.push_back(input == 0 ? kAbsent : graph.value(input, op.inputs[inputs.size()].name));
            if (input != 0)
              shapes.push_back(
                  describe(network.edges[inputs.back()].dtype, network.edges[inputs.back()].extents));
          }
          const auto node =
              given.late != nullptr
                  ? network.make_node(op, inputs, read_late_attrs(graph, op, given), given.wanted)
                  : network.make_node(op, inputs, read_attrs(op, given.attrs, given.num_attrs), given.wanted);
          if (node->wanted() == 0) refuse("it has no output");
          node->source = source;
          network.nodes.push_back(node);
        });
  } catch (...) {
    network.sources.pop_back();
    network.edges.resize(edges);
    throw;
  }
  std::fill_n(outputs, KERNELS_MAX_TENSORS, 0);
  for (const ValueId output : network.nodes.back()->outputs) *outputs++ = graph.handle(output);
}

void show_report(const KernelsModel* model, Tensors inputs, Tensors outputs, const KernelsRunOptions* run,
                 std::optional<int32_t> runs, void (*visit)(void*, const KernelsReport*), void* context) {
  KernelsRunOptions room;
  required(visit, "the visitor");
  report(required(model, "the model"), inputs, outputs, core::sized(run, "the run options", room), runs,
         [&](const KernelsReport& shown) { visit(context, &shown); });
}

}  // namespace

KernelsStatus kernels_graph_create(KernelsRuntime* runtime, KernelsGraph** graph) {
  return api([&] {
    static std::atomic<uint32_t> graphs{0};
    required(graph, "the place for the graph");
    *graph = new KernelsGraph{required(runtime, "the runtime"), graphs++ % UINT32_MAX + 1};
  });
}

void kernels_graph_destroy(KernelsGraph* graph) { delete graph; }

KernelsStatus kernels_graph_input(KernelsGraph* graph, KernelsDType dtype, const int64_t* extents,
                                  const int64_t* example, size_t rank, const char* name,
                                  KernelsValue* value) {
  return api([&] {
    const std::lock_guard lock(required(graph, "the graph").mutex);
    required(value, "the place for the value");
    Network& network = graph->network;
    check_room(network.inputs.size(), KERNELS_MAX_NODES, "inputs");
    if (size_of(DType{dtype}) == 0) refuse("an input needs a dtype, but got ", dtype);
    if (rank > KERNELS_MAX_RANK)
      refuse("an input has rank ", rank, "; the rank must be 0 to ", int{KERNELS_MAX_RANK});
    const std::span given = list_of(extents, rank, "the list of extents");
    Edge edge{DType{dtype}, {given.begin(), given.end()}, example_extents({given.begin(), given.end()})};
    if (std::ranges::any_of(given,
                            [](int64_t extent) { return extent < kUnknown || extent > KERNELS_MAX_EXTENT; }))
      refuse("an input has the shape ", given, ", but each extent must be unknown, or 0 to ",
             int64_t{KERNELS_MAX_EXTENT});
    Shape least = edge.extents;
    std::ranges::replace(least, kUnknown, 1);
    Value{edge.dtype, least}.dense_bytes();
    if (example != nullptr) set_example(edge, {example, example + rank});
    std::string label = name != nullptr ? name : "";
    network.inputs.reserve(std::bit_ceil(network.inputs.size() + 1));
    network.input_names.reserve(network.inputs.capacity());
    network.inputs.push_back(network.add(std::move(edge)));
    network.input_names.push_back(std::move(label));
    *value = graph->handle(network.inputs.back());
  });
}

KernelsStatus kernels_graph_constant(KernelsGraph* graph, const DLTensor* tensor, uint32_t flags,
                                     KernelsValue* value) {
  return api([&] {
    const std::lock_guard lock(required(graph, "the graph").mutex);
    required(value, "the place for the value");
    if (flags > KERNELS_BORROW) refuse("unknown flags ", flags);
    check_room(graph->constants, size_t{4} * KERNELS_MAX_NODES, "constants");
    Edge edge = read_constant(graph->runtime, required(tensor, "the tensor"), flags == KERNELS_BORROW);
    ValueId& known =
        graph->constant_at.try_emplace(kernels_address({tensor->data, tensor->byte_offset}), kAbsent)
            .first->second;
    const Edge* old = known == kAbsent ? nullptr : &graph->network.edges[known];
    if (old == nullptr || old->dtype != edge.dtype || old->extents != edge.extents ||
        std::memcmp(old->data.get(), edge.data.get(), edge.view().dense_bytes()) != 0) {
      known = graph->network.add(std::move(edge));
      ++graph->constants;
    }
    *value = graph->handle(known);
  });
}

KernelsStatus kernels_graph_add(KernelsGraph* graph, const KernelsNode* node, KernelsValue* outputs) {
  return api([&] {
    const std::lock_guard lock(required(graph, "the graph").mutex);
    KernelsNode room;
    add_node(*graph, core::sized(&required(node, "the node"), "the node", room),
             &required(outputs, "the place for the outputs"));
  });
}

KernelsStatus kernels_graph_describe(const KernelsGraph* graph, KernelsValue value, KernelsDType* dtype,
                                     int64_t* extents, size_t* rank) {
  return api([&] {
    const std::lock_guard lock(required(graph, "the graph").mutex);
    const Edge& edge = graph->network.edges[graph->value(value, "the value")];
    if (dtype == nullptr || extents == nullptr || rank == nullptr)
      refuse("a place for the description is null");
    *dtype = static_cast<KernelsDType>(edge.dtype);
    *rank = edge.rank();
    std::ranges::copy(edge.extents, extents);
  });
}

KernelsStatus kernels_graph_example(const KernelsGraph* graph, KernelsValue value, int64_t* extents) {
  return api([&] {
    const std::lock_guard lock(required(graph, "the graph").mutex);
    std::ranges::copy(graph->network.edges[graph->value(value, "the value")].example,
                      &required(extents, "the place for the extents"));
  });
}

KernelsStatus kernels_graph_draw(const KernelsGraph* graph, void (*visit)(void*, const char*),
                                 void* context) {
  return api([&] {
    std::unique_lock lock(required(graph, "the graph").mutex);
    const std::string text = draw(graph->network);
    lock.unlock();
    required(visit, "the visitor")(context, text.c_str());
  });
}

KernelsStatus kernels_graph_compile(const KernelsGraph* graph, const KernelsValue* outputs,
                                    size_t num_outputs, const KernelsCompileOptions* options,
                                    KernelsModel** model) {
  return api([&] {
    required(model, "the place for the model");
    if (num_outputs == 0 || num_outputs > KERNELS_MAX_NODES)
      refuse("a model has 1 to ", int{KERNELS_MAX_NODES}, " outputs, not ", num_outputs);
    std::unique_lock lock(required(graph, "the graph").mutex);
    Network network = graph->network;
    for (const KernelsValue output : list_of(outputs, num_outputs, "the list of outputs"))
      network.outputs.push_back(graph->value(output, cat("output ", network.outputs.size())));
    lock.unlock();
    KernelsCompileOptions room;
    const KernelsCompileOptions& given = core::sized(options, "the compile options", room);
    *model = new KernelsModel(graph->runtime, std::move(network), given, given.shares_arenas_with);
  });
}

void kernels_model_destroy(KernelsModel* model) { delete model; }

KernelsStatus kernels_model_infer(const KernelsModel* model, const DLTensor* const* inputs, size_t num_inputs,
                                  const KernelsRunOptions* run, void (*visit)(void*, size_t, const DLTensor*),
                                  void* context) {
  return api([&] {
    KernelsRunOptions room;
    required(visit, "the visitor");
    const auto blueprint =
        required(model, "the model")
            .blueprint_for(model->read_arguments(list_of(inputs, num_inputs, "the list of inputs"), {}),
                           core::sized(run, "the run options", room).thread_pool);
    for (size_t i = 0; i < blueprint->outputs.size(); ++i) {
      const graph::Argument& output = blueprint->outputs[i];
      const DLTensor descriptor = output.view.descriptor(model->compiled().targets.devices[output.device].id);
      visit(context, i, &descriptor);
    }
  });
}

KernelsStatus kernels_model_run(const KernelsModel* model, const DLTensor* const* inputs, size_t num_inputs,
                                const DLTensor* const* outputs, size_t num_outputs,
                                const KernelsRunOptions* run) {
  return api([&] {
    KernelsRunOptions room;
    required(model, "the model")
        .run(list_of(inputs, num_inputs, "the list of inputs"),
             list_of(outputs, num_outputs, "the list of outputs"), core::sized(run, "the run options", room));
  });
}

KernelsStatus kernels_model_explain(const KernelsModel* model, const DLTensor* const* inputs,
                                    size_t num_inputs, void (*visit)(void*, const KernelsReport*),
                                    void* context) {
  return api([&] {
    show_report(model, list_of(inputs, num_inputs, "the list of inputs"), {}, nullptr, {}, visit, context);
  });
}

KernelsStatus kernels_model_profile(const KernelsModel* model, const DLTensor* const* inputs,
                                    size_t num_inputs, const DLTensor* const* outputs, size_t num_outputs,
                                    const KernelsRunOptions* run, int32_t runs,
                                    void (*visit)(void*, const KernelsReport*), void* context) {
  return api([&] {
    show_report(model, list_of(inputs, num_inputs, "the list of inputs"),
                list_of(outputs, num_outputs, "the list of outputs"), run, runs, visit, context);
  });
}

KernelsModelMemory kernels_model_memory(const KernelsModel* model) {
  return model == nullptr ? KernelsModelMemory{} : model->memory();
}
