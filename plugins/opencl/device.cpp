#include "device.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

namespace opencl {
namespace {

using kernels::Error;
using kernels::plugin::guarded;

// One size for all launches: some drivers compile a kernel again for each.
constexpr size_t kGroupSize = 64;

// Nothing of it is ever released: plans may still run while the process exits.
class Device {
 public:
  explicit Device(cl_device_id id) : id_(id) {}

  cl_device_id id() const { return id_; }

  std::string name() const {
    std::array<char, 1024> text{};
    check(clGetDeviceInfo(id_, CL_DEVICE_NAME, text.size() - 1, text.data(), nullptr), "clGetDeviceInfo");
    return text.data();
  }

  cl_context context() {
    const std::lock_guard lock(mutex_);
    if (context_ == nullptr)
      context_ = create("clCreateContext", clCreateContext, nullptr, 1U, &id_, nullptr, nullptr);
    return context_;
  }

  cl_command_queue new_queue() {
    return create("clCreateCommandQueue", clCreateCommandQueue, context(), id_, 0U);
  }

  cl_command_queue default_queue() {
    const std::lock_guard lock(mutex_);
    if (queue_ == nullptr) queue_ = new_queue();
    return queue_;
  }

  cl_program program() {
    const std::lock_guard lock(mutex_);
    if (program_ == nullptr) program_ = compile().release();
    return program_;
  }

 private:
  Owned<cl_program> compile() {
    const char* source = program_source();
    Owned<cl_program> program(
        create("clCreateProgramWithSource", clCreateProgramWithSource, context(), 1U, &source, nullptr),
        clReleaseProgram);
    cl_device_fp_config floats = 0;
    check(clGetDeviceInfo(id_, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, nullptr),
          "clGetDeviceInfo");
    // Otherwise division may be off by 2.5 ulp, and an average of ones is not 1.
    const bool exact_division = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    const char* options = exact_division ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    if (clBuildProgram(program.get(), 1, &id_, options, nullptr, nullptr) == CL_SUCCESS) return program;
    size_t length = 0;
    clGetProgramBuildInfo(program.get(), id_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &length);
    std::string log(length, '\0');
    clGetProgramBuildInfo(program.get(), id_, CL_PROGRAM_BUILD_LOG, length, log.data(), nullptr);
    throw Error(KERNELS_FAILED, name() + " cannot compile the kernels: " + log);
  }

  cl_device_id id_;
  std::recursive_mutex mutex_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  cl_program program_ = nullptr;
};

// What clGetPlatformIDs or clGetDeviceIDs lists. Both report an empty list as an error.
template <class Id, class List, class... Arguments>
std::vector<Id> list_ids(List list, Arguments... arguments) {
  cl_uint count = 0;
  if (list(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Id> ids(count);
  check(list(arguments..., count, ids.data(), nullptr), "listing devices");
  return ids;
}

// Those of all platforms, in the driver's order: a DLDevice's device_id counts them.
std::deque<Device>& devices() {
  static auto* const all = [] {
    auto found = std::make_unique<std::deque<Device>>();
    for (cl_platform_id platform : list_ids<cl_platform_id>(clGetPlatformIDs)) {
      for (cl_device_id id : list_ids<cl_device_id>(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
        found->emplace_back(id);
      }
    }
    return found.release();
  }();
  return *all;
}

Device& device_at(int32_t index) {
  if (static_cast<size_t>(index) < devices().size()) return devices()[static_cast<size_t>(index)];
  throw Error(KERNELS_INVALID_ARGUMENT, "there is no OpenCL device " + std::to_string(index) +
                                            "; this machine has " + std::to_string(devices().size()));
}

cl_mem memory_of(KernelsBuffer buffer) { return static_cast<cl_mem>(buffer.data); }

KernelsStatus probe(KernelsMessage* message) {
  return guarded(message, [&] {
    if (devices().empty()) {
      throw Error(KERNELS_UNAVAILABLE,
                  "no OpenCL device was found; install a driver, such as pocl-opencl-icd");
    }
    static const auto* const name = new std::string(devices().front().name());
    kernels_fail(message, KERNELS_OK, name->c_str());
  });
}

KernelsStatus allocate(int32_t device, size_t bytes, void* /*stream*/, void** data, KernelsMessage* why) {
  return guarded(why, [&] {
    *data = create("clCreateBuffer", clCreateBuffer, device_at(device).context(),
                   cl_mem_flags{CL_MEM_READ_WRITE}, bytes, nullptr);
  });
}

// OpenCL keeps a buffer until the work that uses it is done.
void deallocate(int32_t /*device*/, void* data, void* /*stream*/) {
  clReleaseMemObject(static_cast<cl_mem>(data));
}

KernelsStatus copy(int32_t device, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from, size_t bytes,
                   void* stream, KernelsMessage* why) {
  return guarded(why, [&] {
    cl_command_queue queue = queue_of(device, stream);
    if (kind == KERNELS_HOST_TO_DEVICE) {
      check(clEnqueueWriteBuffer(queue, memory_of(to), CL_TRUE, to.byte_offset, bytes, kernels_address(from),
                                 0, nullptr, nullptr),
            "clEnqueueWriteBuffer");
    } else if (kind == KERNELS_DEVICE_TO_HOST) {
      check(clEnqueueReadBuffer(queue, memory_of(from), CL_TRUE, from.byte_offset, bytes, kernels_address(to),
                                0, nullptr, nullptr),
            "clEnqueueReadBuffer");
    } else {
      check(clEnqueueCopyBuffer(queue, memory_of(from), memory_of(to), from.byte_offset, to.byte_offset,
                                bytes, 0, nullptr, nullptr),
            "clEnqueueCopyBuffer");
    }
  });
}

KernelsStatus fill_zero(int32_t device, KernelsBuffer to, size_t bytes, void* stream, KernelsMessage* why) {
  return guarded(why, [&] {
    const cl_uchar zero = 0;
    check(clEnqueueFillBuffer(queue_of(device, stream), memory_of(to), &zero, sizeof zero, to.byte_offset,
                              bytes, 0, nullptr, nullptr),
          "clEnqueueFillBuffer");
  });
}

KernelsStatus synchronize(int32_t device, void* stream, KernelsMessage* why) {
  return guarded(why, [&] { check(clFinish(queue_of(device, stream)), "clFinish"); });
}

KernelsStatus create_stream(int32_t device, void** stream, KernelsMessage* why) {
  return guarded(why, [&] { *stream = device_at(device).new_queue(); });
}

// Afterwards nobody could wait for its work.
void destroy_stream(int32_t /*device*/, void* stream) {
  clFinish(static_cast<cl_command_queue>(stream));
  clReleaseCommandQueue(static_cast<cl_command_queue>(stream));
}

}  // namespace

void check(cl_int status, const char* function) {
  if (status == CL_SUCCESS) return;
  const bool memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
                      status == CL_INVALID_BUFFER_SIZE;
  throw Error(memory ? KERNELS_OUT_OF_MEMORY : KERNELS_FAILED, std::string(memory ? "out of memory: " : "") +
                                                                   function + " gave OpenCL error " +
                                                                   std::to_string(status));
}

cl_command_queue queue_of(int32_t device, void* stream) {
  return stream != nullptr ? static_cast<cl_command_queue>(stream) : device_at(device).default_queue();
}

DeviceKernel make_kernel(int32_t device, const char* name) {
  Device& owner = device_at(device);
  Owned<cl_kernel> kernel(create("clCreateKernel", clCreateKernel, owner.program(), name), clReleaseKernel);
  size_t most = 0;
  check(clGetKernelWorkGroupInfo(kernel.get(), owner.id(), CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most,
                                 nullptr),
        "clGetKernelWorkGroupInfo");
  return {std::move(kernel), std::min(most, kGroupSize)};
}

Owned<cl_mem> make_buffer(int32_t device, const void* data, size_t bytes) {
  return {create("clCreateBuffer", clCreateBuffer, device_at(device).context(),
                 cl_mem_flags{CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR}, bytes, const_cast<void*>(data)),
          clReleaseMemObject};
}

KernelsBackend backend() {
  KernelsBackend made = kernels::plugin::backend("opencl", KERNELS_CLAIMS_DEVICE);
  made.device_type = kDLOpenCL;
  made.probe = probe;
  made.allocate = allocate;
  made.deallocate = deallocate;
  made.copy = copy;
  made.fill_zero = fill_zero;
  made.synchronize = synchronize;
  made.create_stream = create_stream;
  made.destroy_stream = destroy_stream;
  return made;
}

}  // namespace opencl
