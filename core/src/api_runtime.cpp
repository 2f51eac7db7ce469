// The C API of runtimes, names and queries.
#include "core/src/names.hpp"
#include "core/src/request.hpp"
#include "core/src/runtime.hpp"
#include "core/src/status.hpp"

using namespace kernels;
using namespace kernels::core;

namespace {

const Registry& registry_of(const KernelsRuntime* runtime) {
  return required(runtime, "the runtime").registry();
}
const ops::Op& op_named(const Registry& registry, const char* name) {
  return registry.op(&required(name, "the op's name"));
}

const Backend& backend_named(const KernelsRuntime* runtime, const char* name) {
  return registry_of(runtime).backend(&required(name, "the backend's name"));
}

}  // namespace

const char* kernels_version() { return KERNELS_VERSION; }

KernelsStatus kernels_parse_dtype(const char* name, KernelsDType* dtype) {
  return api([&] {
    const DType parsed = dtype_named(&required(name, "the name"));
    required(dtype, "the place for the dtype") = static_cast<KernelsDType>(parsed);
  });
}

KernelsStatus kernels_parse_layout(const char* name, KernelsLayout* layout) {
  return api([&] {
    const Layout parsed = layout_named(&required(name, "the name"));
    required(layout, "the place for the layout") = static_cast<KernelsLayout>(parsed);
  });
}

KernelsStatus kernels_runtime_create(const KernelsRuntimeOptions* options, KernelsRuntime** runtime) {
  return api([&] {
    required(runtime, "the place for the runtime");
    KernelsRuntimeOptions room;
    *runtime = new KernelsRuntime(sized(options, "the runtime options", room));
  });
}

void kernels_runtime_destroy(KernelsRuntime* runtime) { delete runtime; }

KernelsStatus kernels_load_plugin(KernelsRuntime* runtime, const char* path) {
  return api([&] { required(runtime, "the runtime").load_plugin(&required(path, "the plugin's path")); });
}

KernelsStatus kernels_set_threads(KernelsRuntime* runtime, int32_t threads) {
  return api([&] {
    check_threads(threads);
    required(runtime, "the runtime").set_threads(threads);
  });
}

KernelsStatus kernels_set_seed(KernelsRuntime* runtime, uint64_t seed) {
  return api([&] { required(runtime, "the runtime").context()->seed(seed); });
}

KernelsStatus kernels_set_trace(KernelsRuntime* runtime, void (*trace)(void*, const KernelsTrace*),
                                void* context) {
  return api([&] { required(runtime, "the runtime").context()->set_trace(trace, context); });
}

KernelsStatus kernels_list_ops(const KernelsRuntime* runtime, void (*visit)(void*, const KernelsSchema*),
                               void* context) {
  return api([&] {
    required(visit, "the visitor");
    for (const auto& [name, entry] : registry_of(runtime).ops()) visit(context, &entry.op->schema);
  });
}

KernelsStatus kernels_list_backends(const KernelsRuntime* runtime,
                                    void (*visit)(void*, const KernelsBackendInfo*), void* context) {
  return api([&] {
    required(visit, "the visitor");
    for (const Backend* backend : registry_of(runtime).backends()) {
      const KernelsBackendInfo info{sizeof info, backend->name, backend->plugin, backend->device_type,
                                    backend->flags};
      visit(context, &info);
    }
  });
}

KernelsStatus kernels_list_plugins(const KernelsRuntime* runtime,
                                   void (*visit)(void*, const KernelsPluginInfo*), void* context) {
  return api([&] {
    required(visit, "the visitor");
    for (const auto& [path, library, refusal] : required(runtime, "the runtime").plugins()) {
      const KernelsPluginInfo info{sizeof info, path.c_str(), library ? library->plugin.name.c_str() : "",
                                   library ? library->plugin.version.c_str() : "",
                                   refusal.empty() ? nullptr : refusal.c_str()};
      visit(context, &info);
    }
  });
}

KernelsStatus kernels_list_kernels(const KernelsRuntime* runtime, const char* op,
                                   void (*visit)(void*, const KernelsKernelInfo*), void* context) {
  return api([&] {
    required(visit, "the visitor");
    const Registry& registry = registry_of(runtime);
    const auto visit_kernels_of = [&](const ops::Op& each) {
      for (const auto& [backend, kernel] : registry.kernels(each)) {
        const KernelsKernelInfo info{sizeof info,    kernel->name,   kernel->op,     backend->name,
                                     kernel->plugin, kernel->layout, kernel->dtypes, kernel->priority};
        visit(context, &info);
      }
    };
    if (op != nullptr) {
      for (const ops::Op* part : registry.with_parts(registry.op(op))) visit_kernels_of(*part);
    } else {
      for (const auto& [name, entry] : registry.ops()) visit_kernels_of(*entry.op);
    }
  });
}

KernelsStatus kernels_schema(const KernelsRuntime* runtime, const char* op, const KernelsSchema** schema) {
  return api(
      [&] { required(schema, "the place for the schema") = &op_named(registry_of(runtime), op).schema; });
}

KernelsStatus kernels_dtypes(const KernelsRuntime* runtime, const char* op, const char* backend,
                             KernelsLayout layout, KernelsDTypeSet* dtypes) {
  return api([&] {
    check_key(layout, KERNELS_ANY_DTYPE);
    const Registry& registry = registry_of(runtime);
    const ops::Op& found = op_named(registry, op);
    const DTypeSet set =
        registry.dtypes(found, backend == nullptr ? nullptr : &registry.backend(backend), Layout{layout});
    required(dtypes, "the place for the dtypes") = set.bits & (KERNELS_DTYPE_BIT(KERNELS_DTYPE_END) - 2);
  });
}

KernelsStatus kernels_find(const KernelsRuntime* runtime, const char* op, const char* backend,
                           KernelsLayout layout, KernelsDType dtype) {
  return api([&] {
    check_key(layout, dtype);
    const Registry& registry = registry_of(runtime);
    const ops::Op& found = op_named(registry, op);
    const Backend* named = backend == nullptr ? nullptr : &registry.backend(backend);
    in_context([&] { return cat(found.name, " on ", named == nullptr ? "any backend" : named->name); },
               [&] { registry.require_kernel(found, named, Layout{layout}, DType{dtype}); });
  });
}

KernelsStatus kernels_probe(const KernelsRuntime* runtime, const char* backend, const char** description) {
  return api([&] {
    thread_local KernelsMessage said;
    kernels_fail(&said, KERNELS_OK, backend_named(runtime, backend).check_available().c_str());
    if (description != nullptr) *description = said.text;
  });
}

KernelsStatus kernels_device_type(const KernelsRuntime* runtime, const char* backend, int32_t* device_type) {
  return api([&] {
    required(device_type, "the place for the device type") = backend_named(runtime, backend).device_type;
  });
}
