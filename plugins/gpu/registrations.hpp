// The kernels of the GPU backend. The tests register the same lists under other names.
#pragma once

#include "passes.hpp"

namespace kernels::gpu {

inline constexpr int32_t kOwnPriority = -10;
inline constexpr int32_t kCudnnPriority = -20;
inline constexpr int32_t kLastResortPriority = -30;

inline constexpr DTypeSet kEveryDType = kFloats | kComplexes | kIntegers;

// All that is written as bodies of our own.
inline std::vector<KernelsKernel> own_kernels(const char* backend) {
  using plugin::kernel;
  constexpr Layout kBoth = Layout::ALL_LAYOUT;
  constexpr uint32_t kFilters = KERNELS_ANY_FILTER_ORDER;
  std::vector<KernelsKernel> all{
      kernel<Depthwise<DirectFilterGrad>>("gpu.depthwise", "conv_filter_grad", backend, kBoth, kFloats,
                                          kOwnPriority, kFilters),
      kernel<DirectFilterGrad>("gpu.direct", "conv_filter_grad", backend, kBoth, kFloats, kLastResortPriority,
                               kFilters),
      kernel<Add>("gpu.add", "bias_add", backend, kBoth, kFloats, kOwnPriority),
      kernel<Add>("gpu.add", "add", backend, kBoth, kFloats, kOwnPriority),
      kernel<BiasGrad>("gpu.bias_grad", "bias_grad", backend, kBoth, kFloats, kOwnPriority),
      kernel<IndexScatter>("gpu.index", "index_scatter", backend, kBoth, kFloats, kOwnPriority),
      kernel<IndexGather>("gpu.index", "index_gather", backend, kBoth, kFloats, kOwnPriority),
      kernel<ImageToColumns>("gpu.patches", "image_to_columns", backend, kBoth, kFloats | kComplexes,
                             kOwnPriority),
      kernel<ColumnsToImage>("gpu.patches", "columns_to_image", backend, kBoth, kFloats | kComplexes,
                             kOwnPriority),
      kernel<StridedCopy>("gpu.copy", "strided_copy", backend, kBoth, kEveryDType, kOwnPriority,
                          KERNELS_ANY_STRIDES),
      kernel<StridedScatter>("gpu.scatter", "strided_scatter", backend, kBoth, kEveryDType, kOwnPriority),
  };
  for (const char* op : {"conv_forward", "conv_forward_bias", "conv_input_grad", "conv_input_grad_bias"}) {
    all.push_back(kernel<Depthwise<DirectConvolution>>("gpu.depthwise", op, backend, kBoth, kFloats,
                                                       kOwnPriority, kFilters));
    all.push_back(
        kernel<DirectConvolution>("gpu.direct", op, backend, kBoth, kFloats, kLastResortPriority, kFilters));
  }
  // Revision 1 of these two has int64 masks.
  all.push_back(kernel<Pool>("gpu.pool", "pool_max", backend, kBoth, kFloats, kOwnPriority, 0, 1));
  all.push_back(
      kernel<PoolGrad>("gpu.pool_grad", "pool_mask_grad", backend, kBoth, kFloats, kOwnPriority, 0, 1));
  for (const char* op : {"pool_avg", "pool_lp"}) {
    all.push_back(kernel<Pool>("gpu.pool", op, backend, kBoth, kFloats, kOwnPriority));
  }
  for (const char* op : {"pool_avg_grad", "pool_lp_grad"}) {
    all.push_back(kernel<PoolGrad>("gpu.pool_grad", op, backend, kBoth, kFloats, kOwnPriority));
  }
  return all;
}

// Those, and dense convolution by `OnCudnn`.
template <class OnCudnn>
std::vector<KernelsKernel> all_kernels(const char* backend) {
  std::vector<KernelsKernel> all = own_kernels(backend);
  for (const char* op : {"conv_forward", "conv_input_grad", "conv_filter_grad"}) {
    all.push_back(plugin::kernel<OnCudnn>("gpu.cudnn", op, backend, Layout::ALL_LAYOUT, kFloats,
                                          kCudnnPriority, KERNELS_ANY_FILTER_ORDER));
  }
  return all;
}

}  // namespace kernels::gpu
