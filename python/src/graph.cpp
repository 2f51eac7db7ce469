// Graphs and models. libkernels/_graph.py wraps them; a value is its number here.
#include <kernels/graph.h>

#include <deque>
#include <memory>
#include <span>

#include "late_attrs.hpp"

namespace kernels::python {
namespace {

// A graph and its models keep these alive together.
using LateList = std::shared_ptr<std::deque<LateAttrs>>;

struct Graph {
  LateList late = std::make_shared<std::deque<LateAttrs>>();
  std::unique_ptr<KernelsGraph, decltype(&kernels_graph_destroy)> handle{nullptr, kernels_graph_destroy};
};

struct Model {
  LateList late;
  std::unique_ptr<KernelsModel, decltype(&kernels_model_destroy)> handle{nullptr, kernels_model_destroy};
};

std::vector<KernelsValue> values_of(const nb::tuple& numbers) {
  std::vector<KernelsValue> values;
  for (const nb::handle number : numbers) values.push_back(nb::cast<KernelsValue>(number));
  return values;
}

std::vector<int64_t> shape_of(const nb::tuple& extents, const char* what) {
  std::vector<int64_t> shape;
  for (const nb::handle extent : extents)
    shape.push_back(extent.is_none() ? int64_t{KERNELS_UNKNOWN_EXTENT} : integer_of(extent, what));
  return shape;
}

KernelsValue add_input(const Graph& graph, nb::handle dtype, const nb::tuple& extents,
                       const nb::tuple& example_extents, nb::handle name) {
  KernelsDType parsed = 0;
  check(kernels_parse_dtype(text_of(dtype, "dtype"), &parsed));
  const std::vector shape = shape_of(extents, "the shape"),
                    example = shape_of(example_extents, "the example");
  if (!example.empty() && example.size() != shape.size()) refuse("an input's example must have its rank");
  KernelsValue value = 0;
  check(kernels_graph_input(graph.handle.get(), parsed, shape.data(),
                            example.empty() ? nullptr : example.data(), shape.size(),
                            optional_text_of(name, "name"), &value));
  return value;
}

KernelsValue add_constant(const Graph& graph, nb::handle array) {
  View view;
  Stream stream;
  view.read(array, Use::keep, {"graph", "a constant"}, stream);
  // It is copied on the default stream, and may have been written on another.
  check(kernels_synchronize(runtime(), view.tensor()->device, stream.value_or(nullptr)));
  KernelsValue value = 0;
  check(kernels_graph_constant(graph.handle.get(), view.tensor(), 0, &value));
  return value;
}

std::vector<PyObject*> items_of(const nb::tuple& tuple) {
  std::vector<PyObject*> items;
  for (const nb::handle item : tuple) items.push_back(item.ptr());
  return items;
}

// `keywords` and `given` hold the attributes and `outputs`. `extents` tells which of their entries each run
// takes from a value's shape. It returns the results in the order asked for.
nb::list add_node(const Graph& graph, nb::handle op, const nb::tuple& inputs, const nb::tuple& keywords,
                  const nb::tuple& given, const nb::tuple& extents, nb::handle name) {
  const KernelsSchema* schema = nullptr;
  check(kernels_schema(runtime(), text_of(op, "the op's name"), &schema));
  const Arguments arguments(*schema, {items_of(given).data(), 0, keywords.ptr()});
  const KernelsCall& call = arguments.call();
  const std::vector<KernelsValue> values = values_of(inputs);
  KernelsNode node{sizeof node, call.op,        values.data(), values.size(),
                   call.attrs,  call.num_attrs, call.wanted,   optional_text_of(name, "name")};
  if (!extents.empty()) {
    node.late = &graph.late->emplace_back(call, extents).for_graph();
    node.num_attrs = 0;
  }
  std::array<KernelsValue, KERNELS_MAX_TENSORS> outputs;
  check(kernels_graph_add(graph.handle.get(), &node, outputs.data()));
  nb::list results;
  for (const size_t index : arguments.selection_where([&](size_t i) { return outputs[i] != 0; }))
    results.append(outputs[index]);
  return results;
}

nb::tuple describe_value(const Graph& graph, KernelsValue value) {
  KernelsDType dtype = 0;
  std::array<int64_t, KERNELS_MAX_RANK> extents;
  size_t rank = 0;
  check(kernels_graph_describe(graph.handle.get(), value, &dtype, extents.data(), &rank));
  return nb::make_tuple(name_of(DType{dtype}), tuple_of(extents.data(), static_cast<int32_t>(rank)));
}

nb::object draw(const Graph& graph) {
  nb::object text;
  check(visit_all<const char*>(
      [&](auto visit, void* context) { return kernels_graph_draw(graph.handle.get(), visit, context); },
      [&](const char* drawn) { text = to_str(drawn); }));
  return text;
}

// `keywords` and `given` hold the options that single calls have too.
Model compile(const Graph& graph, const nb::tuple& outputs, const nb::tuple& backends,
              const nb::tuple& keywords, const nb::tuple& given, nb::handle device, uint32_t skipped_stages,
              const Model* sibling) {
  static constexpr KernelsSchema kOnlyOptions{.struct_size = sizeof(KernelsSchema), .name = "compile"};
  const Arguments arguments(kOnlyOptions, {items_of(given).data(), 0, keywords.ptr()});
  const std::vector<KernelsValue> values = values_of(outputs);
  std::vector<const char*> names;
  for (const nb::handle backend : backends) names.push_back(text_of(backend, "each entry of backends"));
  const KernelsCompileOptions options{sizeof options,
                                      names.data(),
                                      names.size(),
                                      static_cast<int32_t>(count_of(device, "device_id", INT32_MAX)),
                                      skipped_stages,
                                      arguments.call().options,
                                      0,
                                      0,
                                      sibling != nullptr ? sibling->handle.get() : nullptr};
  KernelsModel* model = nullptr;
  const WithoutGil released;
  check(kernels_graph_compile(graph.handle.get(), values.data(), values.size(), &options, &model));
  return {graph.late, {model, kernels_model_destroy}};
}

// The arrays of one side of a run.
struct Side {
  std::deque<View> views;
  std::vector<const DLTensor*> tensors;

  void read(const nb::tuple& arrays, Use use, const char* role, Stream& stream) {
    for (const nb::handle array : arrays) {
      if (!views.emplace_back().read(array, use, {"model", role}, stream))
        refuse(
            "model: an input requires a gradient or is being traced, and a model records neither. Use "
            "torch.no_grad(), or detach the input");
      tensors.push_back(views.back().tensor());
    }
  }
};

Stream stream_of(nb::handle given) {
  return given.is_none() ? Stream() : reinterpret_cast<void*>(count_of(given, "stream"));
}

// Calls `visit` with each output as the model would lay it out. Planning a new size does not hold the GIL.
template <class Visit>
void for_each_output(const Model& model, const Side& inputs, const Visit& visit) {
  std::deque<std::pair<DLTensor, std::vector<int64_t>>> outputs;
  {
    const WithoutGil released;
    check(visit_all<size_t, const DLTensor*>(
        [&](auto show, void* context) {
          return kernels_model_infer(model.handle.get(), inputs.tensors.data(), inputs.tensors.size(),
                                     nullptr, show, context);
        },
        [&](size_t /*index*/, const DLTensor* shown) {
          auto& [tensor, numbers] =
              outputs.emplace_back(*shown, std::vector(shown->shape, shown->shape + shown->ndim));
          numbers.insert(numbers.end(), shown->strides, shown->strides + shown->ndim);
          std::tie(tensor.shape, tensor.strides) = std::pair(numbers.data(), numbers.data() + shown->ndim);
        }));
  }
  for (const auto& output : outputs) visit(output.first);
}

// An empty `out` has the outputs allocated.
nb::list run_model(const Model& model, const nb::tuple& arrays, const nb::tuple& out,
                   nb::handle given_stream) {
  Stream stream = stream_of(given_stream);
  Side inputs, outputs;
  inputs.read(arrays, Use::read, "an input", stream);
  outputs.read(out, Use::write, "an output", stream);
  if (out.empty()) {
    for_each_output(model, inputs, [&](const DLTensor& wanted) {
      outputs.views.emplace_back().allocate(wanted, arrays.empty() ? nullptr : &inputs.views[0],
                                            {"model", "an output"}, stream);
      outputs.tensors.push_back(outputs.views.back().tensor());
    });
  }
  const KernelsRunOptions options{sizeof options, stream.value_or(nullptr)};
  {
    const WithoutGil released;
    check(kernels_model_run(model.handle.get(), inputs.tensors.data(), inputs.tensors.size(),
                            outputs.tensors.data(), outputs.tensors.size(), &options));
  }
  nb::list results;
  for (size_t i = 0; i < outputs.views.size(); ++i)
    results.append(out.empty() ? outputs.views[i].result() : outputs.views[i].written(out[i]));
  return results;
}

nb::list infer_model(const Model& model, const nb::tuple& arrays) {
  Stream stream;
  Side inputs;
  inputs.read(arrays, Use::describe, "an input", stream);
  nb::list outputs;
  for_each_output(model, inputs, [&](const DLTensor& output) { outputs.append(describe(output)); });
  return outputs;
}

// The fields of a Report. With None for `runs`, nothing is run.
nb::object report(const Model& model, const nb::tuple& arrays, const nb::tuple& out, nb::handle runs) {
  Stream stream;
  Side inputs, outputs;
  inputs.read(arrays, runs.is_none() ? Use::describe : Use::read, "an input", stream);
  outputs.read(out, Use::write, "an output", stream);
  const KernelsRunOptions options{sizeof options, stream.value_or(nullptr)};
  const auto count = static_cast<int32_t>(runs.is_none() ? 0 : count_of(runs, "runs", INT32_MAX));
  nb::object fields;
  check(visit_all<const KernelsReport*>(
      [&](auto visit, void* context) {
        const auto& tensors = inputs.tensors;
        return runs.is_none()
                   ? kernels_model_explain(model.handle.get(), tensors.data(), tensors.size(), visit, context)
                   : kernels_model_profile(model.handle.get(), tensors.data(), tensors.size(),
                                           outputs.tensors.data(), outputs.tensors.size(), &options, count,
                                           visit, context);
      },
      [&](const KernelsReport* shown) {
        nb::list steps, nodes;
        for (const KernelsStepReport* step : std::span(shown->steps, shown->num_steps)) {
          const std::vector<int64_t> sources(step->nodes, step->nodes + step->num_nodes);
          steps.append(nb::make_tuple(tuple_of(sources.data(), static_cast<int32_t>(sources.size())),
                                      to_str(step->op), to_str(step->backend), to_str(step->kernels),
                                      to_str(step->result), name_of(Layout{step->layout}),
                                      to_str(step->memory), step->chain, to_str(step->parts),
                                      to_str(step->declined), step->seconds));
        }
        for (const KernelsNodeReport* node : std::span(shown->nodes, shown->num_nodes))
          nodes.append(nb::make_tuple(to_str(node->name), to_str(node->op), node->step, to_str(node->fate)));
        fields = nb::make_tuple(steps, nodes, shown->arena_bytes, shown->live_bytes, shown->seconds,
                                to_str(shown->table));
      }));
  return fields;
}

}  // namespace

void bind_graph(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Graph>(module, "Graph")
      .def("__init__",
           [](Graph* self) {
             KernelsGraph* made = nullptr;
             check(kernels_graph_create(runtime(), &made));
             new (self) Graph{.handle = {made, kernels_graph_destroy}};
           })
      .def("input", add_input, "dtype"_a.none(), "extents"_a, "example"_a, "name"_a.none())
      .def("constant", add_constant, "array"_a.none())
      .def("add", add_node, "op"_a.none(), "inputs"_a, "keywords"_a, "given"_a, "extents"_a, "name"_a.none())
      .def("describe", describe_value)
      .def("draw", draw)
      .def("compile", compile, "outputs"_a, "backends"_a, "keywords"_a, "given"_a, "device"_a.none(),
           "skipped_stages"_a, "sibling"_a.none());
  nb::class_<Model>(module, "Model")
      .def("run", run_model, "inputs"_a, "out"_a, "stream"_a.none())
      .def("infer", infer_model)
      .def("report", report, "inputs"_a, "out"_a, "runs"_a.none())
      .def("memory", [](const Model& self) {
        const KernelsModelMemory memory = kernels_model_memory(self.handle.get());
        return nb::make_tuple(memory.constant_bytes, memory.arena_bytes, memory.plan_bytes, memory.sizes);
      });
}

}  // namespace kernels::python
