// The backend "mock", for the Python tests: host memory that poses as a device of the type DEVICE_TYPE.

#include "../../gpu/test_backend.hpp"

namespace {

using namespace kernels;
using namespace kernels::plugin;

// Writes the handle of the stream that it runs on.
struct WhichStream {
  explicit WhichStream(const Problem& /*problem*/) {}

  void run(const Run& run) const {
    *run.output<double>(0) = static_cast<double>(reinterpret_cast<uintptr_t>(run.stream()));
  }
};

void one_number(const Problem& /*problem*/, KernelsShape* outputs) { outputs[0].rank = 0; }

constexpr KernelsTensorSpec kInputs[] = {tensor_spec("x", "Any tensor.")};
constexpr KernelsTensorSpec kOutputs[] = {tensor_spec("out", "The stream's handle.")};
constexpr KernelsSchema kSchema = schema("which_stream", "Reports the call's stream.", kInputs, kOutputs);
constexpr KernelsOp kOps[] = {op<one_number>(kSchema)};
constexpr KernelsKernel kKernels[] = {
    kernel<WhichStream>("mock.which_stream", "which_stream", "mock", Layout::ALL_LAYOUT, {DType::float64})};
constexpr KernelsBackend kBackend = [] {
  KernelsBackend mock = gpu::test_backend("mock");
  mock.device_type = DEVICE_TYPE;
  return mock;
}();
constexpr KernelsPlugin kPlugin = table("mock", "1.0", kKernels, {&kBackend, 1}, kOps);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }
