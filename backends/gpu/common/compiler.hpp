// What nvcc is told about a function or a loop. Other compilers see plain C++.
#pragma once

#ifdef __CUDACC__
#define GPU_INLINE __host__ __device__ __forceinline__
// For a rare path, whose code and registers must stay out of the usual one's.
#define GPU_COLD __host__ __device__ __noinline__
#else
#define GPU_INLINE inline
#define GPU_COLD
#endif

#ifdef __CUDA_ARCH__
#define GPU_UNROLL _Pragma("unroll")
#define GPU_NO_UNROLL _Pragma("unroll 1")
#else
#define GPU_UNROLL
#define GPU_NO_UNROLL
#endif
