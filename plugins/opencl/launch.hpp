// A prepared pass, which queues the kernel of its own name.
#pragma once

#include <algorithm>
#include <kernels/passes.hpp>
#include <mutex>

#include "device.hpp"

namespace opencl {

// A string literal as a template's argument.
template <size_t kSize>
struct Name {
  char text[kSize];
  constexpr Name(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }
};

// `describe` gives the kernel's struct of arguments, and its number of work items.
template <Name kPass, auto describe>
class Launch {
 public:
  explicit Launch(const kernels::plugin::Problem& problem)
      : described_(describe(problem)),
        kernel_(make_kernel(problem.raw().device.device_id, (std::string("run_") + kPass.text).c_str())),
        tensors_(static_cast<cl_uint>(problem.raw().num_inputs + problem.raw().num_outputs)) {
    // All arguments together may have no more than 1,024 bytes, so a large struct goes in a buffer.
    if constexpr (sizeof described_.arguments > 512) {
      buffer_ =
          make_buffer(problem.raw().device.device_id, &described_.arguments, sizeof described_.arguments);
      set_argument(2 * tensors_, buffer_.get());
    } else {
      set_argument(2 * tensors_, described_.arguments);
    }
    set_argument(2 * tensors_ + 1, described_.items);
  }

  void run(const kernels::plugin::Run& run) const {
    const KernelsProblem& problem = run.problem().raw();
    cl_command_queue queue = queue_of(problem.device.device_id, run.stream());
    const size_t group = kernel_.group_size;
    const size_t items = (static_cast<size_t>(described_.items) + group - 1) / group * group;
    // A cl_kernel holds its arguments until it is queued, and a plan runs on several threads at once.
    const std::lock_guard lock(mutex_);
    for (cl_uint i = 0; i < problem.num_inputs; ++i) set_tensor(i, problem.inputs[i], run.raw().inputs[i]);
    for (cl_uint i = 0; i < problem.num_outputs; ++i)
      set_tensor(static_cast<cl_uint>(problem.num_inputs) + i, problem.outputs[i], run.raw().outputs[i]);
    if constexpr (std::string_view(kPass.text) == "normalize") {
      auto arguments = described_.arguments;
      arguments.momentum = static_cast<float>(run.real("momentum"));
      set_argument(2 * tensors_, arguments);
    }
    check(
        clEnqueueNDRangeKernel(queue, kernel_.handle.get(), 1, nullptr, &items, &group, 0, nullptr, nullptr),
        "clEnqueueNDRangeKernel");
    check(clFlush(queue), "clFlush");
  }

 private:
  template <class T>
  void set_argument(cl_uint index, const T& value) const {
    check(clSetKernelArg(kernel_.handle.get(), index, sizeof(T), &value), "clSetKernelArg");
  }

  void set_tensor(cl_uint index, const DLTensor* tensor, KernelsBuffer buffer) const {
    set_argument(2 * index, tensor == nullptr ? nullptr : buffer.data);
    set_argument(2 * index + 1,
                 static_cast<cl_long>(tensor == nullptr ? 0 : buffer.byte_offset / (tensor->dtype.bits / 8)));
  }

  std::invoke_result_t<decltype(describe), const kernels::plugin::Problem&> described_;
  DeviceKernel kernel_;
  cl_uint tensors_;
  Owned<cl_mem> buffer_{nullptr, clReleaseMemObject};
  mutable std::mutex mutex_;
};

}  // namespace opencl
