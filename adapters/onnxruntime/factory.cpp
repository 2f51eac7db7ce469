// What the library exports: the factory that ONNX Runtime registers, the counts, and the choice of a runtime.
#include <sched.h>

#include <charconv>

#include "adapters/common/timing.hpp"
#include "adapters/onnxruntime/provider.hpp"

namespace kernels::onnx {
namespace {

std::atomic<KernelsRuntime*> chosen_runtime{nullptr};

KernelsRuntime* runtime() {
  if (KernelsRuntime* chosen = chosen_runtime.load()) return chosen;
  static KernelsRuntime* const own = [] {
    KernelsRuntime* created = nullptr;
    if (kernels_runtime_create(nullptr, &created) != KERNELS_OK)
      throw std::runtime_error(kernels_last_error());
    return created;
  }();
  return own;
}

int32_t available_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : KERNELS_MAX_THREADS;
}

// ONNX Runtime keeps a provider's options among the session's, behind this prefix.
constexpr std::string_view kOptionPrefix = "ep.libkernelsexecutionprovider.";

std::optional<int32_t> count_of(const std::string& text) {
  int32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc() && *end == '\0' && count >= 0 ? std::optional(count) : std::nullopt;
}

std::optional<bool> flag_of(const std::string& text) {
  if (text == "1" || text == "true" || text == "True") return true;
  return text == "0" || text == "false" || text == "False" ? std::optional(false) : std::nullopt;
}

Settings read_settings(const OrtSessionOptions* options) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &entries));
  Settings settings{{runtime(), translator_of}};
  int32_t threads = 0;
  std::string backends;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "ep.context_enable") settings.saves_context = value == "1";
    if (!key.starts_with(kOptionPrefix)) continue;
    const std::string name = key.substr(kOptionPrefix.size());
    const std::optional<bool> flag = flag_of(value);
    if (name == "backends") {
      backends = value;
    } else if (name == "allow_winograd" && flag) {
      settings.options.allow_winograd = *flag;
    } else if (name == "take_all" && flag) {
      settings.takes_all = *flag;
    } else if (name == "threads" && count_of(value)) {
      threads = *count_of(value);
    } else {
      throw Refused(std::string("libkernels takes the options threads (a count), backends (names), "
                                "allow_winograd and take_all (0 or 1), and not ")
                        .append(name)
                        .append("=")
                        .append(value));
    }
  }
  settings.options.lent_threads =
      std::min<int32_t>(threads > 0 ? threads : available_cpus(), KERNELS_MAX_THREADS);
  settings.choose_backends(backends);
  return settings;
}

OrtEpFactory* create_factory() {
  auto* factory = new OrtEpFactory{ORT_API_VERSION};
  factory->GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory->GetVendor = [](const OrtEpFactory*) noexcept { return "libkernels"; };
  factory->GetVendorId = [](const OrtEpFactory*) noexcept { return 0U; };
  factory->GetVersion = [](const OrtEpFactory*) noexcept { return kernels_version(); };
  factory->GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices, size_t count,
                                    OrtEpDevice** ours, size_t room, size_t* found) noexcept {
    const std::span all(devices, count);
    const auto cpu = std::ranges::find(all, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
    *found = cpu != all.end() && room > 0 ? 1 : 0;
    return *found == 0 ? nullptr : Ort::GetEpApi().CreateEpDevice(self, *cpu, nullptr, nullptr, ours);
  };
  factory->CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                         size_t, const OrtSessionOptions* options, const OrtLogger*,
                         OrtEp** provider) noexcept {
    return guard([&] { *provider = create_provider(read_settings(options)); });
  };
  factory->ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { destroy_provider(provider); };
  // Tensors stay in ONNX Runtime's own host memory.
  factory->IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  factory->CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory->ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory->CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  return factory;
}

}  // namespace
}  // namespace kernels::onnx

using namespace kernels::onnx;

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t room,
                             size_t* count) noexcept {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL,
                                         "libkernels was built for a later ONNX Runtime than this one");
  }
  Ort::InitApi(api);
  return guard([&] {
    require(room > 0, "no room for a factory");
    *factories = create_factory();
    *count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete factory;
  return nullptr;
}

// Sessions that are created from now on use this runtime, which must outlive them, and so its plugins.
void kernels_onnxruntime_use_runtime(KernelsRuntime* runtime) noexcept { chosen_runtime = runtime; }

// Visits each op with its runs on each backend and a null reason, and with each reason for which nodes were
// left alone. With KERNELS_TIMES, the steps of our graphs are visited too, with their seconds and no count.
void kernels_onnxruntime_stats(void (*visit)(void* context, const char* op, const char* reason,
                                             uint64_t count, const char* backend, double seconds),
                               void* context) noexcept {
  tally().each([&](const char* op, const char* backend, const char* reason, const auto& total) {
    visit(context, op, reason, total.calls, backend, total.seconds);
  });
}

// Writes the three numbers of adapters::timeline.
void kernels_onnxruntime_timeline(double* numbers) noexcept {
  std::ranges::copy(kernels::adapters::timeline(), numbers);
}
}
#pragma GCC visibility pop
