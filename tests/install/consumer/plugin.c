#include <kernels/plugin.h>

static const KernelsBackend kBackend = {
    .struct_size = sizeof kBackend, .name = "stranger", .device_type = kDLCPU};

const KernelsPlugin* kernels_plugin(void) {
  static const KernelsPlugin table = {.struct_size = sizeof table,
                                      .abi_major = KERNELS_ABI_MAJOR,
                                      .abi_minor = KERNELS_ABI_MINOR,
                                      .name = "stranger",
                                      .version = "1",
                                      .backends = &kBackend,
                                      .num_backends = 1};
  return &table;
}
