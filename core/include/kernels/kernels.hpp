// The C++ API of libkernels: header-only, over kernels.h. Every refusal throws kernels::Error.
#pragma once

#include <kernels/kernel.hpp>

namespace kernels {

struct BackendInfo {
  std::string name;
  std::string plugin;
  DLDeviceType device_type;
  uint32_t flags;
};

struct KernelInfo {
  std::string name;
  std::string op;
  std::string backend;
  std::string plugin;
  Layout layout;
  DTypeSet dtypes;
  int priority;
};

struct PluginInfo {
  std::string path;
  std::string name;
  std::string version;
  bool loaded;
  std::string refusal;
};

// Whether a backend can run here; the message describes its device, or says why not.
struct Availability {
  bool available;
  std::string message;
};

// See KernelsRuntimeOptions.
struct RuntimeOptions {
  bool bundled_plugins = true;
  bool plugin_path = true;
  const KernelsAllocator* allocator = nullptr;
  int32_t (*allocator_serves)(void* context, DLDevice device) = nullptr;
  const KernelsThreadPool* thread_pool = nullptr;
  int lent_threads = 0;
};

inline DType parse_dtype(const std::string& name) {
  KernelsDType dtype = 0;
  detail::check(kernels_parse_dtype(name.c_str(), &dtype));
  return DType{dtype};
}

inline Layout parse_layout(const std::string& name) {
  KernelsLayout layout = 0;
  detail::check(kernels_parse_layout(name.c_str(), &layout));
  return Layout{layout};
}

// The registry and its plugins. Copies share one runtime. An empty backend name leaves it to the tensors.
class Runtime {
 public:
  Runtime() : Runtime(RuntimeOptions{}) {}
  explicit Runtime(const RuntimeOptions& options) {
    const KernelsRuntimeOptions raw{sizeof raw,          !options.bundled_plugins, !options.plugin_path,
                                    options.allocator,   options.allocator_serves, options.thread_pool,
                                    options.lent_threads};
    KernelsRuntime* runtime = nullptr;
    detail::check(kernels_runtime_create(&raw, &runtime));
    runtime_.reset(runtime, kernels_runtime_destroy);
  }

  void load_plugin(const std::string& path) const { detail::check(kernels_load_plugin(get(), path.c_str())); }
  void set_threads(int threads) const { detail::check(kernels_set_threads(get(), threads)); }
  void set_seed(uint64_t seed) const { detail::check(kernels_set_seed(get(), seed)); }
  void set_trace(void (*trace)(void*, const KernelsTrace*), void* context = nullptr) const {
    detail::check(kernels_set_trace(get(), trace, context));
  }

  // Throws unless the key has a kernel.
  Kernel find(const std::string& op, const std::string& backend = {}, Layout layout = Layout::ALL_LAYOUT,
              DType dtype = DType::any) const {
    detail::check(kernels_find(get(), op.c_str(), detail::or_null(backend),
                               static_cast<KernelsLayout>(layout), static_cast<KernelsDType>(dtype)));
    return {runtime_, op, backend, layout, dtype};
  }

  // The same with no check until the call. Shape inference through it needs no plugin.
  Kernel op(const std::string& name, const std::string& backend = {}) const {
    return {runtime_, name, backend, Layout::ALL_LAYOUT, DType::any};
  }

  std::vector<DType> dtypes(const std::string& op, const std::string& backend = {},
                            Layout layout = Layout::ALL_LAYOUT) const {
    DTypeSet set;
    detail::check(kernels_dtypes(get(), op.c_str(), detail::or_null(backend),
                                 static_cast<KernelsLayout>(layout), &set.bits));
    return set.list();
  }

  const KernelsSchema& schema(const std::string& name) const { return op(name).schema(); }
  std::vector<std::string> ops() const { return op_names(0); }
  std::vector<std::string> passes() const { return op_names(KERNELS_OP_PASS); }

  std::vector<BackendInfo> backends() const {
    std::vector<BackendInfo> found;
    list<KernelsBackendInfo>(kernels_list_backends, [&](const KernelsBackendInfo* info) {
      found.push_back({info->name, info->plugin, static_cast<DLDeviceType>(info->device_type), info->flags});
    });
    return found;
  }

  std::vector<PluginInfo> plugins() const {
    std::vector<PluginInfo> found;
    list<KernelsPluginInfo>(kernels_list_plugins, [&](const KernelsPluginInfo* info) {
      found.push_back(
          {info->path, info->name, info->version, !info->refusal, info->refusal ? info->refusal : ""});
    });
    return found;
  }

  // The registrations that can serve `op`, or all of them.
  std::vector<KernelInfo> kernels(const std::string& op = {}) const {
    std::vector<KernelInfo> found;
    const auto of_op = [&](const KernelsRuntime* runtime, auto visit, void* context) {
      return kernels_list_kernels(runtime, detail::or_null(op), visit, context);
    };
    list<KernelsKernelInfo>(of_op, [&](const KernelsKernelInfo* info) {
      found.push_back({info->name, info->op, info->backend, info->plugin, Layout{info->layout},
                       DTypeSet(info->dtypes), info->priority});
    });
    return found;
  }

  Availability probe(const std::string& backend) const {
    const char* description = "";
    const KernelsStatus status = kernels_probe(get(), backend.c_str(), &description);
    if (status == KERNELS_UNAVAILABLE) return {false, kernels_last_error()};
    detail::check(status);
    return {true, description};
  }

  // Device `index` of the type that a backend works on.
  DLDevice device(const std::string& backend, int32_t index = 0) const {
    DLDevice found{kDLCPU, index};
    int32_t type = 0;
    detail::check(kernels_device_type(get(), backend.c_str(), &type));
    found.device_type = static_cast<DLDeviceType>(type);
    return found;
  }

  // A dense tensor: see dense_strides for `layout`.
  Tensor empty(const Shape& shape, DType dtype, DLDevice device = kHost, Layout layout = Layout::NCHW,
               void* stream = nullptr) const {
    const Tensor like(nullptr, dtype, shape, dense_strides(shape, layout), device);
    return detail::allocate(runtime_, like.dlpack(), stream);
  }

  Tensor zeros(const Shape& shape, DType dtype, DLDevice device = kHost, Layout layout = Layout::NCHW,
               void* stream = nullptr) const {
    Tensor tensor = empty(shape, dtype, device, layout, stream);
    fill_zero(tensor, stream);
    return tensor;
  }

  // A dense copy on `device`.
  Tensor copy_to(const Tensor& from, DLDevice device, Layout layout = Layout::NCHW,
                 void* stream = nullptr) const {
    Tensor to = empty(from.shape(), from.dtype(), device, layout, stream);
    copy(from, to, stream);
    return to;
  }

  void copy(Argument from, Argument to, void* stream = nullptr) const {
    detail::check(kernels_copy(get(), from.tensor, to.as_output(), stream));
  }
  void fill_zero(Argument tensor, void* stream = nullptr) const {
    detail::check(kernels_fill_zero(get(), tensor.as_output(), stream));
  }
  void synchronize(DLDevice device, void* stream = nullptr) const {
    detail::check(kernels_synchronize(get(), device, stream));
  }

  // A stream of its own, destroyed with the last copy of the pointer; pass its get() to calls.
  std::shared_ptr<void> create_stream(DLDevice device) const {
    void* stream = nullptr;
    detail::check(kernels_stream_create(get(), device, &stream));
    return {stream,
            [runtime = runtime_, device](void* own) { kernels_stream_destroy(runtime.get(), device, own); }};
  }

  KernelsRuntime* get() const { return runtime_.get(); }
  const detail::RuntimeHandle& handle() const { return runtime_; }

 private:
  template <class Item, class List, class Visit>
  void list(const List& function, Visit visit) const {
    detail::check(detail::visit_all<const Item*>(
        [&](auto callback, void* context) { return function(get(), callback, context); }, visit));
  }

  std::vector<std::string> op_names(uint32_t pass_flag) const {
    std::vector<std::string> names;
    list<KernelsSchema>(kernels_list_ops, [&](const KernelsSchema* schema) {
      if ((schema->flags & KERNELS_OP_PASS) == pass_flag) names.emplace_back(schema->name);
    });
    return names;
  }

  detail::RuntimeHandle runtime_;
};

}  // namespace kernels
