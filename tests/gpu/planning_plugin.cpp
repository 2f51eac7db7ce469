// The backend "gpu_planning": the GPU plugin's kernels, with the real cuDNN planning for the description of
// an H100. Its plans cannot run.
#include "cudnn/convolution.hpp"
#include "registrations.hpp"
#include "test_backend.hpp"

namespace kernels::gpu {
namespace {

// Written from the card's data sheet, not read from a card.
constexpr std::string_view kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "multiProcessorCount": 132,
  "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxGridSize": [2147483647, 65535, 65535],
  "maxBlockSize": [1024, 1024, 64], "totalGlobalMem": 85000000000, "l2CacheSize": 52428800,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "supportCoopLaunch": 1, "isTccDriver": 0,
  "pciDeviceId": 0, "cudaDeviceId": 0})";

cudnn::Session& described_session() {
  static cudnn::Session session(kH100);
  return session;
}

struct DescribedConvolution : cudnn::Convolution {
  explicit DescribedConvolution(const Problem& problem) : Convolution(problem, described_session()) {
    // The last step of a run that needs no device.
    alignas(16) std::array<char, 48> tensors{};
    cudnn::bind(&tensors[0], &tensors[16], &tensors[32], nullptr);
  }
};

constexpr KernelsBackend planning_backend() {
  KernelsBackend backend = test_backend("gpu_planning");
  backend.probe = [](KernelsMessage* message) {
    return plugin::guarded(message,
                           [&] { kernels_fail(message, KERNELS_OK, cudnn::library().description.c_str()); });
  };
  return backend;
}

}  // namespace
}  // namespace kernels::gpu

const KernelsPlugin* kernels_plugin() {
  using namespace kernels::gpu;
  static constexpr KernelsBackend backend = planning_backend();
  static const auto kernels = all_kernels<DescribedConvolution>(backend.name);
  static const KernelsPlugin table = kernels::plugin::table(backend.name, "0", kernels, {&backend, 1});
  return &table;
}
