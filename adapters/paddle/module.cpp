// Loads the glue, and decides for each call who computes it. libkernels/paddle/_adapter.py drives this
// module.
#include <dlfcn.h>

#include <deque>

#include "adapters/common/python_counts.hpp"
#include "adapters/paddle/request.hpp"
#include "adapters/paddle/threads.hpp"

namespace kernels::paddle {
namespace {

namespace nb = nanobind;

struct Entry {
  const Kernel* kernel;
  bool onednn;
  adapters::Counter counter = {};
};

// These live as long as the process, as do the kernels that Paddle's executors have copied.
std::deque<Entry>& entries = *new std::deque<Entry>;
KernelsRuntime* runtime = nullptr;

struct alignas(2) Switches {
  bool enabled, allow_winograd;
};
std::atomic<Switches> switches;

int find(const char* name, const char* signature, bool onednn) {
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) {
    return entry.onednn == onednn && entry.kernel->name == std::string_view(name) &&
           entry.kernel->signature == std::string_view(signature);
  });
  return found == entries.end() ? -1 : static_cast<int>(found - entries.begin());
}

const char* serve(int kernel, const Invocation& invocation) {
  const Switches now = switches.load();
  if (!now.enabled) return "it is disabled";
  Entry& entry = entries[kernel];
  try {
    Request request(runtime, now.allow_winograd, *entry.kernel, invocation);
    entry.kernel->compute(request);
    entry.counter.count_run();
    return nullptr;
  } catch (const Declined& declined) {
    thread_local std::string reason;
    reason = declined.what();
    entry.counter.count_decline(reason);
    return reason.c_str();
  }
}

// Returns None, or the name of a kernel that this Paddle has otherwise.
nb::object install(const nb::bytes& glue, const nb::bytes& paddle_library,
                   const nb::capsule& shared_runtime) {
  void* handle = dlopen(glue.c_str(), RTLD_NOW);
  void* symbol = handle == nullptr ? nullptr : dlsym(handle, kInstallSymbol);
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  runtime = static_cast<KernelsRuntime*>(shared_runtime.data());
  find_threads(paddle_library.c_str());
  entries.clear();
  for (const auto family :
       {convolution_kernels, onednn_kernels, bias_kernels, pooling_kernels, copy_kernels, norm_kernels}) {
    for (const Kernel& kernel : family()) entries.emplace_back(&kernel, family == onednn_kernels);
  }
  return python::to_str(reinterpret_cast<Install*>(symbol)({find, serve}));
}

nb::list counts() {
  nb::list rows;
  for (const Entry& entry : entries) adapters::append_counts(rows, entry.kernel->name, entry.counter);
  return rows;
}

}  // namespace
}  // namespace kernels::paddle

NB_MODULE(_paddle, module) {
  using namespace kernels::paddle;
  nanobind::set_leak_warnings(false);
  module.def("install", install);
  module.def("set_switches",
             [](bool enabled, bool allow_winograd) { switches = Switches{enabled, allow_winograd}; });
  module.def("thread_count", thread_count);
  module.def("counts", counts);
}
