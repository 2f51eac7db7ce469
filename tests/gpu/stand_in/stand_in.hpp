// A stand-in for the CUDA runtime, and for the calls of cuDNN and cuBLASLt that need a card. The GPU plugin's
// own host code is linked against it, with its functors compiled for the host. It holds our reading of CUDA's
// rules, not CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <vector>

namespace kernels::gpu::stand_in {

// What the stand-in claims to be, and the failures that it injects. Tests change this between calls.
struct Machine {
  int capability = 90;
  int driver_version = CUDART_VERSION;
  int toolkit_version = CUDART_VERSION;
  bool has_memory_pools = true;
  size_t cudnn_version = 0;  // 0 is the real one's
  int failing_launches = 0;  // this many of the next ones fail
  int failing_engines = 0;   // this many of the next ones that cuDNN executes break, and stay broken
  std::vector<int64_t> broken_engines;

  // What it has seen.
  int launches = 0;
  std::vector<int64_t> executed_engines;
};

Machine& machine();

// For the parts that stand in for the libraries. Work is deferred until something waits for its stream.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
bool is_on_current_device(const void* data, size_t bytes);
int current_device();

// What the plugin's dlsym gets for one of the driver's or a library's functions: ours, or `real`.
void* driver_function(const char* name);
void* cudnn_function(const char* name, void* real);
void* cublas_function(const char* name, void* real);

}  // namespace kernels::gpu::stand_in
