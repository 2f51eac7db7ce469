// The backend "opencl": nine passes, from which the runtime makes convolution, average pooling and slices.
#include <algorithm>
#include <kernels/passes.hpp>
#include <mutex>

#include "device.hpp"

namespace opencl {
namespace {

using namespace kernels;
using plugin::Axis;
using plugin::Problem;

using long3 = cl_long3;
#include "arguments.h"
static_assert(sizeof(long) == sizeof(cl_long) && sizeof(Views::extents) / sizeof(long) == KERNELS_MAX_RANK);

Window window_of(const plugin::Geometry& geometry, int64_t in_channels, int64_t out_channels,
                 int64_t groups) {
  const auto each = [&](int64_t Axis::* field) {
    return long3{{geometry.axes[0].*field, geometry.axes[1].*field, geometry.axes[2].*field}};
  };
  const bool channels_last = geometry.layout == Layout::NHWC;
  return {.in = {each(&Axis::in), geometry.batch, in_channels, channels_last},
          .out = {each(&Axis::out), geometry.batch, out_channels, channels_last},
          .filter = {each(&Axis::kernel), out_channels, in_channels / groups, false},
          .stride = each(&Axis::stride),
          .dilation = each(&Axis::dilation),
          .pad_before = each(&Axis::pad_before),
          .pad_after = each(&Axis::pad_after),
          .groups = groups,
          .adaptive = false,
          .counts_padding = false};
}

Window convolution(const Problem& problem) {
  const plugin::Convolution pass(problem);
  return window_of(pass, pass.in_channels, pass.out_channels, pass.groups);
}

Window average(const Problem& problem) {
  const plugin::Pooling pass(problem);
  Window window = window_of(pass, pass.channels, pass.channels, pass.channels);
  window.adaptive = pass.window == plugin::Window::adaptive;
  window.counts_padding = pass.window == plugin::Window::sliding && !problem.flag("exclusive");
  return window;
}

Channels channels(const Problem& problem) {
  const DLTensor& image = problem.input(0);
  const int64_t pixels = plugin::element_count(image) / image.shape[1];
  const int64_t inner = problem.layout() == Layout::NHWC ? 1 : pixels / image.shape[0];
  return {pixels / inner, image.shape[1], inner};
}

Views views(const Problem& problem) {
  Views both{};
  both.words_per_element = static_cast<long>(size_of(problem.dtype()) / sizeof(cl_ushort));
  both.rank = problem.input(0).ndim;
  std::copy_n(problem.input(0).shape, both.rank, both.extents);
  std::copy_n(problem.input(0).strides, both.rank, both.from_strides);
  std::copy_n(problem.output(0).strides, both.rank, both.to_strides);
  return both;
}

// A string literal as a template's argument.
template <size_t kSize>
struct Name {
  char text[kSize];
  constexpr Name(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }
};

// Queues a kernel of kernels.cl. `describe` gives its struct of arguments.
template <Name kFunction, auto describe>
class Launch {
 public:
  explicit Launch(const Problem& problem)
      : kernel_(make_kernel(problem.raw().device.device_id, kFunction.text)),
        count_(plugin::element_count(problem.output(0))) {
    const auto tensors = static_cast<cl_uint>(problem.raw().num_inputs + 1);
    set_argument(2 * tensors, describe(problem));
    set_argument(2 * tensors + 1, count_);
  }

  void run(const plugin::Run& run) const {
    const KernelsProblem& problem = run.problem().raw();
    cl_command_queue queue = queue_of(problem.device.device_id, run.stream());
    const size_t group = kernel_.group_size;
    const size_t items = (static_cast<size_t>(count_) + group - 1) / group * group;
    // A cl_kernel holds its arguments until it is queued, and a plan runs on several threads at once.
    const std::lock_guard lock(mutex_);
    for (cl_uint i = 0; i <= problem.num_inputs; ++i) {
      const KernelsBuffer buffer = i < problem.num_inputs ? run.raw().inputs[i] : run.raw().outputs[0];
      set_argument(2 * i, buffer.data);
      set_argument(2 * i + 1, static_cast<cl_long>(buffer.byte_offset / size_of(run.problem().dtype())));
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

  DeviceKernel kernel_;
  cl_long count_;
  mutable std::mutex mutex_;
};

// In kernels.cl, each pass has a kernel of its own name.
template <Name kPass, auto describe>
constexpr KernelsKernel pass(const char* name, DTypeSet dtypes = {DType::float32}) {
  return plugin::kernel<Launch<kPass, describe>>(name, kPass.text, "opencl", Layout::ALL_LAYOUT, dtypes, -10);
}

constexpr std::array kKernels{
    pass<"conv_forward", convolution>("opencl.convolution"),
    pass<"conv_input_grad", convolution>("opencl.convolution"),
    pass<"conv_filter_grad", convolution>("opencl.convolution"),
    pass<"bias_add", channels>("opencl.bias"),
    pass<"bias_grad", channels>("opencl.bias"),
    pass<"add", channels>("opencl.add"),
    pass<"pool_avg", average>("opencl.average"),
    pass<"pool_avg_grad", average>("opencl.average"),
    pass<"strided_copy", views>(
        "opencl.copy", {DType::int16, DType::int32, DType::float16, DType::bfloat16, DType::float32}),
};

}  // namespace
}  // namespace opencl

const KernelsPlugin* kernels_plugin() {
  static const std::array backends{opencl::backend()};
  static const KernelsPlugin table = kernels::plugin::table("opencl", "0.1.0", opencl::kKernels, backends);
  return &table;
}
