// Garbage in all fresh memory, so that a kernel which reads what it never wrote gives a wrong result.
#pragma once

#include <kernels/kernels.hpp>
#include <map>
#include <mutex>

namespace kernels::conformance {

// While it lives, glibc's malloc fills what it hands out with bytes that are a NaN in every floating-point
// type. So does a runtime that is given allocator(), on the host and on devices. It must outlive that
// runtime.
class DirtyMemory {
 public:
  // The memory comes from `source`, which needs the backends of all devices that will be used.
  explicit DirtyMemory(Runtime source);
  DirtyMemory(const DirtyMemory&) = delete;
  DirtyMemory& operator=(const DirtyMemory&) = delete;
  ~DirtyMemory();

  const KernelsAllocator* allocator() const { return &allocator_; }

 private:
  void* allocate(DLDevice device, size_t bytes, void* stream);
  void deallocate(void* data);

  Runtime source_;
  KernelsAllocator allocator_;
  std::mutex mutex_;
  std::map<void*, Tensor> blocks_;
};

}  // namespace kernels::conformance
