// How tests steer host_plugin.cpp.
#pragma once

#include <cstdint>

namespace kernels::gpu {

inline constexpr const char* kHostBackend = "gpu_on_host";
// While this is in the environment, every problem takes the traits meant for the largest tensors.
inline constexpr const char* kAlwaysWideVariable = "KERNELS_TEST_ALWAYS_WIDE";
// On this device only the last blocks of a grid run, which makes tensors of billions of elements affordable.
inline constexpr int32_t kSampledDevice = 1;
inline constexpr uint32_t kSampledBlocks = 64;

}  // namespace kernels::gpu
