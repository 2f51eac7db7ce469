// The backend "opencl": the passes from which the runtime makes the ops of whole networks, in float32.
#include "describe.hpp"
#include "launch.hpp"

namespace opencl {
namespace {

using namespace kernels;

constexpr DTypeSet kFloat{DType::float32};

template <Name kPass, auto describe>
constexpr KernelsKernel pass(const char* name, DTypeSet dtypes = kFloat, uint32_t flags = 0) {
  return plugin::kernel<Launch<kPass, describe>>(name, kPass.text, "opencl", Layout::ALL_LAYOUT, dtypes, -10,
                                                 flags);
}

constexpr DTypeSet kShortFloats{DType::float16, DType::bfloat16};

constexpr std::array kKernels{
    pass<"conv_forward", convolution>("opencl.convolution"),
    pass<"conv_input_grad", convolution>("opencl.convolution"),
    pass<"conv_filter_grad", convolution>("opencl.convolution"),
    pass<"pool_avg", average>("opencl.average"),
    pass<"pool_avg_grad", average>("opencl.average"),
    pass<"pool_max", pooling>("opencl.maximum"),
    pass<"pool_mask_grad", pooling>("opencl.maximum"),
    pass<"elementwise", program>("opencl.program", kFloat, KERNELS_ANY_STRIDES),
    pass<"reduce", reduction>("opencl.program", kFloat, KERNELS_ANY_STRIDES),
    pass<"softmax_forward", lines>("opencl.softmax"),
    pass<"softmax_backward", lines>("opencl.softmax"),
    pass<"normalize", sets>("opencl.norm"),
    pass<"normalize_grad", sets>("opencl.norm"),
    pass<"matrix_product", product>("opencl.product"),
    pass<"resample", resampling>("opencl.resample"),
    pass<"resample_grad", resampling>("opencl.resample"),
    pass<"convert", conversion>("opencl.convert", kFloat | kShortFloats | kIntegers),
    pass<"strided_copy", views>("opencl.copy",
                                kFloat | kShortFloats | DTypeSet{DType::int16, DType::int32, DType::int64}),
};

}  // namespace
}  // namespace opencl

const KernelsPlugin* kernels_plugin() {
  static const std::array backends{opencl::backend()};
  static const KernelsPlugin table = kernels::plugin::table("opencl", "0.1.0", opencl::kKernels, backends);
  return &table;
}
