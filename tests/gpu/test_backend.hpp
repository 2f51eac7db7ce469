// A backend whose device memory is the host's, for plugins that stand in for a device.
#pragma once

#include <cstdlib>
#include <cstring>
#include <kernels/plugin.hpp>

namespace kernels::gpu {

constexpr KernelsBackend test_backend(const char* name) {
  KernelsBackend backend = plugin::backend(name, KERNELS_CLAIMS_DEVICE | KERNELS_FLAT_ADDRESSES);
  backend.device_type = kDLExtDev;
  backend.allocate = [](int32_t, size_t bytes, void*, void** data, KernelsMessage* why) -> KernelsStatus {
    if (posix_memalign(data, KERNELS_WORKSPACE_ALIGNMENT, bytes) == 0) return KERNELS_OK;
    return kernels_fail(why, KERNELS_OUT_OF_MEMORY, "out of memory");
  };
  backend.deallocate = [](int32_t, void* data, void*) { std::free(data); };
  backend.copy = [](int32_t, KernelsCopyKind, KernelsBuffer to, KernelsBuffer from, size_t bytes, void*,
                    KernelsMessage*) -> KernelsStatus {
    std::memcpy(kernels_address(to), kernels_address(from), bytes);
    return KERNELS_OK;
  };
  backend.fill_zero = [](int32_t, KernelsBuffer to, size_t bytes, void*, KernelsMessage*) -> KernelsStatus {
    std::memset(kernels_address(to), 0, bytes);
    return KERNELS_OK;
  };
  backend.synchronize = [](int32_t, void*, KernelsMessage*) -> KernelsStatus { return KERNELS_OK; };
  return backend;
}

}  // namespace kernels::gpu
