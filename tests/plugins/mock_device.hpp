// A strict device. Its handles are not addresses, every access is checked against its buffer, new memory
// holds NaNs, and work waits on its stream until something has to wait for that stream.
#pragma once

#include <map>

#include "support.hpp"

namespace kernels::test {

inline constexpr DLDevice kMock{kDLExtDev, 0};

// Calls `visit` with the offset of each element of a view, in row-major order.
void for_each_offset(const Tensor& view, const std::function<void(int64_t)>& visit);

struct MockDevice {
  std::map<void*, std::vector<float>> buffers;
  std::map<void*, std::vector<std::function<void()>>> streams{{nullptr, {}}};
  uintptr_t handles = 0;
  int allocations = 0;  // through the backend

  void* allocate(size_t bytes);
  void deallocate(void* handle, void* stream);
  float& at(KernelsBuffer buffer, int64_t offset);
  void finish(void* stream);
};

MockDevice& mock_device();

// The backend "mock" with float32 kernels for `add`, for dense NCHW tensors only, and perhaps `strided_copy`.
KernelsPlugin mock_plugin(bool strided_copy);

}  // namespace kernels::test
