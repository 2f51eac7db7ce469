// Puts the adapter in the place of PHI's CPU kernels. Paddle has no stable ABI, so this file is compiled for
// each release of it, against its headers. Each replacement takes its C++ type from Paddle's own
// declaration, and only boxes the arguments: all decisions are made on the other side of boundary.hpp.
#include "glue_hooks.hpp"
#include "glue_pass.hpp"
#include "paddle/phi/kernels/abs_grad_kernel.h"
#include "paddle/phi/kernels/abs_kernel.h"
#include "paddle/phi/kernels/activation_grad_kernel.h"
#include "paddle/phi/kernels/activation_kernel.h"
#include "paddle/phi/kernels/batch_norm_grad_kernel.h"
#include "paddle/phi/kernels/batch_norm_kernel.h"
#include "paddle/phi/kernels/cast_kernel.h"
#include "paddle/phi/kernels/clip_grad_kernel.h"
#include "paddle/phi/kernels/clip_kernel.h"
#include "paddle/phi/kernels/concat_grad_kernel.h"
#include "paddle/phi/kernels/concat_kernel.h"
#include "paddle/phi/kernels/conv_grad_kernel.h"
#include "paddle/phi/kernels/conv_kernel.h"
#include "paddle/phi/kernels/conv_transpose_grad_kernel.h"
#include "paddle/phi/kernels/conv_transpose_kernel.h"
#include "paddle/phi/kernels/elementwise_add_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_add_kernel.h"
#include "paddle/phi/kernels/elementwise_divide_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_divide_kernel.h"
#include "paddle/phi/kernels/elementwise_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_kernel.h"
#include "paddle/phi/kernels/elementwise_multiply_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_multiply_kernel.h"
#include "paddle/phi/kernels/elementwise_subtract_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_subtract_kernel.h"
#include "paddle/phi/kernels/erf_grad_kernel.h"
#include "paddle/phi/kernels/erf_kernel.h"
#include "paddle/phi/kernels/fold_grad_kernel.h"
#include "paddle/phi/kernels/fold_kernel.h"
#include "paddle/phi/kernels/gelu_grad_kernel.h"
#include "paddle/phi/kernels/gelu_kernel.h"
#include "paddle/phi/kernels/group_norm_grad_kernel.h"
#include "paddle/phi/kernels/group_norm_kernel.h"
#include "paddle/phi/kernels/instance_norm_grad_kernel.h"
#include "paddle/phi/kernels/instance_norm_kernel.h"
#include "paddle/phi/kernels/interpolate_grad_kernel.h"
#include "paddle/phi/kernels/interpolate_kernel.h"
#include "paddle/phi/kernels/layer_norm_grad_kernel.h"
#include "paddle/phi/kernels/layer_norm_kernel.h"
#include "paddle/phi/kernels/matmul_grad_kernel.h"
#include "paddle/phi/kernels/matmul_kernel.h"
#include "paddle/phi/kernels/pad3d_grad_kernel.h"
#include "paddle/phi/kernels/pad3d_kernel.h"
#include "paddle/phi/kernels/pad_grad_kernel.h"
#include "paddle/phi/kernels/pad_kernel.h"
#include "paddle/phi/kernels/pixel_shuffle_grad_kernel.h"
#include "paddle/phi/kernels/pixel_shuffle_kernel.h"
#include "paddle/phi/kernels/pool_grad_kernel.h"
#include "paddle/phi/kernels/pool_kernel.h"
#include "paddle/phi/kernels/prelu_grad_kernel.h"
#include "paddle/phi/kernels/prelu_kernel.h"
#include "paddle/phi/kernels/reduce_max_kernel.h"
#include "paddle/phi/kernels/reduce_mean_grad_kernel.h"
#include "paddle/phi/kernels/reduce_mean_kernel.h"
#include "paddle/phi/kernels/reduce_sum_grad_kernel.h"
#include "paddle/phi/kernels/reduce_sum_kernel.h"
#include "paddle/phi/kernels/scale_kernel.h"
#include "paddle/phi/kernels/slice_grad_kernel.h"
#include "paddle/phi/kernels/softmax_grad_kernel.h"
#include "paddle/phi/kernels/softmax_kernel.h"
#include "paddle/phi/kernels/split_kernel.h"
#include "paddle/phi/kernels/strided_slice_grad_kernel.h"
#include "paddle/phi/kernels/unfold_grad_kernel.h"
#include "paddle/phi/kernels/unfold_kernel.h"
#include "paddle/phi/kernels/unpool_grad_kernel.h"
#include "paddle/phi/kernels/unpool_kernel.h"

namespace kernels::paddle {
namespace {

#define REPLACE(name, function) \
  replacement<Hook<__COUNTER__, decltype(&phi::function<float, phi::CPUContext>)>>(#name)
#define REPLACE_BOTH(name, Name) REPLACE(name, Name##Kernel), REPLACE(name##_grad, Name##GradKernel)

constexpr Replacement kReplacements[] = {
    REPLACE_BOTH(conv2d, Conv),
    REPLACE(conv2d_double_grad, ConvGradGradKernel),
    REPLACE_BOTH(conv3d, Conv3D),
    REPLACE(conv3d_double_grad, Conv3DDoubleGradKernel),
    REPLACE_BOTH(depthwise_conv2d, DepthwiseConv),
    REPLACE_BOTH(conv2d_transpose, Conv2dTranspose),
    REPLACE_BOTH(conv3d_transpose, Conv3dTranspose),
    REPLACE_BOTH(depthwise_conv2d_transpose, DepthwiseConv2dTranspose),
    REPLACE_BOTH(add, Add),
    REPLACE_BOTH(pool2d, Pool2d),
    REPLACE(pool2d_double_grad, Pool2dDoubleGradKernel),
    REPLACE_BOTH(pool3d, Pool3d),
    REPLACE_BOTH(lp_pool2d, LPPool2d),
    REPLACE_BOTH(max_pool2d_with_index, MaxPool2dWithIndex),
    REPLACE_BOTH(max_pool3d_with_index, MaxPool3dWithIndex),
    REPLACE_BOTH(fractional_max_pool2d, FractionalMaxPool2d),
    REPLACE_BOTH(fractional_max_pool3d, FractionalMaxPool3d),
    REPLACE_BOTH(unpool, Unpool),
    REPLACE_BOTH(unpool3d, Unpool3d),
    REPLACE_BOTH(unfold, Unfold),
    REPLACE_BOTH(fold, Fold),
    REPLACE(slice_grad, SliceGradKernel),
    REPLACE(strided_slice_grad, StridedSliceGradKernel),
    REPLACE(batch_norm, BatchNormKernel),
    REPLACE(batch_norm_infer, BatchNormInferKernel),
    REPLACE(batch_norm_grad, BatchNormGradKernel),
    REPLACE_BOTH(group_norm, GroupNorm),
    REPLACE_BOTH(instance_norm, InstanceNorm),
    REPLACE_BOTH(layer_norm, LayerNorm),
    REPLACE_BOTH(abs, Abs),
    REPLACE_BOTH(clip, Clip),
    REPLACE_BOTH(cos, Cos),
    REPLACE_BOTH(elu, Elu),
    REPLACE_BOTH(erf, Erf),
    REPLACE_BOTH(exp, Exp),
    REPLACE_BOTH(gelu, Gelu),
    REPLACE_BOTH(hardsigmoid, HardSigmoid),
    REPLACE_BOTH(hardswish, HardSwish),
    REPLACE_BOTH(leaky_relu, LeakyRelu),
    REPLACE_BOTH(log, Log),
    REPLACE_BOTH(mish, Mish),
    REPLACE_BOTH(pow, Pow),
    REPLACE_BOTH(prelu, PRelu),
    REPLACE_BOTH(relu, Relu),
    REPLACE_BOTH(relu6, Relu6),
    REPLACE_BOTH(rsqrt, Rsqrt),
    REPLACE_BOTH(sigmoid, Sigmoid),
    REPLACE_BOTH(silu, Silu),
    REPLACE_BOTH(sin, Sin),
    REPLACE_BOTH(softplus, Softplus),
    REPLACE_BOTH(sqrt, Sqrt),
    REPLACE_BOTH(swish, Swish),
    REPLACE_BOTH(tanh, Tanh),
    REPLACE_BOTH(subtract, Subtract),
    REPLACE_BOTH(multiply, Multiply),
    REPLACE_BOTH(divide, Divide),
    REPLACE_BOTH(maximum, Maximum),
    REPLACE_BOTH(minimum, Minimum),
    REPLACE_BOTH(softmax, Softmax),
    REPLACE_BOTH(matmul, Matmul),
    REPLACE_BOTH(nearest_interp, NearestInterp),
    REPLACE_BOTH(linear_interp, LinearInterp),
    REPLACE_BOTH(bilinear_interp, BilinearInterp),
    REPLACE_BOTH(trilinear_interp, TrilinearInterp),
    REPLACE_BOTH(pixel_shuffle, PixelShuffle),
    REPLACE_BOTH(pad, Pad),
    REPLACE_BOTH(pad3d, Pad3d),
    REPLACE_BOTH(concat, Concat),
    REPLACE(split, SplitKernel),
    REPLACE(split_with_num, SplitWithNumKernel),
    REPLACE(scale, ScaleKernel),
    REPLACE(cast, CastKernel),
    REPLACE(sum, SumKernel),
    REPLACE(sum_grad, ReduceSumGradKernel),
    REPLACE(mean, MeanKernel),
    REPLACE(mean_grad, ReduceMeanGradKernel),
    REPLACE(max, MaxKernel),
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* libkernels_paddle_install(
    const Adapter& given) {
  adapter = given;
  auto& all = phi::KernelFactory::Instance().kernels();
  for (const Replacement& one : kReplacements) {
    const auto found = all.find(one.name);
    if (found == all.end() || !one.matches(one.name, found->second)) return one.name;
  }
  for (const Replacement& one : kReplacements) one.install(all.at(one.name));
  pir::PassRegistry::Instance().Insert("libkernels_pass", [] { return std::make_unique<TakePartitions>(); });
  return nullptr;
}

}  // namespace kernels::paddle
