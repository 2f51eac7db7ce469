// Lays out scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"

namespace kernels::cpu {

// Hands out parts of a workspace, each on cache lines of its own. Without a base it only measures, so the
// code that lays out a worker's scratch in a run also gives its size when planning.
class Arena {
 public:
  explicit Arena(void* base = nullptr) : base_(static_cast<std::byte*>(base)) {}

  // The offset of a new part.
  int64_t reserve(int64_t bytes) {
    return std::exchange(bytes_, bytes_ + (bytes + kCacheLine - 1) / kCacheLine * kCacheLine);
  }

  template <class T>
  T* take(int64_t count) {
    const int64_t offset = reserve(count * static_cast<int64_t>(sizeof(T)));
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + offset);
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::byte* base_;
  int64_t bytes_ = 0;
};

// Lengthens a stride by a cache line if it would put its rows into a few sets of the cache.
constexpr int64_t skewed(int64_t elements, int64_t element_bytes) {
  const bool conflicts = elements * element_bytes % tuning::kConflictingStrideBytes == 0;
  return conflicts ? elements + kCacheLine / element_bytes : elements;
}

}  // namespace kernels::cpu
