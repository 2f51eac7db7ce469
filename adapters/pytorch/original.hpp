// The way back to the kernels that ours replace. PyTorch exports each as a C++ function, such as
// at::cpu::avg_pool2d. Calling that bypasses the dispatcher, needs no GIL, and lets PyTorch's own exceptions
// through, which its C functions would log and turn into a status.
#pragma once

#include <algorithm>
#include <typeinfo>
#include <utility>
#include <vector>

#include "adapters/pytorch/arguments.hpp"
#include "adapters/pytorch/aten.hpp"

namespace kernels::pytorch {

// One argument of a call, converted to the C++ type of its Kind.
template <char Letter>
struct Parameter;

template <class Type_>
struct Passed {
  using Type = Type_;
  std::remove_cvref_t<Type> value;
  Type get() const { return value; }
};

template <>
struct Parameter<kInteger> : Passed<int64_t> {
  Parameter(const Arguments& arguments, size_t i) : Passed{arguments.integer(i)} {}
};

template <>
struct Parameter<kBool> : Passed<bool> {
  Parameter(const Arguments& arguments, size_t i) : Passed{arguments.flag(i)} {}
};

template <>
struct Parameter<kReal> : Passed<double> {
  Parameter(const Arguments& arguments, size_t i) : Passed{arguments.real(i)} {}
};

template <>
struct Parameter<kMask> : Passed<std::array<bool, 3>> {
  Parameter(const Arguments& arguments, size_t i) : Passed{arguments.mask(i)} {}
};

template <>
struct Parameter<kOptionalInteger> : Passed<std::optional<int64_t>> {
  Parameter(const Arguments& arguments, size_t i) : Passed{} {
    if (!arguments.is_none(i)) value = arguments.integer(i);
  }
};

template <>
struct Parameter<kOptionalReal> : Passed<std::optional<double>> {
  Parameter(const Arguments& arguments, size_t i) : Passed{} {
    if (!arguments.is_none(i)) value = arguments.real(i);
  }
};

template <>
struct Parameter<kText> : Passed<std::string_view> {
  Parameter(const Arguments& arguments, size_t i) : Passed{arguments.text(i)} {}
};

template <>
struct Parameter<kWrittenTensor> {
  using Type = at::Tensor&;
  Parameter(const Arguments& arguments, size_t i)
      : tensor(reinterpret_cast<at::Tensor*>(arguments.handle(i))) {}
  Type get() const { return *tensor; }
  at::Tensor* tensor;
};

template <>
struct Parameter<kTensor> : Parameter<kWrittenTensor> {
  using Type = const at::Tensor&;
  using Parameter<kWrittenTensor>::Parameter;
};

template <>
struct Parameter<kOptionalTensor> : Passed<const std::optional<at::Tensor>&> {
  Parameter(const Arguments& arguments, size_t i) : Passed{} {
    if (!arguments.is_none(i)) value = Parameter<kTensor>(arguments, i).get();
  }
};

template <>
struct Parameter<kInts> {
  using Type = c10::ArrayRef<int64_t>;
  Parameter(const Arguments& arguments, size_t i) : items(arguments.is_none(i) ? 0 : arguments.length(i)) {
    for (size_t position = 0; position < items.size(); ++position)
      items[position] = arguments.item(i, position);
  }
  Type get() const { return {items.data(), items.size()}; }
  std::vector<int64_t> items;
};

template <>
struct Parameter<kOptionalInts> {
  using Type = c10::OptionalArrayRef<int64_t>;
  Parameter(const Arguments& arguments, size_t i) : list(arguments, i), is_none(arguments.is_none(i)) {}
  Type get() const { return is_none ? Type() : Type{list.get()}; }
  Parameter<kInts> list;
  bool is_none;
};

// Room for what a kernel returns: a tensor or a tuple of them, in which libstdc++ stores the last one first.
struct Returned {
  // A destructor makes it a type that is returned through memory of any size, as PyTorch's are.
  ~Returned() {}  // NOLINT(modernize-use-equals-default)
  std::array<at::Tensor, kMostResults> last_first;
};

// An op's arguments, and how to call a kernel that takes them.
struct Signature {
  const char* letters;  // one Kind for each argument
  // The type of a function with these parameters that returns at::cpu.
  const std::type_info* function_type;
  Returned (*call)(void* kernel, const Arguments&);
};

template <size_t Size>
struct Letters {
  constexpr Letters(const char (&given)[Size]) { std::copy_n(given, Size, text); }  // NOLINT(*-explicit-*)
  char text[Size];
};

template <Letters Kinds>
inline constexpr Signature kSignature = []<size_t... I>(std::index_sequence<I...>) {
  return Signature{
      Kinds.text, &typeid(at::cpu(typename Parameter<Kinds.text[I]>::Type...)),
      [](void* kernel, const Arguments& arguments) {
        // A kernel that works in place returns a reference to its first argument.
        using Result = std::conditional_t<Kinds.text[0] == kWrittenTensor, at::Tensor&, Returned>;
        const auto call = [&]() -> Result {
          using Kernel = Result(typename Parameter<Kinds.text[I]>::Type...);
          return reinterpret_cast<Kernel*>(kernel)(Parameter<Kinds.text[I]>(arguments, I).get()...);
        };
        if constexpr (std::is_reference_v<Result>) {
          call();
          return Returned{};
        } else {
          return call();
        }
      }};
}(std::make_index_sequence<sizeof Kinds.text - 1>());

// The address of at::`space`::`op` with exactly this signature, or null if this PyTorch has none.
void* find_original(std::string_view space, std::string_view op, const Signature& signature);

// Calls that kernel, and gives its results as owned handles.
void call_original(void* kernel, const Signature& signature, const Arguments& arguments,
                   std::span<TensorHandle> results);

}  // namespace kernels::pytorch
