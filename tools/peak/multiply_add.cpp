#include "peak/multiply_add.hpp"

#include <cstddef>

namespace kernels::peak {
namespace {

constexpr int kChains = 12;  // enough independent sums to cover the latency of two FMA units
constexpr int kSteps = 2'000'000;

// Returns the FLOPs that it did.
template <class Vector>
[[gnu::always_inline]] inline double multiply_add() {
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll kChains
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (size_t lane = 0; lane < sizeof sum / sizeof(float); ++lane) opaque = sum[lane];
  }
  return 2.0 * kSteps * sizeof sums / sizeof(float);
}

using Vector128 [[gnu::vector_size(16)]] = float;
#ifdef __x86_64__
using Vector256 [[gnu::vector_size(32)]] = float;
using Vector512 [[gnu::vector_size(64)]] = float;
[[gnu::target("avx2,fma")]] double multiply_add_avx2() { return multiply_add<Vector256>(); }
[[gnu::target("avx512f")]] double multiply_add_avx512() { return multiply_add<Vector512>(); }
#endif

}  // namespace

double multiply_add_widest([[maybe_unused]] bool allow_avx512) {
#ifdef __x86_64__
  if (allow_avx512 && __builtin_cpu_supports("avx512f")) return multiply_add_avx512();
  if (__builtin_cpu_supports("avx2")) return multiply_add_avx2();
#endif
  return multiply_add<Vector128>();
}

}  // namespace kernels::peak
