#include "support.hpp"

#include <dlfcn.h>

#include <unistd.h>
#include <numeric>

namespace kernels::test {

fs::path new_folder() {
  static struct Scratch {
    fs::path root = fs::path(RELAY_FILE).parent_path() / ("scratch" + std::to_string(getpid()));
    int count = 0;
    ~Scratch() { fs::remove_all(root); }
  } scratch;
  const fs::path folder = scratch.root / std::to_string(scratch.count++);
  fs::remove_all(folder);
  fs::create_directories(folder);
  return folder;
}

KernelsPlugin table_of(const char* name, std::vector<KernelsKernel> kernels,
                       std::vector<KernelsBackend> backends, std::vector<KernelsOp> ops) {
  return plugin::table(name, "1", keep(std::move(kernels)), keep(std::move(backends)), keep(std::move(ops)));
}

fs::path plugin_file(const KernelsPlugin* table, const fs::path& file) {
  fs::copy_file(RELAY_FILE, file);
  void* library = dlopen(file.c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);
  *static_cast<const KernelsPlugin**>(dlsym(library, "relayed_table")) = table;
  return file;
}

fs::path plugin_file(const KernelsPlugin& table, const fs::path& file) {
  return plugin_file(&keep(table), file);
}

Runtime runtime_with(const std::vector<KernelsPlugin>& tables, const KernelsAllocator* allocator) {
  Runtime runtime({.bundled_plugins = false, .plugin_path = false, .allocator = allocator});
  for (const KernelsPlugin& table : tables) runtime.load_plugin(plugin_file(table));
  return runtime;
}

KernelsKernel stub(const char* name, const char* op, int32_t priority, Layout layout) {
  return {.struct_size = sizeof(KernelsKernel),
          .name = name,
          .op = op,
          .backend = kToy.name,
          .layout = static_cast<KernelsLayout>(layout),
          .dtypes = KERNELS_DTYPE_BIT(KERNELS_FLOAT32),
          .priority = priority,
          .run = [](const void*, const KernelsRun*, KernelsMessage*) -> KernelsStatus { return KERNELS_OK; }};
}

KernelsKernel declining(KernelsKernel kernel) {
  kernel.prepare = [](const KernelsProblem*, KernelsPrepared*, KernelsMessage* why) {
    return kernels_fail(why, KERNELS_DECLINED, "not today");
  };
  return kernel;
}

Tensor descriptor(const Shape& shape, Layout layout) {
  return {nullptr, DType::float32, shape, dense_strides(shape, layout)};
}

Tensor counting(const Shape& shape, float first) {
  const auto values = std::make_shared<std::vector<float>>(descriptor(shape).size());
  std::iota(values->begin(), values->end(), first);
  return {values->data(), DType::float32, shape, {}, kHost, 0, values};
}

std::vector<float> elements(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.size()};
}

Error error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  return {KERNELS_OK, "nothing was thrown"};
}

}  // namespace kernels::test
