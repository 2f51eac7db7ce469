// Loads the glue, and decides for each call who computes it. libkernels/paddle/_adapter.py drives this
// module.
#include <dlfcn.h>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "adapters/common/python_counts.hpp"
#include "adapters/paddle/predictors.hpp"
#include "adapters/paddle/request.hpp"
#include "adapters/paddle/threads.hpp"

namespace kernels::paddle {
namespace {

namespace nb = nanobind;

struct Served {
  const Kernel* kernel;
  adapters::Counter counter = {};
};

// These live as long as the process, as do the kernels that Paddle's executors have copied.
std::deque<Served>& served = *new std::deque<Served>;
KernelsRuntime* runtime = nullptr;

struct alignas(2) Switches {
  bool enabled, allow_winograd;
};
std::atomic<Switches> switches;
std::atomic<std::shared_ptr<const std::string>> backends = std::make_shared<const std::string>();
std::atomic<bool> has_seen_a_program;
std::atomic<bool> takes_small_calls;  // for the tests, which compare many small ones

// It is given if the first call that we compute has one thread. Until then, a predictor may still ask for
// more.
std::atomic<const std::string*> thread_advice;

void advise_once() {
  if (thread_advice.load() == nullptr) return;
  const std::unique_ptr<const std::string> advice(thread_advice.exchange(nullptr));
  if (advice && thread_count() == 1) std::fputs(advice->c_str(), stderr);
}

int find(const char* name, const char* signature) {
  const auto found = std::ranges::find_if(served, [&](const Served& entry) {
    return entry.kernel->name == std::string_view(name) &&
           entry.kernel->signature == std::string_view(signature);
  });
  return found == served.end() ? -1 : static_cast<int>(found - served.begin());
}

const char* serve(int kernel, const Invocation& invocation) {
  const Switches now = switches.load();
  // A dtype that we added has no kernel of Paddle's to go back to.
  if (!now.enabled && invocation.has_original) return "it is disabled";
  Served& entry = served[kernel];
  const adapters::Stopwatch watch;
  const adapters::Attempt attempt;
  Request request(runtime, now.allow_winograd, *entry.kernel, invocation);
  require(request.most_elements() >= entry.kernel->least_elements || !invocation.has_original ||
              takes_small_calls,
          "too small to gain");
  if (!is_declined()) entry.kernel->compute(request);
  if (is_declined()) {
    entry.counter.declined(attempt.objection()).add(1, 0);
  } else {
    entry.counter.ran().add(1, watch.seconds());
    advise_once();
  }
  return attempt.objection();
}

Division divide_program(const Program& program) {
  const Switches now = switches.load();
  if (!now.enabled) return {};
  has_seen_a_program = true;
  adapters::GraphSettings settings{.runtime = runtime, .takes_all = takes_small_calls};
  settings.options.allow_winograd = now.allow_winograd;
  settings.options.lent_threads = thread_count();
  settings.options.thread_pool = &thread_pool();
  settings.choose_backends(*backends.load());
  Division division = divide(program, settings);
  if (!division.pieces.empty()) advise_once();
  return division;
}

// Returns None, or the name of a kernel that this Paddle has otherwise.
nb::object install(const nb::bytes& glue, const nb::bytes& paddle_library,
                   const nb::capsule& shared_runtime) {
  void* handle = dlopen(glue.c_str(), RTLD_NOW);
  void* symbol = handle == nullptr ? nullptr : dlsym(handle, kInstallSymbol);
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  runtime = static_cast<KernelsRuntime*>(shared_runtime.data());
  find_threads(paddle_library.c_str());
  served.clear();
  for (const auto family : {convolution_kernels, pooling_kernels, copy_kernels, norm_kernels,
                            elementwise_kernels, sum_kernels, resampling_kernels}) {
    for (const Kernel& kernel : family()) served.emplace_back(&kernel);
  }
  return python::to_str(reinterpret_cast<Install*>(symbol)({find, serve, divide_program, run_piece}));
}

nb::list counts() {
  nb::list rows;
  for (const Served& entry : served) adapters::append_counts(rows, entry.kernel->name, entry.counter);
  tally().each([&](const auto&... row) { adapters::append_row(rows, row...); });
  return rows;
}

std::vector<std::string> replaced() {
  std::vector<std::string> names;
  names.reserve(served.size());
  for (const Served& entry : served) names.emplace_back(entry.kernel->name);
  return names;
}

}  // namespace
}  // namespace kernels::paddle

NB_MODULE(_paddle, module) {
  using namespace kernels::paddle;
  nanobind::set_leak_warnings(false);
  module.def("install", install);
  module.def("set_switches", [](bool enabled, bool allow_winograd, const std::string& names) {
    backends = std::make_shared<const std::string>(names);
    switches = Switches{enabled, allow_winograd};
  });
  module.def("take_small_calls", [](bool takes) { takes_small_calls = takes; });
  module.def("set_thread_advice",
             [](const std::string& text) { delete thread_advice.exchange(new std::string(text)); });
  module.def("has_seen_a_program", [] { return has_seen_a_program.load(); });
  module.def("counts", counts);
  module.def("timeline", kernels::adapters::timeline_as_tuple);
  module.def("replaced", replaced);
}
