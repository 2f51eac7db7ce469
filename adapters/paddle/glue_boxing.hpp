// Carries the arguments of a PHI kernel across boundary.hpp. It is compiled with glue.cpp.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "boundary.hpp"
#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/core/kernel_registry.h"

namespace kernels::paddle {

using phi::DataLayout;
using phi::DataType;
using phi::DenseTensor;

// In the order of Element.
inline constexpr std::array kDataTypes{DataType::FLOAT32,  DataType::FLOAT64, DataType::FLOAT16,
                                       DataType::BFLOAT16, DataType::INT32,   DataType::INT64,
                                       DataType::UNDEFINED};

inline Adapter adapter;

// Holds what an Argument points to, where Paddle's own value has another type.
class Boxed : public Argument {
 public:
  explicit Boxed(const DenseTensor& input) : Boxed(Kind::tensor, &input) {}
  explicit Boxed(const ::paddle::optional<DenseTensor>& input)
      : Boxed(Kind::optional_tensor, input.get_ptr()) {}
  explicit Boxed(DenseTensor* output) : Boxed(Kind::output, output) {}
  explicit Boxed(const std::vector<const DenseTensor*>& inputs) : Argument{Kind::tensors} {
    add(Kind::tensor, inputs);
  }
  explicit Boxed(const ::paddle::optional<std::vector<const DenseTensor*>>& inputs)
      : Argument{Kind::tensors} {
    if (inputs) add(Kind::tensor, *inputs);
  }
  explicit Boxed(const std::vector<DenseTensor*>& outputs) : Argument{Kind::outputs} {
    add(Kind::output, outputs);
  }
  explicit Boxed(const std::vector<float>& list) : Boxed(std::vector<double>(list.begin(), list.end())) {}
  explicit Boxed(std::vector<double> list) : Argument{Kind::reals}, numbers_(std::move(list)) {
    reals = numbers_.data();
    count = numbers_.size();
  }
  explicit Boxed(DataType dtype) : Argument{Kind::dtype} { element = element_of(dtype); }
  explicit Boxed(const phi::Scalar& value) : Boxed(value.to<double>()) {}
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
    element = element_of(given->dtype());
    ints = given->dims().Get();
    count = std::max(given->dims().size(), 0);
    strides = given->strides().Get();
    is_dense = given->strides().size() != given->dims().size() || given->meta().is_contiguous();
    if (given->initialized() && given->capacity() > 0)
      data = static_cast<char*>(given->Holder()->ptr()) + given->meta().offset;
  }

  static Element element_of(DataType dtype) {
    return Element(std::find(kDataTypes.begin(), kDataTypes.end(), dtype) - kDataTypes.begin());
  }

  template <class Tensors>
  void add(Kind each, const Tensors& given) {
    for (const DenseTensor* one : given) parts_.push_back(Boxed(each, one));
    tensors = parts_.data();
    count = parts_.size();
  }

  void point_to(const std::vector<int64_t>& list) {
    ints = list.data();
    count = list.size();
  }

  std::vector<int64_t> widened_;
  std::vector<double> numbers_;
  std::vector<Argument> parts_;
};

inline void* allocate(const void* context, const void* tensor, Element element, const int64_t* shape,
                      size_t rank) {
  auto* output = static_cast<DenseTensor*>(const_cast<void*>(tensor));
  const phi::DDim dims(shape, static_cast<int>(rank));
  if (output->dims() != dims) output->Resize(dims);
  output->set_strides(phi::DenseTensorMeta::calc_strides(dims));  // under a strided key they are not yet set
  return static_cast<const phi::CPUContext*>(context)->Alloc(output,
                                                             kDataTypes[static_cast<size_t>(element)]);
}

// Returns false if the original is to compute the call. Paddle aborts at any exception but its own.
inline bool serve(int kernel, const char* name, DataType dtype, const Invocation& invocation) try {
  const char* reason = adapter.serve(kernel, invocation);
  if (reason == nullptr || invocation.has_original) return reason == nullptr;
  PADDLE_THROW(common::errors::NotFound("Paddle has no CPU kernel %s for %s, and libkernels declined: %s",
                                        name, phi::DataTypeToString(dtype), reason));
} catch (const std::runtime_error& error) {
  PADDLE_THROW(common::errors::External("%s", error.what()));
} catch (const std::bad_alloc&) {
  PADDLE_THROW(common::errors::ResourceExhausted("libkernels: out of memory"));
}

inline bool same_parameters(const phi::KernelArgsDef& one, const phi::KernelArgsDef& other) {
  const auto same = [](const auto& these, const auto& those) {
    return std::equal(these.begin(), these.end(), those.begin(), those.end(),
                      [](const auto& a, const auto& b) { return a.type_index == b.type_index; });
  };
  return same(one.input_defs(), other.input_defs()) && same(one.attribute_defs(), other.attribute_defs()) &&
         same(one.output_defs(), other.output_defs());
}

template <class... Parameter>
std::string signature_of() {
  return {static_cast<char>(Boxed(std::decay_t<Parameter>{}).kind)...};
}

template <class... Parameter>
phi::KernelArgsDef definition_of() {
  phi::KernelArgsDef definition;
  phi::KernelArgsParseFunctor<void (*)(const phi::CPUContext&, Parameter...)>::Parse(
      {phi::Backend::CPU, DataLayout::ALL_LAYOUT, DataType::FLOAT32}, &definition);
  return definition;
}

// A kernel with other entry points, and all else of Paddle's.
inline phi::Kernel in_place_of(const phi::Kernel& theirs, const phi::KernelFn& from_context, void* typed) {
  phi::Kernel ours(from_context, typed);
  *ours.mutable_args_def() = theirs.args_def();
  ours.get_kerneltype_forvar_fn_ = theirs.get_kerneltype_forvar_fn_;
  ours.check_if_onednn_kernel_support_ = theirs.check_if_onednn_kernel_support_;
  return ours;
}

using KeyMap = phi::KernelKeyMap;

struct Replacement {
  const char* name;
  bool (*matches)(const char* name, const KeyMap& kernels);
  void (*install)(KeyMap& kernels);
};

template <class Hook>
constexpr Replacement replacement(const char* name) {
  return {name, Hook::matches, Hook::install};
}

}  // namespace kernels::paddle
