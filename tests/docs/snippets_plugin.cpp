// The manual's snippets for plugins, which CMake has copied to the .inc files.
#include <algorithm>
#include <cstring>
#include <kernels/plugin.hpp>

namespace {

using namespace kernels::plugin;
using kernels::DType;

// A convolution of single values.
class Conv {
 public:
#include "plugins_0.inc"
  void run(const Run& run) const {
    *run.output<float>(0) =
        *run.input<float>(0) * *static_cast<const float*>(packed_ ? packed_ : run.input(1));
  }

 protected:
  static size_t packed_bytes(const Problem& /*problem*/) { return sizeof(float); }
  static void pack(const Problem& problem, void* to) {
    std::memcpy(to, problem.input(1).data, sizeof(float));
  }

  const void* packed_ = nullptr;
};

struct CarelessConv : Conv {
  explicit CarelessConv(const Problem& problem) : Conv(problem) {
    packed_ =
        share_filter(problem, "panels of 16", packed_bytes(problem), [&](void* to) { pack(problem, to); });
  }
};

void infer(const Problem& problem, KernelsShape* outputs) {
  outputs[0].rank = problem.input(0).ndim;
  std::ranges::copy(shape_of(problem.input(0)), outputs[0].extents);
}
constexpr std::array kInputs{tensor_spec("x", "", KERNELS_TENSOR_IMAGE),
                             tensor_spec("filter", "", KERNELS_TENSOR_FILTER)};
constexpr std::array kOutputs{tensor_spec("out", "", KERNELS_TENSOR_IMAGE)};
constexpr KernelsSchema kSchema = schema("residual", "", kInputs, kOutputs);
#include "plugins_1.inc"

constexpr std::array kKernels{
    kernel<CarelessConv>("careless", "conv_forward", "cpu", kernels::Layout::ALL_LAYOUT, {DType::float32}, 1),
    kernel<Conv>("manual", "conv_forward", "cpu", kernels::Layout::ALL_LAYOUT, {DType::float32})};
constexpr std::array kOps{kOp};
constexpr KernelsPlugin kPlugin = table("manual", "1", kKernels, {}, kOps);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }
