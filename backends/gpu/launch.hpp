// How a kernel body is launched. A body is a plain struct that is called once for each item, by threads that
// never talk to one another. So the same source runs on a GPU under nvcc, and on the host under any other
// compiler, which is how it is tested without one.
#pragma once

#include <algorithm>
#include <kernels/plugin.hpp>
#include <limits>

#ifdef __CUDACC__
#define GPU_INLINE __host__ __device__ __forceinline__
#else
#define GPU_INLINE inline
#endif

#ifdef __CUDA_ARCH__
#define GPU_UNROLL _Pragma("unroll")
#define GPU_NO_UNROLL _Pragma("unroll 1")
#else
#define GPU_UNROLL
#define GPU_NO_UNROLL
#endif

namespace kernels::gpu {

using plugin::Problem;
using plugin::require;
using plugin::Run;

inline constexpr int kBlockThreads = 128;
// Enough threads to keep the largest card busy.
inline constexpr int64_t kFullDevice = int64_t{1} << 17;
// Half of what 32 bits hold, so that the sum of two sizes or positions fits as well.
inline constexpr int64_t kLargestNarrowSize = (int64_t{1} << 30) - 1;

// Where work goes.
struct Queue {
  int32_t device;
  void* stream;

  static Queue of(const Run& run) { return {run.raw().problem->device.device_id, run.stream()}; }
};

// The platform defines these three: device.cpp for CUDA, and the tests for the host.
void launch_blocks(const Queue& queue, const void* kernel, uint32_t blocks, void** arguments);
void fill_zero(const Queue& queue, void* data, size_t bytes);
int64_t largest_narrow_size();

// Whether 32-bit indices serve a problem with these sizes.
inline bool fits_narrow(std::initializer_list<int64_t> sizes) {
  return std::max(sizes) <= largest_narrow_size();
}

constexpr int64_t ceil_divide(int64_t dividend, int64_t divisor) {
  return dividend / divisor + (dividend % divisor > 0 ? 1 : 0);
}

template <class Body>
GPU_INLINE void run_thread(const Body& body, int64_t items, uint32_t block, uint32_t thread) {
  const int64_t item = int64_t{block} * kBlockThreads + thread;
  if (item < items) body(static_cast<typename Body::Index>(item));
}

#ifdef __CUDACC__
// Without the bound's second number, ptxas spills a few registers to fit one more block.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 1) entry(const __grid_constant__ Body body, int64_t items) {
  run_thread(body, items, blockIdx.x, threadIdx.x);
}
#else
template <class Body>
void entry(void** arguments, uint32_t block, uint32_t thread) {
  run_thread(*static_cast<const Body*>(arguments[0]), *static_cast<int64_t*>(arguments[1]), block, thread);
}
#endif

// Queues body(0) to body(items - 1), in any order.
template <class Body>
void launch(const Queue& queue, int64_t items, Body body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) + sizeof items <= 4096);
  const int64_t blocks = ceil_divide(items, kBlockThreads);
  if (blocks > INT32_MAX || items > std::numeric_limits<typename Body::Index>::max()) {
    throw Error(KERNELS_FAILED, "the tensors are too large for one launch");
  }
  void* arguments[] = {&body, &items};
  launch_blocks(queue, reinterpret_cast<const void*>(&entry<Body>), static_cast<uint32_t>(blocks), arguments);
}

}  // namespace kernels::gpu
