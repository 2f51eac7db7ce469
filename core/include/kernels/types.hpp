// C++ names for the types of types.h, shared by callers and plugins. Links to nothing.
#pragma once

// A missing file stops the compiler at once, where #error would be followed by dozens of others.
#if __cplusplus <= 201703L
#include "libkernels' C++ headers need -std=c++20; older code can use <kernels/kernels.h>"
#endif

#include <kernels/types.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <stdexcept>
#include <string>
#include <vector>

namespace kernels {

// Every refusal.
class Error : public std::runtime_error {
 public:
  Error(KernelsStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  KernelsStatus status() const noexcept { return status_; }

 private:
  KernelsStatus status_;
};

enum class Layout : KernelsLayout {
  ALL_LAYOUT = KERNELS_ALL_LAYOUT,
  NCHW = KERNELS_NCHW,
  NHWC = KERNELS_NHWC
};

enum class DType : KernelsDType {
  any = KERNELS_ANY_DTYPE,
  bool_ = KERNELS_BOOL,
  uint8 = KERNELS_UINT8,
  int8 = KERNELS_INT8,
  int16 = KERNELS_INT16,
  int32 = KERNELS_INT32,
  int64 = KERNELS_INT64,
  float16 = KERNELS_FLOAT16,
  bfloat16 = KERNELS_BFLOAT16,
  float32 = KERNELS_FLOAT32,
  float64 = KERNELS_FLOAT64,
  complex64 = KERNELS_COMPLEX64,
  complex128 = KERNELS_COMPLEX128,
  uint16 = KERNELS_UINT16,
  uint32 = KERNELS_UINT32,
  uint64 = KERNELS_UINT64,
};

inline constexpr DLDevice kHost{kDLCPU, 0};

namespace detail {

struct DTypeFacts {
  const char* name;
  DLDataType dlpack;
};

inline constexpr std::array<DTypeFacts, KERNELS_DTYPE_END> kDTypeFacts{{
    {"any", {kDLOpaqueHandle, 0, 0}},
    {"bool", {kDLBool, 8, 1}},
    {"uint8", {kDLUInt, 8, 1}},
    {"int8", {kDLInt, 8, 1}},
    {"int16", {kDLInt, 16, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"int64", {kDLInt, 64, 1}},
    {"float16", {kDLFloat, 16, 1}},
    {"bfloat16", {kDLBfloat, 16, 1}},
    {"float32", {kDLFloat, 32, 1}},
    {"float64", {kDLFloat, 64, 1}},
    {"complex64", {kDLComplex, 64, 1}},
    {"complex128", {kDLComplex, 128, 1}},
    {"uint16", {kDLUInt, 16, 1}},
    {"uint32", {kDLUInt, 32, 1}},
    {"uint64", {kDLUInt, 64, 1}},
}};

constexpr const DTypeFacts& facts(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return kDTypeFacts[index < kDTypeFacts.size() ? index : 0];
}

}  // namespace detail

constexpr const char* name_of(DType dtype) { return detail::facts(dtype).name; }
constexpr const char* name_of(Layout layout) {
  return layout == Layout::NCHW ? "NCHW" : layout == Layout::NHWC ? "NHWC" : "ALL_LAYOUT";
}
constexpr DLDataType to_dlpack(DType dtype) { return detail::facts(dtype).dlpack; }
constexpr size_t size_of(DType dtype) { return to_dlpack(dtype).bits / 8U; }

// DType::any for a type that libkernels has no name for.
constexpr DType from_dlpack(DLDataType type) {
  for (KernelsDType i = 1; i < KERNELS_DTYPE_END; ++i) {
    const DLDataType known = to_dlpack(DType{i});
    if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes) return DType{i};
  }
  return DType::any;
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, DType dtype) {
  return out << name_of(dtype);
}
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, Layout layout) {
  return out << name_of(layout);
}

// A set of dtypes: {DType::float32, DType::float64}, or kFloats | kComplexes.
struct DTypeSet {
  KernelsDTypeSet bits = 0;

  constexpr DTypeSet() = default;
  constexpr explicit DTypeSet(KernelsDTypeSet set) : bits(set) {}
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits |= KERNELS_DTYPE_BIT(static_cast<KernelsDType>(dtype));
  }
  constexpr DTypeSet operator|(DTypeSet other) const { return DTypeSet(bits | other.bits); }
  constexpr bool contains(DType dtype) const { return (bits & DTypeSet{dtype}.bits) != 0; }

  std::vector<DType> list() const {
    std::vector<DType> dtypes;
    for (KernelsDType i = 1; i < KERNELS_DTYPE_END; ++i) {
      if (contains(DType{i})) dtypes.push_back(DType{i});
    }
    return dtypes;
  }
};

inline constexpr DTypeSet kFloats{DType::float16, DType::bfloat16, DType::float32, DType::float64};
inline constexpr DTypeSet kComplexes{DType::complex64, DType::complex128};
// The dtypes that strided_slice has beyond those two sets.
inline constexpr DTypeSet kIntegers{DType::bool_, DType::uint8, DType::int8,
                                    DType::int16, DType::int32, DType::int64};

}  // namespace kernels
