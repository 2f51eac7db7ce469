// OpenCL devices, with their memory and queues. A tensor's `data` is a cl_mem, and a stream is a
// cl_command_queue.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <kernels/plugin.hpp>

namespace opencl {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

// Throws unless `status`, which `function` gave, is CL_SUCCESS.
void check(cl_int status, const char* function);

// Calls one of OpenCL's constructors, which all report through their last argument.
template <class Create, class... Arguments>
auto create(const char* function, Create constructor, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto handle = constructor(arguments..., &status);
  check(status, function);
  return handle;
}

// The default queue of `device`, unless `stream` is another.
cl_command_queue queue_of(int32_t device, void* stream);

struct DeviceKernel {
  Owned<cl_kernel> handle;
  size_t group_size;
};

// A kernel of the folder kernels/. The first one on a device compiles the program.
DeviceKernel make_kernel(int32_t device, const char* name);

// A copy of some bytes, which kernels may read.
Owned<cl_mem> make_buffer(int32_t device, const void* data, size_t bytes);

KernelsBackend backend();

// The files of kernels/, embedded by the build.
const char* program_source();

}  // namespace opencl
