// Puts the adapter in the place of the float32 convolutions of Paddle's oneDNN graphs. There a tensor's
// memory order is in a descriptor of oneDNN's. It is compiled with glue.cpp.
#pragma once
#ifdef PADDLE_WITH_DNNL

#include <optional>

#include "glue_boxing.hpp"
#include "paddle/phi/backends/onednn/onednn_context.h"

// Its header needs more of oneDNN than dnnl.hpp has.
namespace phi::funcs {
void TransDataLayoutFromOneDNN(DataLayout from, DataLayout to, const DenseTensor& in, DenseTensor* out,
                               Place place, bool always_copy);
}

namespace kernels::paddle::onednn {

inline const phi::KernelKey kKey{phi::Backend::ONEDNN, DataLayout::ONEDNN, DataType::FLOAT32};

inline void describe(DenseTensor& tensor, const phi::DDim& strides) {
  const phi::DDim& shape = tensor.dims();
  void* made = nullptr;
  if (dnnl_memory_desc_create_with_strides(&made, shape.size(), shape.Get(), dnnl::kFloat32, strides.Get()) !=
      0) {
    PADDLE_THROW(
        common::errors::External("libkernels: oneDNN cannot describe a tensor of shape [%s]", shape));
  }
  tensor.set_mem_desc({{made, dnnl_memory_desc_destroy}});
}

inline void mark_channels_last(DenseTensor& image) {
  const phi::DDim& shape = image.dims();
  phi::DDim strides = shape;
  strides[1] = 1;
  int64_t step = shape[1];
  for (int axis = shape.size() - 1; axis > 1; step *= shape[axis--]) strides[axis] = step;
  strides[0] = step;
  describe(image, strides);
}

template <class Result>
Result query(const DenseTensor& tensor, dnnl::Query what) {
  Result result{};
  dnnl_memory_desc_query(tensor.mem_desc().handle.get(), what, &result);
  return result;
}

inline bool descriptor_has_its_shape(const DenseTensor& tensor) {
  const phi::DDim& shape = tensor.dims();
  return query<int>(tensor, dnnl::kRank) == shape.size() &&
         std::equal(shape.Get(), shape.Get() + shape.size(), query<const int64_t*>(tensor, dnnl::kShape));
}

// In a model that is channels last, Paddle rotates the shapes of oneDNN's tensors.
inline bool shapes_are_rotated() {
  return phi::OneDNNContext::tls().get_cur_paddle_data_layout() == DataLayout::NHWC;
}

inline DenseTensor row_major_copy(const DenseTensor& tensor) {
  DenseTensor copy;
  phi::funcs::TransDataLayoutFromOneDNN(DataLayout::ONEDNN, DataLayout::NCHW, tensor, &copy, tensor.place(),
                                        false);
  return copy;
}

// Gives an input the strides of its descriptor, or if its format is blocked, a plain copy. Returns false if
// the descriptor is of another shape.
inline bool read_layout(Argument& input, std::optional<DenseTensor>& copy) {
  if (input.data == nullptr) return true;
  const auto& tensor = *static_cast<const DenseTensor*>(input.tensor);
  input.owner = tensor.Holder();
  if (tensor.layout() != DataLayout::ONEDNN) return true;
  if (!descriptor_has_its_shape(tensor)) return false;
  input.is_dense = query<int>(tensor, dnnl::kInnerBlocks) > 0;
  if (input.is_dense) {
    input.data = copy.emplace(row_major_copy(tensor)).data();
    input.owner.reset();
  } else {
    input.strides = query<const int64_t*>(tensor, dnnl::kStrides);
  }
  return true;
}

inline double extra_attribute(const phi::OneDNNContext& context, const char* name) {
  return context.HasDnnAttr(name) ? ::paddle::get<float>(context.GetDnnAttr(name)) : 0;
}

inline const char* filter_name(const phi::OneDNNContext& context) try {
  return context.GetInputsName("Filter").at(0).c_str();
} catch (const std::exception&) {  // eager mode names no tensors
  return nullptr;
}

// The wheel has no header for these kernels, so their types are written below, and checked against the
// registry.
template <int Id, class... Parameter>
struct Hook {
  static inline const char* name;
  static inline int kernel;
  static inline void (*original)(const phi::DeviceContext&, Parameter...);

  static void call(const phi::OneDNNContext& context, Parameter... values) {
    constexpr size_t kCount = sizeof...(values);
    const Boxed boxed[] = {Boxed(values)..., Boxed(extra_attribute(context, "fuse_alpha")),
                           Boxed(extra_attribute(context, "fuse_beta"))};
    Argument arguments[kCount + 2];
    std::copy(std::begin(boxed), std::end(boxed), arguments);
    arguments[1].variable = filter_name(context);
    bool is_readable = !shapes_are_rotated();
    std::optional<DenseTensor> copies[kCount];
    for (size_t i = 0; i < kCount && is_readable; ++i) is_readable = read_layout(arguments[i], copies[i]);
    const phi::CPUContext* host = &context;
    if (!serve(kernel, name, DataType::FLOAT32, {is_readable ? arguments : nullptr, true, host, allocate})) {
      return original(context, values...);
    }
    mark_channels_last(*std::get<kCount - 1>(std::tie(values...)));
  }

  static bool matches(const char* kernel_name, const KeyMap& kernels) {
    name = kernel_name;
    kernel = adapter.find(name, signature_of<Parameter...>().c_str(), true);
    const auto found = kernels.find(kKey);
    return *dnnl_version() == dnnl::kMajorVersion && kernel >= 0 && found != kernels.end() &&
           same_parameters(found->second.args_def(), definition_of<Parameter...>());
  }

  static void install(KeyMap& kernels) {
    using Entries = phi::KernelImpl<decltype(&call), &call>;
    phi::Kernel& theirs = kernels.at(kKey);
    original = theirs.GetVariadicKernelFn<decltype(original)>();
    theirs = in_place_of(theirs, Entries::Compute, reinterpret_cast<void*>(Entries::VariadicCompute));
  }
};

using In = const DenseTensor&;
using Optional = const ::paddle::optional<DenseTensor>&;
using Ints = const std::vector<int>&;
using Text = const std::string&;
using Out = DenseTensor*;

template <int Id>
using Fused =
    Hook<Id, In, In, Optional, Optional, Ints, Ints, Text, Ints, int, Text, Text, Text, bool, bool, Out>;
template <int Id>
using Plain = Hook<Id, In, In, Ints, Ints, Text, int, Ints, Text, Out>;
template <class... Bias>
using Transposed =
    Hook<0, In, In, Bias..., Ints, Ints, Ints, const phi::IntArray&, Text, int, Ints, Text, Out>;

// Paddle's matrix products on oneDNN ignore the descriptors of their operands, and would misread a result of
// ours. So each operand is first put in row-major order, which also serves the product's gradient.
struct MatrixProduct {
  static void make_row_major(const DenseTensor& operand) {
    if (operand.layout() != DataLayout::ONEDNN || operand.dims().size() < 3 || operand.numel() <= 0 ||
        shapes_are_rotated() || !descriptor_has_its_shape(operand)) {
      return;
    }
    const DenseTensor copy = row_major_copy(operand);
    if (copy.data() == operand.data()) return;
    auto& tensor = const_cast<DenseTensor&>(operand);
    tensor.set_offset(0);
    tensor.ResetHolder(copy.Holder());
    describe(tensor, phi::DenseTensorMeta::calc_strides(tensor.dims()));
  }

  static bool matches(const char* /*name*/, const KeyMap& kernels) { return kernels.count(kKey) > 0; }

  static void guard(phi::Kernel& kernel, void* typed) {
    const auto from_context = [theirs = kernel](phi::KernelContext* context) {
      for (size_t i = 0; i < context->InputsSize(); ++i) {
        if (const auto* input = context->MutableInputAt(i))
          make_row_major(static_cast<const DenseTensor&>(*input));
      }
      theirs(context);
    };
    kernel = in_place_of(kernel, from_context, typed);
  }

  static void install(KeyMap& kernels) {
    guard(kernels.at(kKey), kernels.at(kKey).GetVariadicKernelFn<void*>());
  }
};

// The one product that eager mode calls, through its typed entry point.
struct EagerMatrixProduct : MatrixProduct {
  static inline void (*original)(const phi::DeviceContext&, In, In, bool, bool, Out);

  static void call(const phi::DeviceContext& context, In x, In y, bool transpose_x, bool transpose_y,
                   Out out) {
    make_row_major(x);
    make_row_major(y);
    original(context, x, y, transpose_x, transpose_y, out);
  }

  static bool matches(const char* name, const KeyMap& kernels) {
    return MatrixProduct::matches(name, kernels) &&
           same_parameters(kernels.at(kKey).args_def(), definition_of<In, In, bool, bool, Out>());
  }

  static void install(KeyMap& kernels) {
    original = kernels.at(kKey).GetVariadicKernelFn<decltype(original)>();
    guard(kernels.at(kKey), reinterpret_cast<void*>(call));
  }
};

// An assignment is how a saved graph changes a parameter, whose packed copies are then out of date.
struct Assignment {
  static bool matches(const char* /*name*/, const KeyMap& /*kernels*/) { return true; }

  static void install(KeyMap& kernels) {
    for (auto& entry : kernels) {
      const auto from_context = [theirs = entry.second](phi::KernelContext* context) {
        theirs(context);
        const auto* target = context->MutableOutputAt<DenseTensor>(0);
        if (target != nullptr && target->initialized()) adapter.forget_filter(target->data());
      };
      entry.second = in_place_of(entry.second, from_context, entry.second.GetVariadicKernelFn<void*>());
    }
  }
};

inline constexpr Replacement kReplacements[] = {
    replacement<Assignment>("assign"),
    replacement<EagerMatrixProduct>("matmul"),
    replacement<MatrixProduct>("fused_matmul"),
    replacement<MatrixProduct>("legacy_matmul"),
    replacement<MatrixProduct>("matmul_with_flatten"),
    replacement<Fused<2>>("fused_conv2d"),
    replacement<Fused<3>>("fused_conv3d"),
    replacement<Hook<0, In, In, Ints, Ints, Text, Ints, int, Text, Out>>("conv2d"),
    replacement<Plain<2>>("depthwise_conv2d"),
    replacement<Plain<3>>("conv3d"),
    replacement<Transposed<>>("conv2d_transpose"),
    replacement<Transposed<Optional>>("conv2d_transpose_bias"),
};

}  // namespace kernels::paddle::onednn
#endif
