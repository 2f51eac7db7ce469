// The kernels of the GPU backend. The tests also register our own under another backend's name.
#pragma once

#include "conv/conv.hpp"
#include "copy/copy.hpp"
#include "norm/norm.hpp"
#include "pool/pool.hpp"
#include "program/kernel.hpp"
#include "resample/resample.hpp"
#include "softmax/softmax.hpp"

namespace kernels::gpu {

inline constexpr int32_t kSpecialPriority = -5;
inline constexpr int32_t kOwnPriority = -10;
inline constexpr int32_t kCudnnPriority = -20;
inline constexpr int32_t kLastResortPriority = -30;

// A list of registrations, all for both layouts.
struct Registrations {
  const char* backend;
  std::vector<KernelsKernel> kernels;

  template <class Kernel>
  void add(const char* name, std::initializer_list<const char*> ops, DTypeSet dtypes = kFloats,
           uint32_t flags = 0, uint32_t revision = 0, int32_t priority = kOwnPriority) {
    for (const char* op : ops) {
      kernels.push_back(
          plugin::kernel<Kernel>(name, op, backend, Layout::ALL_LAYOUT, dtypes, priority, flags, revision));
    }
  }

  // The three passes of convolution and the fused ones.
  template <class Convolution, class FilterGrad>
  void add_convolution(const char* name, int32_t priority) {
    const auto take = [&]<class Kernel>(std::initializer_list<const char*> ops) {
      add<Kernel>(name, ops, kFloats, KERNELS_ANY_FILTER_ORDER, 0, priority);
    };
    take.template operator()<Plain<Convolution>>({"conv_forward", "conv_input_grad"});
    take.template operator()<Fused<Convolution>>(
        {"conv_forward_bias", "conv_input_grad_bias", "conv_forward_add_act", "conv_input_grad_add_act"});
    take.template operator()<Plain<FilterGrad>>({"conv_filter_grad"});
  }
};

// All that is written as functors of our own.
inline Registrations own_kernels(const char* backend) {
  constexpr DTypeSet kEveryDType = kFloats | kComplexes | kIntegers;
  constexpr DTypeSet kShortFloats{DType::float16, DType::bfloat16, DType::float32};
  constexpr uint32_t kWithLongMasks = 1;  // a revision
  Registrations all{backend, {}};
  all.add_convolution<Depthwise<DirectConvolution>, Depthwise<DirectFilterGrad>>("gpu.depthwise",
                                                                                 kOwnPriority);
  all.add_convolution<DirectConvolution, DirectFilterGrad>("gpu.direct", kLastResortPriority);
  all.add<Epilogue>("gpu.add", {"bias_add", "add"});
  all.add<Epilogue>("gpu.activation", {"activation"});
  all.add<BiasGrad>("gpu.bias_grad", {"bias_grad"});
  all.add<ProgramKernel>("gpu.elementwise", {"elementwise"}, kFloats, KERNELS_ANY_STRIDES);
  all.add<ProgramKernel>("gpu.reduce", {"reduce", "reduce_program"}, kFloats, KERNELS_ANY_STRIDES);
  all.add<Convert>("gpu.convert", {"convert"}, kFloats | kIntegers);
  all.add<Softmax>("gpu.softmax", {"softmax_forward", "softmax_backward"});
  all.add<Resample>("gpu.resample", {"resample"});
  all.add<ResampleGrad>("gpu.resample", {"resample_grad"});
  all.add<PadCopy>("gpu.pad", {"pad_copy"}, kEveryDType);
  all.add<PadFold>("gpu.pad", {"pad_fold"});
  all.add<NormalizeRows>("gpu.layer_norm", {"normalize"}, kShortFloats, 0, 0, kSpecialPriority);
  all.add<NormalizeRowsGrad>("gpu.layer_norm", {"normalize_grad"}, kShortFloats, 0, 0, kSpecialPriority);
  all.add<Normalize>("gpu.norm", {"normalize"});
  all.add<NormalizeGrad>("gpu.norm", {"normalize_grad"});
  all.add<Pool>("gpu.pool", {"pool_max"}, kFloats, 0, kWithLongMasks);
  all.add<Pool>("gpu.pool", {"pool_avg", "pool_lp"});
  all.add<PoolGrad>("gpu.pool_grad", {"pool_mask_grad"}, kFloats, 0, kWithLongMasks);
  all.add<PoolGrad>("gpu.pool_grad", {"pool_avg_grad", "pool_lp_grad"});
  all.add<IndexScatter>("gpu.index", {"index_scatter"});
  all.add<IndexGather>("gpu.index", {"index_gather"});
  all.add<ImageToColumns>("gpu.patches", {"image_to_columns"}, kFloats | kComplexes);
  all.add<ColumnsToImage>("gpu.patches", {"columns_to_image"}, kFloats | kComplexes);
  all.add<StridedCopy>("gpu.copy", {"strided_copy"}, kEveryDType, KERNELS_ANY_STRIDES);
  all.add<StridedScatter>("gpu.scatter", {"strided_scatter"}, kEveryDType);
  return all;
}

}  // namespace kernels::gpu
