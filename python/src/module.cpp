// The module, its error and the runtime's queries. They return plain tuples, which _records.py names.

#include <span>

#include "binding.hpp"

namespace kernels::python {
namespace {

using namespace nb::literals;

template <class Item, class List, class Convert>
nb::list collect(const List& list, Convert convert) {
  nb::list found;
  check(visit_all<const Item*>([&](auto visit, void* context) { return list(runtime(), visit, context); },
                               [&](const Item* item) { found.append(convert(*item)); }));
  return found;
}

nb::list dtype_names(KernelsDTypeSet set) {
  nb::list names;
  for (const DType dtype : DTypeSet(set).list()) names.append(name_of(dtype));
  return names;
}

nb::list tensor_specs(const KernelsTensorSpec* specs, const KernelsMeaning* meanings, size_t count) {
  nb::list found;
  for (size_t i = 0; i < count; ++i) {
    const auto has = [&](uint32_t flag) { return (specs[i].flags & flag) != 0; };
    found.append(nb::make_tuple(to_str(specs[i].name), to_str(specs[i].doc), has(KERNELS_TENSOR_OPTIONAL),
                                has(KERNELS_TENSOR_SHAPE_ONLY), has(KERNELS_TENSOR_INDEX), meanings[i].role,
                                meanings[i].is_gradient != 0, to_str(meanings[i].primal),
                                to_str(meanings[i].updates)));
  }
  return found;
}

nb::tuple schema(nb::handle op) {
  const KernelsSchema* found = nullptr;
  check(kernels_schema(runtime(), text_of(op, "the op's name"), &found));
  nb::list attrs;
  for (const KernelsAttrSpec& spec : std::span(found->attrs, found->num_attrs)) {
    attrs.append(nb::make_tuple(to_str(spec.name), to_str(spec.doc), spec.kind, to_str(spec.default_value),
                                to_str(spec.choices)));
  }
  nb::list rules;
  for (const KernelsRule& rule : std::span(found->rules, found->num_rules)) {
    const bool has_dtypes = rule.kind == KERNELS_RULE_DTYPES;
    nb::list allowed = dtype_names(has_dtypes ? rule.dtypes : 0);
    if (has_dtypes && DTypeSet(rule.dtypes).contains(DType::any)) allowed.append("any");
    rules.append(nb::make_tuple(rule.kind, to_str(rule.name), rule.since_revision, allowed,
                                to_str(rule.kind == KERNELS_RULE_MAY_ALIAS ? rule.other : nullptr)));
  }
  return nb::make_tuple(to_str(found->name), to_str(found->doc),
                        tensor_specs(found->inputs, found->input_meanings, found->num_inputs),
                        tensor_specs(found->outputs, found->output_meanings, found->num_outputs), attrs,
                        to_str(found->gradient), rules, found->accuracy,
                        (found->flags & KERNELS_OP_PASS) != 0, (found->flags & KERNELS_OP_SEES_EMPTY) != 0,
                        (found->flags & KERNELS_OP_LINEAR) != 0, to_str(found->family),
                        to_str(found->gradient_of), found->spatial_rank);
}

nb::list ops() {
  return collect<KernelsSchema>(kernels_list_ops, [](const KernelsSchema& op) {
    return nb::make_tuple(to_str(op.name), (op.flags & KERNELS_OP_PASS) != 0);
  });
}

nb::list backends() {
  return collect<KernelsBackendInfo>(kernels_list_backends,
                                     [](const KernelsBackendInfo& backend) { return to_str(backend.name); });
}

nb::list plugins() {
  return collect<KernelsPluginInfo>(kernels_list_plugins, [](const KernelsPluginInfo& plugin) {
    return nb::make_tuple(to_str(plugin.path), to_str(plugin.name), to_str(plugin.version),
                          to_str(plugin.refusal));
  });
}

nb::list registrations(nb::handle op) {
  const auto of_op = [name = optional_text_of(op, "the op's name")](auto* from, auto visit, void* context) {
    return kernels_list_kernels(from, name, visit, context);
  };
  return collect<KernelsKernelInfo>(of_op, [](const KernelsKernelInfo& kernel) {
    return nb::make_tuple(to_str(kernel.name), to_str(kernel.op), to_str(kernel.backend),
                          to_str(kernel.plugin), name_of(Layout{kernel.layout}), dtype_names(kernel.dtypes),
                          kernel.priority);
  });
}

nb::list dtypes(nb::handle op, nb::handle backend, nb::handle layout_name) {
  KernelsLayout layout = KERNELS_ALL_LAYOUT;
  if (!layout_name.is_none()) check(kernels_parse_layout(text_of(layout_name, "layout"), &layout));
  KernelsDTypeSet set = 0;
  check(kernels_dtypes(runtime(), text_of(op, "the op's name"), optional_text_of(backend, "backend"), layout,
                       &set));
  return dtype_names(set);
}

nb::object probe(nb::handle backend) {
  const char* description = "";
  check(kernels_probe(runtime(), text_of(backend, "backend"), &description));
  return to_str(description);
}

nb::tuple device(nb::handle backend, nb::handle index) {
  int32_t type = 0;
  check(kernels_device_type(runtime(), text_of(backend, "backend"), &type));
  return nb::make_tuple(type, count_of(index, "index", INT32_MAX));
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_error(error);
  }
}

}  // namespace

void set_error(const Error& error) noexcept try {
  const nb::object type =
      imported("libkernels._records", error.status() == KERNELS_OUT_OF_MEMORY ? "OutOfMemoryError" : "Error");
  PyErr_SetObject(type.ptr(), call_python(type, to_str(error.what()), nb::int_(error.status())).ptr());
} catch (nb::python_error& failure) {
  failure.restore();
}

KernelsRuntime* runtime() {
  static KernelsRuntime* const instance = [] {
    KernelsRuntime* created = nullptr;
    check(kernels_runtime_create(nullptr, &created));
    return created;
  }();
  return instance;
}

void bind_queries(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  module.attr("version") = kernels_version();
  module.def("schema", schema, "op"_a.none());
  module.def("runtime", [] { return nb::capsule(runtime()); });  // for the adapters
  module.def("ops", ops);
  module.def("backends", backends, "Return the names of the backends, whether or not they can run here.");
  module.def("plugins", plugins);
  module.def("kernels", registrations, "op"_a.none());
  module.def("dtypes", dtypes, "op"_a.none(), "backend"_a = nb::none(), "layout"_a = nb::none(),
             "Return the dtypes that an op has on a backend (None: on any) in a layout (None: in either).");
  module.def("probe", probe, "backend"_a.none(),
             "Describe a backend's device, or raise an Error that says why it cannot run.");
  module.def("device", device, "backend"_a.none(), "index"_a = 0,
             "Return a backend's device, as a Spec takes it.");
  module.def("load_plugin",
             [](const nb::bytes& path) { check(kernels_load_plugin(runtime(), path.c_str())); });
  module.def(
      "set_threads",
      [](nb::handle threads) {
        check(kernels_set_threads(runtime(), static_cast<int32_t>(count_of(threads, "threads", INT32_MAX))));
      },
      "threads"_a.none(), "Set the thread count of calls that name none. 0 leaves it to the backend.");
  module.def("seed", [](uint64_t seed) { check(kernels_set_seed(runtime(), seed)); });
  module.def(
      "set_cache_limit",
      [](nb::handle bytes) { kernels_set_cache_limit(count_of(bytes, "the cache limit")); }, "bytes"_a.none(),
      "Bound the memory of the plans that calls by name keep. 0 turns the cache off.");
  module.def("cache_info", [] {
    const KernelsCacheInfo info = kernels_cache_info();
    return nb::make_tuple(info.limit_bytes, info.bytes, info.plans, info.hits, info.misses);
  });
}

}  // namespace kernels::python

NB_MODULE(_core, module) {
  // Plans and arrays in a script's globals are still alive when the interpreter exits.
  nanobind::set_leak_warnings(false);
  kernels::python::bind_queries(module);
  kernels::python::bind_array(module);
  kernels::python::bind_calls(module);
  kernels::python::bind_graph(module);
}
