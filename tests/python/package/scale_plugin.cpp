// A stranger's plugin, for the Python tests: two new ops on the reference backend.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <kernels/plugin.hpp>

namespace {

using namespace kernels;
using namespace kernels::plugin;

// out = factor * the last input, which is both `scale` and its gradient.
struct Scale {
  explicit Scale(const Problem& /*problem*/) {}

  void run(const Run& run) const {
    const Problem problem = run.problem();
    const auto* x = run.input<double>(problem.has_input(1) ? 1 : 0);
    std::transform(x, x + element_count(problem.output(0)), run.output<double>(0),
                   [factor = problem.real("factor")](double value) { return factor * value; });
  }
};

// Waits for a second call to start, and writes 1 if one did: two Python threads meet only without the GIL.
struct Meet {
  explicit Meet(const Problem& /*problem*/) {}

  void run(const Run& run) const {
    static std::atomic<int> arrived;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (++arrived; arrived < 2 && std::chrono::steady_clock::now() < deadline;) {
    }
    *run.output<double>(0) = arrived >= 2 ? 1 : 0;
  }
};

void same_shape(const Problem& problem, KernelsShape* outputs) {
  outputs[0].rank = problem.input(0).ndim;
  std::ranges::copy(shape_of(problem.input(0)), outputs[0].extents);
}

constexpr KernelsTensorSpec kInputs[] = {tensor_spec("x", "Any tensor.")};
constexpr KernelsTensorSpec kOutputs[] = {tensor_spec("out", "Like x.")};
constexpr KernelsTensorSpec kGradInputs[] = {tensor_spec("x", "Any tensor.", KERNELS_TENSOR_SHAPE_ONLY),
                                             tensor_spec("out_grad", "Like x.")};
constexpr KernelsTensorSpec kGradOutputs[] = {tensor_spec("x_grad", "Like x.")};
constexpr KernelsAttrSpec kAttrs[] = {attr_spec("factor", KERNELS_ATTR_FLOAT, "2", "The multiplier.")};

constexpr KernelsSchema kScale =
    schema("scale", "Multiplies by a constant.", kInputs, kOutputs, kAttrs, "scale_grad");
constexpr KernelsSchema kScaleGrad =
    schema("scale_grad", "The gradient of scale.", kGradInputs, kGradOutputs, kAttrs);
constexpr KernelsSchema kMeet = schema("meet", "Waits for another call.", kInputs, kOutputs);
constexpr KernelsOp kOps[] = {op<same_shape>(kScale), op<same_shape>(kScaleGrad), op<same_shape>(kMeet)};

constexpr KernelsKernel kKernels[] = {
    kernel<Scale>("test.scale", "scale", "reference", Layout::ALL_LAYOUT, {DType::float64}),
    kernel<Scale>("test.scale_grad", "scale_grad", "reference", Layout::ALL_LAYOUT, {DType::float64}),
    kernel<Meet>("test.meet", "meet", "reference", Layout::ALL_LAYOUT, {DType::float64}),
};
constexpr KernelsPlugin kPlugin = table("python_test", "1.0", kKernels, {}, kOps);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }
