// A plugin's table, checked and copied. Like the library that it came from, it lasts as long as the process.
#pragma once

#include "ops/op.hpp"

namespace kernels::core {

struct Backend : KernelsBackend {
  const char* plugin = "";

  bool on_host() const { return device_type == kDLCPU; }
  bool has_addresses() const { return on_host() || (flags & KERNELS_FLAT_ADDRESSES) != 0; }
  // Throws KERNELS_UNAVAILABLE if it cannot run here; otherwise gives what it says of its device.
  std::string check_available() const;
  // Waits for all of a device's streams or, if the backend cannot do that, for the default one.
  void wait_for_device(DLDevice device) const;
};

struct Registration : KernelsKernel {
  const char* plugin = "";
};

struct Plugin {
  std::string name;
  std::string version;
  std::vector<Backend> backends;
  std::vector<Registration> kernels;
  ops::OpTable ops;
  KernelsStatus (*start)(const KernelsHost*, KernelsMessage*) = nullptr;
};

// Refuses a table that is wrong in itself. `plugin` gets its name as soon as that is known.
void read_table(const KernelsPlugin* table, Plugin& plugin);

}  // namespace kernels::core
