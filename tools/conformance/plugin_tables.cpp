#include "conformance/plugin_tables.hpp"

#include <dlfcn.h>
#include <kernels/plugin.h>

#include <algorithm>
#include <cstring>
#include "conformance/case.hpp"

namespace kernels::conformance {
namespace {

// Copies of structs that other headers may have made longer or shorter. The runtime has checked their sizes.
template <class T>
std::vector<T> read_array(const T* first, size_t count) {
  std::vector<T> items(count);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(&items[i], reinterpret_cast<const char*>(first) + i * first->struct_size,
                std::min(first->struct_size, sizeof(T)));
  }
  return items;
}

// Empty for a file that was refused, or has since been removed.
KernelsPlugin table_of(const PluginInfo& plugin) {
  void* library = plugin.loaded ? dlopen(plugin.path.c_str(), RTLD_NOW | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return {};
  const auto entry = reinterpret_cast<decltype(&kernels_plugin)>(dlsym(library, "kernels_plugin"));
  dlclose(library);  // the runtime never unloads it
  return read_array(entry(), 1).front();
}

}  // namespace

std::vector<std::string> lowered_ops(const Runtime& runtime, const std::string& plugin) {
  std::vector<std::string> names;
  for (const PluginInfo& each : runtime.plugins()) {
    if (each.name != plugin) continue;
    const KernelsPlugin table = table_of(each);
    for (const KernelsOp& op : read_array(table.ops, table.num_ops)) {
      if (op.lower != nullptr) names.emplace_back(op.schema->name);
    }
  }
  return names;
}

bool uses_thread_pool(const Runtime& runtime, const Plan& plan) {
  // A summary reads "op: kernel (detail); op: kernel".
  const std::string summary = "; " + plan.summary() + ';';
  for (const PluginInfo& plugin : runtime.plugins()) {
    const KernelsPlugin table = table_of(plugin);
    for (const KernelsKernel& kernel : read_array(table.kernels, table.num_kernels)) {
      if ((kernel.flags & KERNELS_USES_THREAD_POOL) != 0) continue;
      const std::string step = std::string("; ") + kernel.op + ": " + kernel.name;
      if (mentions(summary, step + ';') || mentions(summary, step + " (")) return false;
    }
  }
  return true;
}

}  // namespace kernels::conformance
