#pragma once

#include <cstdint>

namespace kernels::cpu {

inline constexpr int64_t kCacheLine = 64;

// Asks for the cache line `bytes` from an address. It is only a hint, so the line may lie outside any tensor.
[[gnu::always_inline]] inline void prefetch(const void* address, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes));
}

}  // namespace kernels::cpu
