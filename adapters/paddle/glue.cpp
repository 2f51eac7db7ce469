// Puts the adapter in the place of PHI's CPU kernels. Paddle has no stable ABI, so this file is compiled at
// first use, against the installed headers. Each replacement takes its C++ type from Paddle's own
// declaration, and only boxes the arguments: all decisions are made on the other side of boundary.hpp.
#include "glue_boxing.hpp"
#include "glue_onednn.hpp"
#include "paddle/phi/kernels/batch_norm_grad_kernel.h"
#include "paddle/phi/kernels/batch_norm_kernel.h"
#include "paddle/phi/kernels/conv_grad_kernel.h"
#include "paddle/phi/kernels/conv_kernel.h"
#include "paddle/phi/kernels/conv_transpose_grad_kernel.h"
#include "paddle/phi/kernels/conv_transpose_kernel.h"
#include "paddle/phi/kernels/elementwise_add_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_add_kernel.h"
#include "paddle/phi/kernels/fold_grad_kernel.h"
#include "paddle/phi/kernels/fold_kernel.h"
#include "paddle/phi/kernels/group_norm_grad_kernel.h"
#include "paddle/phi/kernels/group_norm_kernel.h"
#include "paddle/phi/kernels/instance_norm_grad_kernel.h"
#include "paddle/phi/kernels/instance_norm_kernel.h"
#include "paddle/phi/kernels/pool_grad_kernel.h"
#include "paddle/phi/kernels/pool_kernel.h"
#include "paddle/phi/kernels/slice_grad_kernel.h"
#include "paddle/phi/kernels/strided_slice_grad_kernel.h"
#include "paddle/phi/kernels/unfold_grad_kernel.h"
#include "paddle/phi/kernels/unfold_kernel.h"
#include "paddle/phi/kernels/unpool_grad_kernel.h"
#include "paddle/phi/kernels/unpool_kernel.h"

namespace kernels::paddle {
namespace {

// Eager mode has keys of the second layout for the gradients of views.
constexpr std::array kLayouts{DataLayout::ALL_LAYOUT, DataLayout::STRIDED};
constexpr size_t kKeys = kFloatElements * kLayouts.size();

phi::KernelKey key_of(size_t index) {
  return {phi::Backend::CPU, kLayouts[index / kFloatElements], kDataTypes[index % kFloatElements]};
}

// Turns the float32 kernel's definition into one for a dtype that Paddle lacks. Beyond the first, tensors
// keep whatever dtype they have, since a norm's statistics stay float32.
void retype(phi::KernelArgsDef& definition, DataType dtype) {
  const auto change = [&](auto& tensors) {
    for (auto& tensor : tensors) {
      if (tensor.dtype == DataType::FLOAT32)
        tensor.dtype = &tensor == &tensors[0] ? dtype : DataType::UNDEFINED;
    }
  };
  change(definition.input_defs());
  change(definition.output_defs());
}

// Paddle calls a kernel through a typed pointer in eager mode, and through a KernelContext in a graph.
struct Entries {
  std::array<void*, kKeys> typed;
  void (*from_context)(phi::KernelContext*);
};

// The key of the kernel that this thread is entering through a KernelContext.
thread_local size_t entered_key;

void replace(KeyMap& kernels, const Entries& entries, std::array<void*, kKeys>& originals) {
  const phi::Kernel single = kernels.at(key_of(0));
  for (size_t key = 0; key < kKeys; ++key) {
    const auto found = kernels.find(key_of(key));
    if (found == kernels.end() && key >= kFloatElements) continue;
    const auto from_context = [key, enter = entries.from_context](phi::KernelContext* context) {
      entered_key = key;
      enter(context);
    };
    phi::Kernel ours =
        in_place_of(found == kernels.end() ? single : found->second, from_context, entries.typed[key]);
    if (found == kernels.end()) {
      retype(*ours.mutable_args_def(), key_of(key).dtype());
    } else {
      originals[key] = found->second.GetVariadicKernelFn<void*>();
    }
    kernels[key_of(key)] = ours;
  }
}

// `Id` tells apart the kernels that have one type.
template <int Id, class Function>
struct Hook;

template <int Id, class... Parameter>
struct Hook<Id, void (*)(const phi::CPUContext&, Parameter...)> {
  using Typed = void (*)(const phi::DeviceContext&, Parameter...);
  static inline const char* name;
  static inline int kernel;
  static inline std::array<void*, kKeys> originals;

  [[gnu::noinline]] static void call(size_t key, const phi::CPUContext& context, Parameter... values) {
    const Boxed boxed[] = {Boxed(values)...};
    Argument arguments[sizeof...(values)];
    std::copy(std::begin(boxed), std::end(boxed), arguments);
    if (!serve(kernel, name, key_of(key).dtype(),
               {arguments, originals[key] != nullptr, &context, allocate})) {
      reinterpret_cast<Typed>(originals[key])(context, values...);
    }
  }

  template <size_t Key>
  static void typed(const phi::DeviceContext& context, Parameter... values) {
    call(Key, static_cast<const phi::CPUContext&>(context), values...);
  }

  static void entered(const phi::CPUContext& context, Parameter... values) {
    call(entered_key, context, values...);
  }

  static bool matches(const char* kernel_name, const KeyMap& kernels) {
    name = kernel_name;
    kernel = adapter.find(name, signature_of<Parameter...>().c_str(), false);
    const phi::KernelArgsDef declared = definition_of<Parameter...>();
    for (size_t key = 0; key < kKeys; ++key) {
      const auto found = kernels.find(key_of(key));
      if (found == kernels.end() ? key == 0 : !same_parameters(found->second.args_def(), declared))
        return false;
    }
    return kernel >= 0;
  }

  template <size_t... Key>
  static Entries entries(std::index_sequence<Key...> /*keys*/) {
    return {{reinterpret_cast<void*>(typed<Key>)...}, phi::KernelImpl<decltype(&entered), &entered>::Compute};
  }

  static void install(KeyMap& kernels) {
    replace(kernels, entries(std::make_index_sequence<kKeys>()), originals);
  }
};

#define REPLACE(name, function) \
  replacement<Hook<__COUNTER__, decltype(&phi::function<float, phi::CPUContext>)>>(#name)

constexpr Replacement kReplacements[] = {
    REPLACE(conv2d, ConvKernel),
    REPLACE(conv2d_grad, ConvGradKernel),
    REPLACE(conv2d_double_grad, ConvGradGradKernel),
    REPLACE(conv3d, Conv3DKernel),
    REPLACE(conv3d_grad, Conv3DGradKernel),
    REPLACE(conv3d_double_grad, Conv3DDoubleGradKernel),
    REPLACE(depthwise_conv2d, DepthwiseConvKernel),
    REPLACE(depthwise_conv2d_grad, DepthwiseConvGradKernel),
    REPLACE(conv2d_transpose, Conv2dTransposeKernel),
    REPLACE(conv2d_transpose_grad, Conv2dTransposeGradKernel),
    REPLACE(conv3d_transpose, Conv3dTransposeKernel),
    REPLACE(conv3d_transpose_grad, Conv3dTransposeGradKernel),
    REPLACE(depthwise_conv2d_transpose, DepthwiseConv2dTransposeKernel),
    REPLACE(depthwise_conv2d_transpose_grad, DepthwiseConv2dTransposeGradKernel),
    REPLACE(add, AddKernel),
    REPLACE(add_grad, AddGradKernel),
    REPLACE(pool2d, Pool2dKernel),
    REPLACE(pool2d_grad, Pool2dGradKernel),
    REPLACE(pool2d_double_grad, Pool2dDoubleGradKernel),
    REPLACE(pool3d, Pool3dKernel),
    REPLACE(pool3d_grad, Pool3dGradKernel),
    REPLACE(lp_pool2d, LPPool2dKernel),
    REPLACE(lp_pool2d_grad, LPPool2dGradKernel),
    REPLACE(max_pool2d_with_index, MaxPool2dWithIndexKernel),
    REPLACE(max_pool2d_with_index_grad, MaxPool2dWithIndexGradKernel),
    REPLACE(max_pool3d_with_index, MaxPool3dWithIndexKernel),
    REPLACE(max_pool3d_with_index_grad, MaxPool3dWithIndexGradKernel),
    REPLACE(fractional_max_pool2d, FractionalMaxPool2dKernel),
    REPLACE(fractional_max_pool2d_grad, FractionalMaxPool2dGradKernel),
    REPLACE(fractional_max_pool3d, FractionalMaxPool3dKernel),
    REPLACE(fractional_max_pool3d_grad, FractionalMaxPool3dGradKernel),
    REPLACE(unpool, UnpoolKernel),
    REPLACE(unpool_grad, UnpoolGradKernel),
    REPLACE(unpool3d, Unpool3dKernel),
    REPLACE(unpool3d_grad, Unpool3dGradKernel),
    REPLACE(unfold, UnfoldKernel),
    REPLACE(unfold_grad, UnfoldGradKernel),
    REPLACE(fold, FoldKernel),
    REPLACE(fold_grad, FoldGradKernel),
    REPLACE(slice_grad, SliceGradKernel),
    REPLACE(strided_slice_grad, StridedSliceGradKernel),
    REPLACE(batch_norm, BatchNormKernel),
    REPLACE(batch_norm_infer, BatchNormInferKernel),
    REPLACE(batch_norm_grad, BatchNormGradKernel),
    REPLACE(group_norm, GroupNormKernel),
    REPLACE(group_norm_grad, GroupNormGradKernel),
    REPLACE(instance_norm, InstanceNormKernel),
    REPLACE(instance_norm_grad, InstanceNormGradKernel),
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* libkernels_paddle_install(
    const Adapter& given) {
  adapter = given;
  auto& all = phi::KernelFactory::Instance().kernels();
  std::vector<Replacement> replacements(std::begin(kReplacements), std::end(kReplacements));
#ifdef PADDLE_WITH_DNNL
  replacements.insert(replacements.end(), std::begin(onednn::kReplacements), std::end(onednn::kReplacements));
#endif
  for (const Replacement& one : replacements) {
    const auto found = all.find(one.name);
    if (found == all.end() || !one.matches(one.name, found->second)) return one.name;
  }
  for (const Replacement& one : replacements) one.install(all.at(one.name));
  return nullptr;
}

}  // namespace kernels::paddle
