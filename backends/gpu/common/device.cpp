#include "common/device.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <map>
#include <mutex>
#include <sstream>

namespace kernels::gpu {
namespace {

// Freed memory up to this much stays with the pool. The rest goes back to the device at a synchronisation.
constexpr uint64_t kKeptBytes = uint64_t{1} << 30;

std::atomic<bool> forked{false};

void check(cudaError_t status, const char* action, KernelsStatus otherwise = KERNELS_FAILED) {
  if (status == cudaSuccess) return;
  std::string message =
      std::string(action) + ": " + cudaGetErrorString(status) + " (" + cudaGetErrorName(status) + ")";
  if (status == cudaErrorInitializationError) message += ". Was this process forked after CUDA was used?";
  if (status == cudaErrorNoKernelImageForDevice) message += ". This plugin has code for " KERNELS_GPU_CODE;
  if (status == cudaErrorMemoryAllocation) throw Error(KERNELS_OUT_OF_MEMORY, message);
  throw Error(status == cudaErrorInvalidDevice ? KERNELS_INVALID_ARGUMENT : otherwise, message);
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The runtime API cannot tell a thread with no context from one on device 0, and selecting device 0 again
// would create a context there. So the driver's two calls save and restore the caller's.
struct Driver {
  decltype(&cuCtxGetCurrent) get_context;
  decltype(&cuCtxSetCurrent) set_context;
};

Driver start_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(KERNELS_UNAVAILABLE, std::string("no NVIDIA driver: ") + dlerror());
  int version = 0;
  check(cudaDriverGetVersion(&version), "asking for the driver's version", KERNELS_UNAVAILABLE);
  const Driver driver{reinterpret_cast<decltype(&cuCtxGetCurrent)>(dlsym(library, "cuCtxGetCurrent")),
                      reinterpret_cast<decltype(&cuCtxSetCurrent)>(dlsym(library, "cuCtxSetCurrent"))};
  if (version / 1000 < CUDART_VERSION / 1000 || !driver.get_context || !driver.set_context) {
    throw Error(KERNELS_UNAVAILABLE, "the NVIDIA driver serves CUDA " + version_text(version) +
                                         ", but this plugin needs CUDA " +
                                         std::to_string(CUDART_VERSION / 1000));
  }
  if (pthread_atfork(nullptr, nullptr, [] { forked = true; }) != 0) throw std::bad_alloc();
  return driver;
}

const Driver& driver() {
  if (forked) {
    throw Error(KERNELS_UNAVAILABLE,
                "CUDA cannot be used in a process that was forked after its parent had used it. Start the "
                "process afresh instead (in Python, with the \"spawn\" method)");
  }
  static const Driver started = start_driver();
  return started;
}

cudaStream_t stream_of(const Queue& queue) { return static_cast<cudaStream_t>(queue.stream); }

// Null on a device without stream-ordered allocation, such as some virtual ones.
cudaMemPool_t make_pool(int32_t device) {
  int supported = 0;
  check(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device), "querying the device");
  if (supported == 0) return nullptr;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  uint64_t kept = kKeptBytes;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "setting up a memory pool");
  return pool;
}

// A pool of our own leaves the settings of the device's default one to the application.
cudaMemPool_t pool_of(int32_t device) {
  static std::mutex mutex;
  static auto& pools = *new std::map<int32_t, cudaMemPool_t>;  // tensors may be freed during exit
  const std::scoped_lock lock(mutex);
  if (!pools.contains(device)) pools.emplace(device, make_pool(device));
  return pools.at(device);
}

// Why none of the plugin's code runs on a card of this compute capability, such as 90; empty if some does.
// Machine code serves later minor versions. PTX serves all later cards, but the driver must compile it, and
// knows no PTX newer than itself.
std::string code_obstacle(int capability) {
  bool has_ptx = false;
  std::istringstream codes(KERNELS_GPU_CODE);
  for (std::string code; std::getline(codes, code, ',');) {
    const int target = std::stoi(code.substr(code.find('_') + 1));
    if (target > capability) continue;
    if (code.starts_with("sm_") && target / 10 == capability / 10) return {};
    has_ptx = has_ptx || code.starts_with("compute_");
  }
  if (!has_ptx) return "this plugin has code for " KERNELS_GPU_CODE " only";
  int driver_version = 0;
  int toolkit_version = 0;
  check(cudaDriverGetVersion(&driver_version), "asking for the driver's version", KERNELS_UNAVAILABLE);
  check(cudaRuntimeGetVersion(&toolkit_version), "asking for the runtime's version", KERNELS_UNAVAILABLE);
  if (driver_version >= toolkit_version) return {};
  return "it needs this plugin's PTX of CUDA " + version_text(toolkit_version) +
         ", but the driver serves CUDA " + version_text(driver_version) + ". Update the driver, or add sm_" +
         std::to_string(capability) + " to KERNELS_GPU_CODE";
}

}  // namespace

bool is_forked_child() noexcept { return forked; }

std::string describe_devices() {
  driver();
  int count = 0;
  check(cudaGetDeviceCount(&count), "no usable CUDA device", KERNELS_UNAVAILABLE);
  std::string description;
  bool usable = false;
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "querying a device", KERNELS_UNAVAILABLE);
    const int capability = properties.major * 10 + properties.minor;
    const std::string obstacle = code_obstacle(capability);
    usable = usable || obstacle.empty();
    description += std::string(device > 0 ? ", " : "") + properties.name + " (sm_" +
                   std::to_string(capability) + (obstacle.empty() ? "" : ": " + obstacle) + ")";
  }
  if (usable) return description;
  throw Error(KERNELS_UNAVAILABLE, "no usable CUDA device; found: " + description);
}

DeviceScope::DeviceScope(int32_t device) {
  CUcontext context = nullptr;
  if (const CUresult status = driver().get_context(&context); status != CUDA_SUCCESS) {
    throw Error(KERNELS_FAILED,
                "asking for the current context: CUDA driver error " + std::to_string(status));
  }
  int current = -1;
  if (context != nullptr) check(cudaGetDevice(&current), "asking for the current device");
  if (current == device) return;
  check(cudaSetDevice(device), "selecting the device");
  previous_context_ = context;
  switched_ = true;
}

DeviceScope::~DeviceScope() {
  // This fails only if the caller has destroyed its context meanwhile.
  if (switched_) driver().set_context(static_cast<CUcontext>(previous_context_));
}

int64_t largest_narrow_size() { return kLargestNarrowSize; }

void launch_blocks(const Queue& queue, const void* kernel, uint32_t blocks, uint32_t threads,
                   void** arguments) {
  const DeviceScope scope(queue.device);
  check(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), arguments, 0, stream_of(queue)),
        "launching a kernel");
}

void fill_zero(const Queue& queue, void* data, size_t bytes) {
  const DeviceScope scope(queue.device);
  check(cudaMemsetAsync(data, 0, bytes, stream_of(queue)), "zeroing device memory");
}

bool is_capturing(const Queue& queue) {
  if (queue.stream == nullptr) return false;  // the legacy stream cannot be captured
  const DeviceScope scope(queue.device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(queue), &status), "asking whether the stream is captured");
  return status != cudaStreamCaptureStatusNone;
}

void wait_for_device(int32_t device) {
  const DeviceScope scope(device);
  check(cudaDeviceSynchronize(), "waiting for the device");
}

void* allocate(const Queue& queue, size_t bytes) {
  const DeviceScope scope(queue.device);
  bytes = std::max<size_t>(bytes, 1);
  void* data = nullptr;
  cudaMemPool_t pool = pool_of(queue.device);
  check(pool ? cudaMallocFromPoolAsync(&data, bytes, pool, stream_of(queue)) : cudaMalloc(&data, bytes),
        "allocating device memory");
  return data;
}

void deallocate(const Queue& queue, void* data) {
  const DeviceScope scope(queue.device);
  check(pool_of(queue.device) ? cudaFreeAsync(data, stream_of(queue)) : cudaFree(data),
        "freeing device memory");
}

void copy(const Queue& queue, KernelsCopyKind kind, void* to, const void* from, size_t bytes) {
  const DeviceScope scope(queue.device);
  const cudaMemcpyKind direction = kind == KERNELS_HOST_TO_DEVICE   ? cudaMemcpyHostToDevice
                                   : kind == KERNELS_DEVICE_TO_HOST ? cudaMemcpyDeviceToHost
                                                                    : cudaMemcpyDeviceToDevice;
  check(cudaMemcpyAsync(to, from, bytes, direction, stream_of(queue)), "copying memory");
  // The caller may use the host side at once, and a pinned one is still in flight.
  if (kind != KERNELS_DEVICE_TO_DEVICE) synchronize(queue);
}

void synchronize(const Queue& queue) {
  const DeviceScope scope(queue.device);
  check(cudaStreamSynchronize(stream_of(queue)), "waiting for the stream");
}

void* create_stream(int32_t device) {
  const DeviceScope scope(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream), "creating a stream");
  return stream;
}

void destroy_stream(const Queue& queue) {
  const DeviceScope scope(queue.device);
  check(cudaStreamDestroy(stream_of(queue)), "destroying a stream");
}

}  // namespace kernels::gpu
