// Sets and observes the calling thread's treatment of subnormal numbers, as a host would.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace kernels::testing {

// Flush-to-zero and denormals-are-zero together, which aarch64 has as one bit.
inline void set_flush_to_zero(bool on) {
#ifdef __x86_64__
  constexpr unsigned kBits = 0x8040;
  _mm_setcsr(on ? _mm_getcsr() | kBits : _mm_getcsr() & ~kBits);
#else
  constexpr uint64_t kBit = 1 << 24;
  uint64_t fpcr = 0;
  asm volatile("mrs %0, fpcr" : "=r"(fpcr));
  asm volatile("msr fpcr, %0" : : "r"(on ? fpcr | kBit : fpcr & ~kBit));
#endif
}

inline bool flushes_to_zero() {
  const volatile float tiny = 1e-40F;
  return tiny * 2 == 0;
}

}  // namespace kernels::testing
