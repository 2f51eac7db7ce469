// Puts the adapter in the place of PHI's CPU kernels. Paddle has no stable ABI, so this file is compiled at first
// use, against the installed headers. Each replacement takes its C++ type from Paddle's own declaration, and
// only boxes the arguments: all decisions are made on the other side of boundary.hpp.
#include <array>
#include <string>
#include <vector>

#include "boundary.hpp"
#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/core/kernel_registry.h"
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

using phi::DataLayout;
using phi::DataType;
using phi::DenseTensor;

// In the order of Element.
constexpr std::array kDataTypes{DataType::FLOAT32,  DataType::FLOAT64, DataType::FLOAT16,
                                DataType::BFLOAT16, DataType::INT32,   DataType::INT64};
// Eager mode has keys of the second layout for the gradients of views.
constexpr std::array kLayouts{DataLayout::ALL_LAYOUT, DataLayout::STRIDED};
constexpr size_t kKeys = kFloatElements * kLayouts.size();

phi::KernelKey key_of(size_t index) {
  return {phi::Backend::CPU, kLayouts[index / kFloatElements], kDataTypes[index % kFloatElements]};
}

Adapter adapter;

// ---- Boxing ----

// Holds what an Argument points to, where Paddle's own value has another type.
class Boxed : public Argument {
 public:
  explicit Boxed(const DenseTensor& input) : Boxed(Kind::tensor, &input) {}
  explicit Boxed(const ::paddle::optional<DenseTensor>& input) : Boxed(Kind::optional_tensor, input.get_ptr()) {}
  explicit Boxed(DenseTensor* output) : Boxed(Kind::output, output) {}
  explicit Boxed(const phi::IntArray& list) : Boxed(list.GetData()) {}
  explicit Boxed(const std::vector<int64_t>& list) : Argument{Kind::ints} { point_to(list); }
  explicit Boxed(const std::vector<int>& list) : Argument{Kind::ints}, widened_(list.begin(), list.end()) {
    point_to(widened_);
  }
  explicit Boxed(const std::string& value) : Argument{Kind::text} { text = value.c_str(); }
  explicit Boxed(bool value) : Argument{Kind::flag} { integer = value; }
  explicit Boxed(int value) : Boxed(int64_t{value}) {}
  explicit Boxed(int64_t value) : Argument{Kind::integer} { integer = value; }
  explicit Boxed(double value) : Argument{Kind::real} { real = value; }
  Boxed(const Boxed&) = delete;

 private:
  Boxed(Kind of, const DenseTensor* given) : Argument{of, given} {
    if (given == nullptr) return;
    element = Element(std::find(kDataTypes.begin(), kDataTypes.end(), given->dtype()) - kDataTypes.begin());
    ints = given->dims().Get();
    count = std::max(given->dims().size(), 0);
    strides = given->strides().Get();
    is_dense = given->strides().size() != given->dims().size() || given->meta().is_contiguous();
    if (of != Kind::output && given->initialized() && given->capacity() > 0) {
      data = const_cast<void*>(given->data());
    }
  }

  void point_to(const std::vector<int64_t>& list) {
    ints = list.data();
    count = list.size();
  }

  std::vector<int64_t> widened_;
};

void* allocate(const void* context, const void* tensor, Element element, const int64_t* shape, size_t rank) {
  auto* output = static_cast<DenseTensor*>(const_cast<void*>(tensor));
  const phi::DDim dims(shape, static_cast<int>(rank));
  if (output->dims() != dims) output->Resize(dims);
  output->set_strides(phi::DenseTensorMeta::calc_strides(dims));  // under a strided key they are not yet set
  return static_cast<const phi::CPUContext*>(context)->Alloc(output, kDataTypes[static_cast<size_t>(element)]);
}

// Returns false if the original is to compute the call. Paddle aborts at any exception but its own.
bool serve(int kernel, const char* name, size_t key, const Invocation& invocation) try {
  const char* reason = adapter.serve(kernel, invocation);
  if (reason == nullptr || invocation.has_original) return reason == nullptr;
  PADDLE_THROW(common::errors::NotFound("Paddle has no CPU kernel %s for %s, and libkernels declined: %s", name,
                                        phi::DataTypeToString(key_of(key).dtype()), reason));
} catch (const std::runtime_error& error) {
  PADDLE_THROW(common::errors::External("%s", error.what()));
} catch (const std::bad_alloc&) {
  PADDLE_THROW(common::errors::ResourceExhausted("libkernels: out of memory"));
}

// ---- Replacing ----

using KeyMap = phi::KernelKeyMap;

bool same_parameters(const phi::KernelArgsDef& one, const phi::KernelArgsDef& other) {
  const auto same = [](const auto& these, const auto& those) {
    return std::equal(these.begin(), these.end(), those.begin(), those.end(),
                      [](const auto& a, const auto& b) { return a.type_index == b.type_index; });
  };
  return same(one.input_defs(), other.input_defs()) && same(one.attribute_defs(), other.attribute_defs()) &&
         same(one.output_defs(), other.output_defs());
}

// The float32 kernel's definition, for a dtype that Paddle lacks. Beyond the first, tensors keep whatever dtype
// they have, since a norm's statistics stay float32.
phi::KernelArgsDef definition_for(DataType dtype, phi::KernelArgsDef definition) {
  const auto retype = [&](auto& tensors) {
    for (auto& tensor : tensors) {
      if (tensor.dtype == DataType::FLOAT32) tensor.dtype = &tensor == &tensors[0] ? dtype : DataType::UNDEFINED;
    }
  };
  retype(definition.input_defs());
  retype(definition.output_defs());
  return definition;
}

// Paddle calls a kernel through a typed pointer in eager mode, and through a KernelContext in a graph.
struct Entries {
  std::array<void*, kKeys> typed;
  void (*from_context)(phi::KernelContext*);
};

// The key of the kernel that this thread is entering through a KernelContext.
thread_local size_t entered_key;

void replace(KeyMap& kernels, const Entries& entries, std::array<void*, kKeys>& originals) {
  const phi::KernelArgsDef single = kernels.at(key_of(0)).args_def();
  for (size_t key = 0; key < kKeys; ++key) {
    const auto found = kernels.find(key_of(key));
    if (found == kernels.end() && key >= kFloatElements) continue;
    const auto from_context = [key, enter = entries.from_context](phi::KernelContext* context) {
      entered_key = key;
      enter(context);
    };
    phi::Kernel ours(from_context, entries.typed[key]);
    if (found == kernels.end()) {
      *ours.mutable_args_def() = definition_for(key_of(key).dtype(), single);
    } else {
      *ours.mutable_args_def() = found->second.args_def();
      ours.get_kerneltype_forvar_fn_ = found->second.get_kerneltype_forvar_fn_;
      originals[key] = found->second.GetVariadicKernelFn<void*>();
    }
    kernels[key_of(key)] = ours;
  }
}

struct Replacement {
  const char* name;
  bool (*matches)(const char* name, const KeyMap& kernels);
  void (*install)(KeyMap& kernels);
};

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
    if (!serve(kernel, name, key, {arguments, originals[key] != nullptr, &context, allocate})) {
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

  template <class T>
  static char letter() {
    const std::decay_t<T> blank{};
    return static_cast<char>(Boxed(blank).kind);
  }

  static bool matches(const char* kernel_name, const KeyMap& kernels) {
    name = kernel_name;
    kernel = adapter.find(name, std::string{letter<Parameter>()...}.c_str());
    phi::KernelArgsDef declared;
    phi::KernelArgsParseFunctor<decltype(&entered)>::Parse(key_of(0), &declared);
    for (size_t key = 0; key < kKeys; ++key) {
      const auto found = kernels.find(key_of(key));
      if (found == kernels.end() ? key == 0 : !same_parameters(found->second.args_def(), declared)) return false;
    }
    return kernel >= 0;
  }

  template <size_t... Key>
  static Entries entries(std::index_sequence<Key...> /*keys*/) {
    return {{reinterpret_cast<void*>(typed<Key>)...}, phi::KernelImpl<decltype(&entered), &entered>::Compute};
  }

  static void install(KeyMap& kernels) { replace(kernels, entries(std::make_index_sequence<kKeys>()), originals); }
};

template <class Hook>
constexpr Replacement replacement(const char* name) {
  return {name, Hook::matches, Hook::install};
}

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

// A graph that runs on oneDNN has layouts of its own, so its convolutions are only counted.
void watch_onednn(const char* name, KeyMap& kernels) {
  for (auto& [key, kernel] : kernels) {
    if (key.backend() != phi::Backend::ONEDNN) continue;
    const auto counted = [name, original = kernel](phi::KernelContext* context) {
      adapter.count_onednn(name);
      original(context);
    };
    phi::Kernel watched(counted, kernel.GetVariadicKernelFn<void*>());
    *watched.mutable_args_def() = kernel.args_def();
    watched.get_kerneltype_forvar_fn_ = kernel.get_kerneltype_forvar_fn_;
    watched.check_if_onednn_kernel_support_ = kernel.check_if_onednn_kernel_support_;
    kernel = watched;
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* libkernels_paddle_install(const Adapter& given) {
  adapter = given;
  auto& all = phi::KernelFactory::Instance().kernels();
  for (const Replacement& one : kReplacements) {
    const auto found = all.find(one.name);
    if (found == all.end() || !one.matches(one.name, found->second)) return one.name;
  }
  for (const Replacement& one : kReplacements) one.install(all.at(one.name));
  for (const char* name : {"conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose", "conv2d_transpose_bias",
                           "fused_conv2d", "fused_conv3d"}) {
    if (all.count(name) > 0) watch_onednn(name, all.at(name));
  }
  return nullptr;
}

}  // namespace kernels::paddle
