// Reading structs that were compiled against other versions of our headers.
#pragma once

#include <kernels/graph.h>
#include <kernels/plugin.h>

#include <algorithm>
#include <cstring>

#include "ops/text.hpp"

namespace kernels::core {

// The shortest form of a struct that is accepted. A caller's struct has at least its size in ABI 1.0. A
// plugin's may end before its optional fields.
template <class T>
inline constexpr size_t kLeastSize = T::no_least_size_is_defined;
template <>
inline constexpr size_t kLeastSize<KernelsRuntimeOptions> = 24;
template <>
inline constexpr size_t kLeastSize<KernelsOptions> = 48;
template <>
inline constexpr size_t kLeastSize<KernelsCall> = 96;
template <>
inline constexpr size_t kLeastSize<KernelsRunOptions> = 40;
template <>
inline constexpr size_t kLeastSize<KernelsLateAttrs> = 48;
template <>
inline constexpr size_t kLeastSize<KernelsNode> = 72;
template <>
inline constexpr size_t kLeastSize<KernelsCompileOptions> = 64;
template <>
inline constexpr size_t kLeastSize<KernelsTensorSpec> = 32;
template <>
inline constexpr size_t kLeastSize<KernelsOp> = 24;
template <>
inline constexpr size_t kLeastSize<KernelsAttrSpec> = offsetof(KernelsAttrSpec, choices);
template <>
inline constexpr size_t kLeastSize<KernelsSchema> = offsetof(KernelsSchema, gradient);
template <>
inline constexpr size_t kLeastSize<KernelsKernel> = offsetof(KernelsKernel, release);
template <>
inline constexpr size_t kLeastSize<KernelsBackend> = offsetof(KernelsBackend, probe);
template <>
inline constexpr size_t kLeastSize<KernelsPlugin> = offsetof(KernelsPlugin, backends);

// A copy at our size of a struct of `size` bytes. The fields that it lacks are zero.
template <class T>
T resized(const void* given, size_t size) {
  T copy{};
  std::memcpy(&copy, given, std::min(size, sizeof(T)));
  copy.struct_size = sizeof(T);
  return copy;
}

template <class T>
[[gnu::noinline]] const T& extend(const T& given, const char* name, T& room) {
  if (given.struct_size < kLeastSize<T>) ops::refuse("struct_size of ", name, " is not set to its sizeof");
  return room = resized<T>(&given, given.struct_size);
}

// A caller's struct, or zeros for null. A longer one, from newer headers, is read as far as it is known. A
// shorter one, from older headers, is extended in `room`.
template <class T>
[[gnu::always_inline]] inline const T& sized(const T* given, const char* name, T& room) {
  static constexpr T kDefaults{};
  if (given == nullptr) return kDefaults;
  if (given->struct_size < sizeof(T)) [[unlikely]] {
    return extend(*given, name, room);
  }
  return *given;
}

}  // namespace kernels::core
