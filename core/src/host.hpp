// What the runtime itself does for backends: host memory, zeros, and a plain strided copy to pack views with.
#pragma once

#include "core/src/plugin.hpp"

namespace kernels::core {

// Gives a backend on kDLCPU its memory functions.
void use_host_memory(KernelsBackend& backend);

// Stands in where no plugin claims the host.
const Backend& host_backend();

// The table that plugins start with.
const KernelsHost& default_host();

// Serves `fill_zero` on any backend. Its state is that Backend.
const Registration& zero_fill_kernel();
// Serves `strided_copy` in host memory, at any alignment.
const Registration& host_copy_kernel();

}  // namespace kernels::core
