// The calls of the CUDA runtime and driver that the plugin and its tests make.
#include <cuda.h>

#include <mutex>
#include <string_view>
#include <utility>

#include "gpu/host_grid.hpp"
#include "gpu/stand_in/memory.hpp"
#include "gpu/stand_in/stand_in.hpp"
#include "gpu/stand_in/streams.hpp"

struct CUctx_st {
  int device;
};

namespace kernels::gpu::stand_in {
namespace {

// Never destroyed, since tensors may be freed during exit.
std::recursive_mutex& mutex = *new std::recursive_mutex;
Streams& streams = *new Streams;
Memory& memory = *new Memory;
std::array<CUctx_st, kDevices> contexts{{{0}, {1}}};
thread_local CUctx_st* context = nullptr;

bool is_device(int device) { return device >= 0 && device < kDevices; }

template <class Action>
cudaError_t on_stream(cudaStream_t handle, const Action& action) {
  const std::scoped_lock lock(mutex);
  cudaStream_t stream = streams.find(handle, current_device());
  return stream == nullptr ? cudaErrorInvalidResourceHandle : action(*stream);
}

cudaError_t allocate(void** data, int device, size_t bytes) {
  const std::scoped_lock lock(mutex);
  if (streams.interrupt_captures()) return cudaErrorStreamCaptureUnsupported;
  *data = memory.allocate(device, bytes);
  return *data == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

}  // namespace

Machine& machine() {
  static Machine& described = *new Machine;
  return described;
}

// As in CUDA, a thread without a context gets that of device 0.
int current_device() {
  if (context == nullptr) context = contexts.data();
  return context->device;
}

bool is_on_current_device(const void* data, size_t bytes) {
  const std::scoped_lock lock(mutex);
  return memory.device_of(data, bytes) == current_device();
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return on_stream(stream, [&](CUstream_st& found) {
    if (found.device != current_device()) return cudaErrorInvalidResourceHandle;
    streams.enqueue(found, std::move(work));
    return cudaSuccess;
  });
}

void* driver_function(const char* name) {
  const decltype(&cuCtxGetCurrent) get = [](CUcontext* current) { return *current = context, CUDA_SUCCESS; };
  const decltype(&cuCtxSetCurrent) set = [](CUcontext chosen) { return context = chosen, CUDA_SUCCESS; };
  if (name == std::string_view("cuCtxGetCurrent")) return reinterpret_cast<void*>(get);
  return name == std::string_view("cuCtxSetCurrent") ? reinterpret_cast<void*>(set) : nullptr;
}

extern "C" {

const char* cudaGetErrorName(cudaError_t) { return "stand-in"; }
const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorStreamCaptureUnsupported:
      return "not permitted during a capture";
    case cudaErrorLaunchOutOfResources:
      return "too many resources requested";
    default:
      return "invalid argument";
  }
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = machine().driver_version, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = machine().toolkit_version, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kDevices, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device(), cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  if (!is_device(device)) return cudaErrorInvalidDevice;
  context = &contexts.at(device);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!is_device(device)) return cudaErrorInvalidDevice;
  *properties = {.name = "Stand-in"};
  properties->major = machine().capability / 10;
  properties->minor = machine().capability % 10;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (attribute != cudaDevAttrMemoryPoolsSupported || !is_device(device)) return cudaErrorInvalidValue;
  *value = machine().has_memory_pools ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const std::scoped_lock lock(mutex);
  if (streams.interrupt_captures()) return cudaErrorStreamCaptureUnsupported;
  streams.finish_device(current_device());
  return cudaSuccess;
}

// ---- Memory. A pool is known by its device's context. ----

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (!is_device(properties->location.id)) return cudaErrorInvalidValue;
  *pool = reinterpret_cast<cudaMemPool_t>(&contexts.at(properties->location.id));
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaMalloc(void** data, size_t bytes) { return allocate(data, current_device(), bytes); }

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return on_stream(
      stream, [&](CUstream_st&) { return allocate(data, reinterpret_cast<CUctx_st*>(pool)->device, bytes); });
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  if (!is_on_current_device(data, 1)) return cudaErrorInvalidValue;
  return enqueue(stream, [data] { memory.release(data); });
}

cudaError_t cudaFree(void* data) {
  const cudaError_t status = cudaDeviceSynchronize();
  const std::scoped_lock lock(mutex);
  if (status == cudaSuccess) memory.release(data);
  return status;
}

// The host's side counts as pinned memory, whose copies are deferred too.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  if ((memory.device_of(to, bytes) < 0) != (kind == cudaMemcpyDeviceToHost) ||
      (memory.device_of(from, bytes) < 0) != (kind == cudaMemcpyHostToDevice)) {
    return cudaErrorInvalidValue;
  }
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (!is_on_current_device(to, bytes)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

// ---- Streams and launches ----

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const std::scoped_lock lock(mutex);
  *stream = streams.create(current_device(), flags != cudaStreamNonBlocking);
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return on_stream(stream, [](CUstream_st& found) {
    if (found.is_legacy) return cudaErrorInvalidResourceHandle;
    streams.destroy(&found);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return on_stream(stream, [](CUstream_st& found) {
    if (found.capture != nullptr && streams.interrupt_captures()) return cudaErrorStreamCaptureUnsupported;
    streams.finish(found);
    return cudaSuccess;
  });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t,
                             cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > 1024)
    return cudaErrorInvalidConfiguration;
  if (machine().failing_launches > 0) return --machine().failing_launches, cudaErrorLaunchOutOfResources;
  ++machine().launches;
  // A launch copies its arguments.
  const auto* kernel = static_cast<const HostKernel*>(function);
  const auto* bytes = static_cast<const std::byte*>(arguments[0]);
  return enqueue(stream, [kernel, grid, functor = std::vector(bytes, bytes + kernel->functor_bytes),
                          items = *static_cast<int64_t*>(arguments[1])] {
    run_grid(*kernel, functor.data(), items, grid.x, grid.x);
  });
}

// ---- Graphs. Every capture is global. ----

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return on_stream(stream, [](CUstream_st& found) {
    if (found.is_legacy || found.capture != nullptr) return cudaErrorStreamCaptureUnsupported;
    found.capture = new CUgraph_st;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return on_stream(stream, [&](CUstream_st& found) {
    *status = found.capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return on_stream(stream, [&](CUstream_st& found) {
    *graph = std::exchange(found.capture, nullptr);
    return *graph == nullptr || (*graph)->invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* replay, cudaGraph_t graph, unsigned long long) {
  *replay = reinterpret_cast<cudaGraphExec_t>(new CUgraph_st(*graph));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
  return enqueue(stream, [all = reinterpret_cast<cudaGraph_t>(replay)->work] {
    for (const auto& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t replay) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(replay));
}
}

}  // namespace kernels::gpu::stand_in
