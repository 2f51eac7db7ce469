// Device memory: heap blocks that start full of NaN, so AddressSanitizer sees stray and late accesses.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>

namespace kernels::gpu::stand_in {

class Memory {
 public:
  // Null if the device has no room.
  void* allocate(int device, size_t bytes) {
    if (bytes > kDeviceBytes) return nullptr;
    void* data = nullptr;
    if (bytes >= kSparseBytes) {
      data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (data == MAP_FAILED) return nullptr;
    } else {
      if (posix_memalign(&data, 256, bytes) != 0) return nullptr;
      std::memset(data, 0xFF, bytes);
    }
    blocks_[static_cast<const char*>(data)] = {device, bytes};
    return data;
  }

  void release(void* data) {
    const size_t bytes = blocks_.extract(static_cast<const char*>(data)).mapped().bytes;
    if (bytes >= kSparseBytes) {
      munmap(data, bytes);
    } else {
      std::free(data);
    }
  }

  // The device that has all of these bytes, or -1.
  int device_of(const void* data, size_t bytes) const {
    const auto* const first = static_cast<const char*>(data);
    const auto next = blocks_.upper_bound(first);
    if (next == blocks_.begin()) return -1;
    const auto& [start, block] = *std::prev(next);
    return first + bytes <= start + block.bytes ? block.device : -1;
  }

 private:
  static constexpr size_t kDeviceBytes = size_t{80} << 30;
  static constexpr size_t kSparseBytes = size_t{256}
                                         << 20;  // such a block takes memory only where it is written

  struct Block {
    int device;
    size_t bytes;
  };
  std::map<const char*, Block> blocks_;
};

}  // namespace kernels::gpu::stand_in
