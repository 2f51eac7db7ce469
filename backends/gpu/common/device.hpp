// CUDA devices, their memory and their streams. Failures throw kernels::Error.
#pragma once

#include "common/launch.hpp"

namespace kernels::gpu {

// Describes the devices, or throws KERNELS_UNAVAILABLE with the reason why none can be used.
std::string describe_devices();

// Whether this process is a fork of one that had used CUDA. It can use none of what it inherited.
bool is_forked_child() noexcept;

// Makes a device current, and puts back whatever was current before.
class DeviceScope {
 public:
  explicit DeviceScope(int32_t device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  bool switched_ = false;
  void* previous_context_ = nullptr;
};

// Both take effect in the order of the queue's stream.
void* allocate(const Queue& queue, size_t bytes);
void deallocate(const Queue& queue, void* data);

void copy(const Queue& queue, KernelsCopyKind kind, void* to, const void* from, size_t bytes);
void synchronize(const Queue& queue);
void wait_for_device(int32_t device);
void* create_stream(int32_t device);
void destroy_stream(const Queue& queue);

}  // namespace kernels::gpu
