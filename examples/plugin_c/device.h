/* The backend "example": a device whose memory is the heap, and whose work is done at once. For a real one,
 * put your driver's calls in these five functions. */
#ifndef EXAMPLE_DEVICE_H
#define EXAMPLE_DEVICE_H

#include <kernels/plugin.h>
#include <stdlib.h>

static KernelsStatus allocate(int32_t device, size_t bytes, void* stream, void** data, KernelsMessage* why) {
  (void)stream;
  if (device != 0) return kernels_fail(why, KERNELS_INVALID_ARGUMENT, "there is only device 0");
  *data = malloc(bytes);
  return *data != NULL ? KERNELS_OK : kernels_fail(why, KERNELS_OUT_OF_MEMORY, "the device is full");
}

static void deallocate(int32_t device, void* data, void* stream) {
  (void)device, (void)stream;
  free(data);
}

static KernelsStatus copy(int32_t device, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from,
                          size_t bytes, void* stream, KernelsMessage* why) {
  (void)device, (void)kind, (void)stream, (void)why;
  memcpy(kernels_address(to), kernels_address(from), bytes);
  return KERNELS_OK;
}

static KernelsStatus fill_zero(int32_t device, KernelsBuffer to, size_t bytes, void* stream,
                               KernelsMessage* why) {
  (void)device, (void)stream, (void)why;
  memset(kernels_address(to), 0, bytes);
  return KERNELS_OK;
}

static KernelsStatus synchronize(int32_t device, void* stream, KernelsMessage* why) {
  (void)device, (void)stream, (void)why;
  return KERNELS_OK;
}

static const KernelsBackend example_backend = {
    .struct_size = sizeof(KernelsBackend),
    .name = "example",
    .device_type = 65536, /* for memory of your own, add your PCI vendor ID to this */
    .flags = KERNELS_FLAT_ADDRESSES,
    .allocate = allocate,
    .deallocate = deallocate,
    .copy = copy,
    .fill_zero = fill_zero,
    .synchronize = synchronize,
};

#endif
