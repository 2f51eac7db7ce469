#include "core/graph/targets.hpp"

#include <unistd.h>

#include "core/src/host.hpp"
#include "core/src/log.hpp"
#include "core/src/plan.hpp"
#include "ops/meanings.hpp"

namespace kernels::graph {
namespace {

std::vector<const core::Backend*> named_backends(const core::Registry& registry,
                                                 const KernelsCompileOptions& compile) {
  if (compile.num_backends > KERNELS_MAX_BACKENDS)
    refuse("a model takes at most ", int{KERNELS_MAX_BACKENDS}, " backends");
  std::vector<const core::Backend*> found;
  const auto add = [&](const char* name) {
    const core::Backend* backend = &registry.backend(&core::required(name, "a backend's name"));
    if (std::ranges::count(found, backend) == 0 && found.size() < KERNELS_MAX_BACKENDS)
      found.push_back(backend);
  };
  for (size_t i = 0; i < compile.num_backends; ++i)
    add((&core::required(compile.backends, "the list of backends"))[i]);
  const char* variable = found.empty() ? std::getenv("KERNELS_BACKENDS") : nullptr;
  for (const std::string& name : ops::split(variable != nullptr ? variable : "", ", \t"))
    in_context([] { return "KERNELS_BACKENDS"; }, [&] { add(name.c_str()); });
  if (found.empty()) found.push_back(&registry.backend_for(kHost));
  return found;
}

double own_cache_bytes() {
  constexpr long kIfUntold = 512 << 10;
  const long told = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return static_cast<double>(told > 0 ? told : kIfUntold);
}

}  // namespace

Targets::Targets(const KernelsRuntime& runtime, const KernelsCompileOptions& compile)
    : registry(runtime.registry()),
      context(runtime.context()),
      options(core::sized(compile.options, "the options", options)),
      skipped_stages(compile.skipped_stages),
      cache_bytes(compile.cache_bytes != 0 ? static_cast<double>(compile.cache_bytes) : own_cache_bytes()),
      devices{{kHost, SIZE_MAX}} {
  core::check_threads(options.threads);
  core::check_threads(options.lent_threads, "lent_threads");
  if (options.kernel != nullptr || options.constant_filter != 0 || options.shared_filter != nullptr)
    refuse("the options kernel, constant_filter and shared_filter are for single calls");
  if (skipped_stages > KERNELS_ALL_STAGES)
    refuse("skipped_stages is ", skipped_stages, ", which names no set of stages");
  if (compile.device_id < 0) refuse("device_id is ", compile.device_id, "; it must be at least 0");

  const auto add_site = [&](const core::Backend& backend) {
    const DLDevice id = core::normalized({static_cast<DLDeviceType>(backend.device_type), compile.device_id});
    auto device =
        std::ranges::find_if(devices, [&](const Device& known) { return core::same_device(known.id, id); });
    if (device == devices.end()) device = devices.insert(device, {id, SIZE_MAX});
    device->site = std::min(device->site, sites.size());
    Site& site = sites.emplace_back();
    site.backend = &backend;
    site.device = device - devices.begin();
    site.team.reset(*context, backend, runtime.threads_for(backend, options));
    site.copies = backend.on_host() ? DTypeSet(core::host_copy_kernel().dtypes)
                                    : registry.dtypes(registry.op(core::host_copy_kernel().op), &backend,
                                                      Layout::ALL_LAYOUT);
  };
  for (const core::Backend* backend : named_backends(registry, compile)) {
    try {
      backend->check_available();
      add_site(*backend);
    } catch (const Error& error) {
      if (error.status() != KERNELS_UNAVAILABLE) throw;
      unavailable.push_back(cat(backend->name, ": ", error.what()));
    }
  }
  if (sites.empty()) fail(KERNELS_UNAVAILABLE, ops::join(unavailable, "; "));
  for (const std::string& reason : unavailable)
    core::log(KERNELS_LOG_WARNING, "a model is compiled without the backend " + reason);
  listed = sites.size();
  if (devices[kHostDevice].site == SIZE_MAX) add_site(*core::find_backend(registry, nullptr, kHost, true));
}

bool Targets::has(size_t site, const ops::Op& op, DType dtype) const {
  return registry.dtypes(op, sites[site].backend, Layout::ALL_LAYOUT).contains(dtype);
}

size_t Targets::device_index(DLDevice device) const {
  const auto found =
      std::ranges::find_if(devices, [&](const Device& known) { return core::same_device(known.id, device); });
  if (found == devices.end())
    refuse("it is on ", core::normalized(device), ", where none of the model's backends works");
  return found - devices.begin();
}

std::shared_ptr<const core::Block> Targets::allocate(size_t device, size_t bytes,
                                                     const std::function<void(void*)>& fill) const {
  return std::make_shared<const core::Block>(context, backend_of(device), devices[device].id, bytes, fill);
}

Layout layout_of_result(const ops::Call& call, size_t output, const core::Backend& backend) {
  // Fewer channels than this do not fill a vector.
  constexpr int64_t kLeastChannels = 8;
  if ((call.op->outputs[output].flags & ops::kImage) == 0) return Layout::ALL_LAYOUT;
  const bool is_layer = ops::input_with(call, KERNELS_ROLE_FILTER) != nullptr &&
                        (backend.flags & KERNELS_PREFERS_CHANNELS_LAST) != 0 &&
                        call.output(output).shape[1] >= kLeastChannels;
  // A gradient takes the order of its forward input, but one that only repeats a number has none.
  const MaybeValue &x = call.inputs.front(), &out_grad = call.inputs.back();
  const bool follows_out_grad = call.op->output_meanings[output].is_gradient != 0 && x && out_grad &&
                                std::ranges::count(x->strides, 0) > 1 && out_grad->rank() == x->rank() &&
                                out_grad->memory_order() == Layout::NHWC;
  return is_layer || follows_out_grad ? Layout::NHWC : Layout::ALL_LAYOUT;
}

}  // namespace kernels::graph
