// What a model is compiled for: its backends, their devices and threads, and the options of all its calls.
#pragma once

#include "core/graph/network.hpp"
#include "core/src/runtime.hpp"

namespace kernels::graph {

// A backend as a model uses it.
struct Site {
  const core::Backend* backend = nullptr;
  size_t device = 0;  // an index into Targets::devices
  core::Team team;
  DTypeSet copies;  // the dtypes whose views it can copy
};

struct Device {
  DLDevice id;
  size_t site;  // the one that serves its memory, and copies within it
};

inline constexpr size_t kHostDevice = 0;

struct Targets {
  Targets(const KernelsRuntime& runtime, const KernelsCompileOptions& compile);

  bool runs(uint32_t stage) const { return (skipped_stages & stage) == 0; }
  bool has(size_t site, const ops::Op& op, DType dtype) const;
  const core::Backend& backend_of(size_t device) const { return *sites[devices[device].site].backend; }
  // Refuses a device that none of the backends works on.
  size_t device_index(DLDevice device) const;
  // Memory that `fill` writes.
  std::shared_ptr<const core::Block> allocate(size_t device, size_t bytes,
                                              const std::function<void(void*)>& fill) const;

  core::Registry registry;
  std::shared_ptr<core::Context> context;
  KernelsOptions options;
  uint32_t skipped_stages;
  double cache_bytes;
  // The first `listed` are the caller's. A last one stands in on the host if none of those works there.
  std::deque<Site> sites;
  size_t listed = 0;
  std::vector<Device> devices;  // the host is the first
  ops::Names unavailable;       // why backends of the list were left out
};

// NHWC if a backend would rather compute an output so. Otherwise the output follows its inputs, as in single
// calls.
Layout layout_of_result(const ops::Call& call, size_t output, const core::Backend& backend);

}  // namespace kernels::graph
