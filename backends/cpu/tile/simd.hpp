// Loads and stores of the four float types as vectors of their compute type, and run-time dispatch.
//
// Highway includes a source file once per instruction set, so such a file has this form:
//
//   #define HWY_TARGET_INCLUDE "folder/file.cpp"
//   #include <hwy/foreach_target.h>
//   #include "tile/simd.hpp"
//
//   HWY_BEFORE_NAMESPACE();
//   namespace kernels::cpu::HWY_NAMESPACE {
//   template <class T> class Negate : public Kernel { ... };
//   KernelPtr make_negate(const Problem& problem) { return make_for_dtype<Negate>(problem.dtype(), problem);
//   }
//   }
//   HWY_AFTER_NAMESPACE();
//
//   KERNELS_EXPORT_FACTORY(make_negate)
//
// A header of vector code needs a guard that toggles like the one below. Lambdas that use vectors need
// HWY_ATTR.
#if defined(KERNELS_CPU_SIMD) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD
#undef KERNELS_CPU_SIMD
#else
#define KERNELS_CPU_SIMD
#endif

#include <hwy/highway.h>

#include <type_traits>
#include <utility>

#include "platform/isa.hpp"
#include "platform/kernel.hpp"
#include "platform/parallel.hpp"

// The chosen instruction set's version of a function. Use it under `#if HWY_ONCE`, in kernels::cpu.
#define KERNELS_DISPATCH(function) \
  for_chosen_isa(&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function))

// Defines kernels::cpu::factory as a call of the chosen instruction set's.
#undef KERNELS_EXPORT_FACTORY
#if HWY_ONCE
#define KERNELS_EXPORT_FACTORY(factory)                                                    \
  namespace kernels::cpu {                                                                 \
  KernelPtr factory(const Problem& problem) { return KERNELS_DISPATCH(factory)(problem); } \
  }
#else
#define KERNELS_EXPORT_FACTORY(factory)
#endif

// For lambdas. Unless nested ones are inlined from the inside out, GCC keeps the vectors that they capture in
// memory.
#undef SIMD_INLINE
#define SIMD_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Float16 = hwy::float16_t;
using BFloat16 = hwy::bfloat16_t;

template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <class T>
using Tag = hn::ScalableTag<Compute<T>>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
// Every target that we ship has vectors of a fixed size.
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// x86 CPUs without AVX2 are too rare to repay the compile time of unrolled loops, so they get the general
// ones.
inline constexpr bool kIsTuned = HWY_TARGET != HWY_SSE2;

// Whether products of paired bfloat16 values are compiled: for AVX-512, and emulated for the x86 baseline.
inline constexpr bool kHasPairs =
    (HWY_TARGET & (HWY_AVX3 | HWY_SSE2)) != 0 && kCompiledFloats.contains(DType::bfloat16);

// Highway's own conversions lose NaN and infinity without F16C, and flush bfloat16 subnormals on some CPUs.
inline constexpr bool kNativeFloat16 = (HWY_TARGET & (HWY_AVX3 | HWY_AVX2 | HWY_ALL_NEON)) != 0;

// The floats that 16-bit patterns of type T stand for.
template <class T, class D, class Bits>
HWY_INLINE hn::Vec<D> widen(D d, Bits bits) {
  const hn::RebindToSigned<D> di;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(di, bits)));
  } else if constexpr (kNativeFloat16) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<Float16, D>(), bits));
  } else {
    const auto wide = hn::PromoteTo(di, bits);
    const auto magnitude = hn::And(wide, hn::Set(di, 0x7FFF));
    const auto rebias = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7BFF)), hn::Set(di, 224 << 23),
                                       hn::Set(di, 112 << 23));
    const auto normal = hn::Add(hn::ShiftLeft<13>(magnitude), rebias);
    const auto subnormal = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F)));
    const auto sign = hn::ShiftLeft<16>(hn::Xor(wide, magnitude));
    return hn::BitCast(
        d, hn::Or(sign, hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), subnormal, normal)));
  }
}

// Floats rounded to the nearest bfloat16, ties to even, in the upper half of each lane. The first is only for
// results of arithmetic on bfloat16 values, where the lower half of a NaN is zero.
template <class D>
HWY_INLINE hn::Vec<hn::RebindToUnsigned<D>> round_result_to_bfloat16(D /*d*/, hn::Vec<D> value) {
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  return hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd);
}

template <class D>
HWY_INLINE hn::Vec<hn::RebindToUnsigned<D>> round_to_bfloat16(D d, hn::Vec<D> value) {
  const hn::RebindToUnsigned<D> du;
  return hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(value)), hn::Set(du, 0x7FC00000),
                        round_result_to_bfloat16(d, value));
}

// The 16-bit patterns of type T nearest to floats, ties to even.
template <class T, class D>
HWY_INLINE hn::Vec<hn::Rebind<uint16_t, D>> narrow(D d, hn::Vec<D> value) {
  const hn::Rebind<uint16_t, D> d16;
  const hn::RebindToSigned<D> di;
  // Packs lanes that hold a sign-extended 16-bit pattern.
  const auto pack = [&](auto lanes)
                        HWY_ATTR { return hn::BitCast(d16, hn::DemoteTo(hn::Rebind<int16_t, D>(), lanes)); };
  if constexpr (std::is_same_v<T, BFloat16>) {
    return pack(hn::ShiftRight<16>(hn::BitCast(di, round_to_bfloat16(d, value))));
  } else if constexpr (kNativeFloat16) {
    return hn::BitCast(d16, hn::DemoteTo(hn::Rebind<Float16, D>(), value));
  } else {
    const auto magnitude = hn::BitCast(di, hn::Abs(value));
    const auto odd = hn::And(hn::ShiftRight<13>(magnitude), hn::Set(di, 1));
    const auto normal =
        hn::ShiftRight<13>(hn::Add(hn::Add(magnitude, hn::Set(di, 0xFFF - (112 << 23))), odd));
    // Adding a half leaves the multiple of 2^-24, rounded, in the low bits.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(hn::Abs(value), half)), hn::BitCast(di, half));
    auto bits = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 113 << 23)), subnormal, normal);
    bits = hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), hn::Set(di, 0x7E00),
                          hn::Min(bits, hn::Set(di, 0x7C00)));
    return pack(hn::Or(bits, hn::ShiftLeft<15>(hn::BroadcastSignBit(hn::BitCast(di, value)))));
  }
}

// Stores the first `count` lanes as they are. Before AVX-512, masked stores are slower than storing by
// halves.
template <class D>
HWY_INLINE void store_lanes(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  constexpr int64_t kAll = hn::MaxLanes(D());
  if constexpr (HWY_TARGET == HWY_AVX3) {
    hn::StoreN(value, d, to, count);
  } else if (count >= kAll) {
    hn::StoreU(value, d, to);
  } else if constexpr (kAll > 1) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, value);
    if (count >= kAll / 2) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value);
      to += kAll / 2;
      count -= kAll / 2;
    }
    HWY_ASSUME(count < kAll / 2);
    store_lanes(rest, half, to, count);
  }
}

// In all four, `d` is a tag of Compute<T>, and addresses are aligned to the element only.
template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  if constexpr (sizeof(T) == 2) {
    return widen<T>(d, hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from)));
  } else {
    return hn::LoadU(d, from);
  }
}

// Reads min(count, lanes) elements, and gives zeros in the other lanes. `count` is not negative.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_n(D d, const T* from, int64_t count) {
  if (count >= static_cast<int64_t>(hn::MaxLanes(d))) return load(d, from);
  if constexpr (sizeof(T) == 2) {
    return widen<T>(d, hn::LoadN(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from), count));
  } else {
    return hn::LoadN(d, from, count);
  }
}

template <class D, class T>
HWY_INLINE void store(hn::Vec<D> value, D d, T* to) {
  if constexpr (sizeof(T) == 2) {
    hn::StoreU(narrow<T>(d, value), hn::Rebind<uint16_t, D>(), reinterpret_cast<uint16_t*>(to));
  } else {
    hn::StoreU(value, d, to);
  }
}

// Writes min(count, lanes) elements. `count` is not negative.
template <class D, class T>
HWY_INLINE void store_n(hn::Vec<D> value, D d, T* to, int64_t count) {
  count = HWY_MIN(count, static_cast<int64_t>(hn::MaxLanes(d)));
  if constexpr (sizeof(T) == 2) {
    store_lanes(narrow<T>(d, value), hn::Rebind<uint16_t, D>(), reinterpret_cast<uint16_t*>(to), count);
  } else {
    store_lanes(value, d, to, count);
  }
}

// Stores two neighbouring vectors. If `native`, which needs machine().has_bfloat16_dot, AVX-512 rounds to
// bfloat16 by itself. It flushes subnormals and keeps a NaN's payload, so vectors with either take the usual
// way.
template <class D, class T>
HWY_INLINE void store_two(hn::Vec<D> lower, hn::Vec<D> upper, D d, T* to, [[maybe_unused]] bool native) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<T, BFloat16>) {
    constexpr int kNanOrSubnormal = 0xA1;
    if (HWY_LIKELY(native && _kortestz_mask16_u8(_mm512_fpclass_ps_mask(lower.raw, kNanOrSubnormal),
                                                 _mm512_fpclass_ps_mask(upper.raw, kNanOrSubnormal)) != 0)) {
      __m512i rounded;
      asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(lower.raw), "v"(upper.raw));
      return _mm512_storeu_si512(to, rounded);
    }
  }
#endif
  store(lower, d, to);
  store(upper, d, to + hn::MaxLanes(d));
}

// With AVX-512's own rounding to bfloat16, which takes subnormal numbers as zero. The CPU must have it.
template <class T>
HWY_INLINE void store_natively(Vector<T> value, T* to) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(T) == 2) {
    __m256i rounded;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(value.raw));
    return _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), rounded);
  }
#endif
  store(value, Tag<T>(), to);
}

// `first`, unless `second` is greater, or less. So a NaN in `first` stays. x86 defines its maximum that way.
template <class V>
HWY_INLINE V raised_to(V first, V second) {
  if constexpr (HWY_ARCH_X86) return hn::Max(second, first);
  return hn::IfThenElse(hn::Gt(second, first), second, first);
}
template <class V>
HWY_INLINE V lowered_to(V first, V second) {
  if constexpr (HWY_ARCH_X86) return hn::Min(second, first);
  return hn::IfThenElse(hn::Lt(second, first), second, first);
}

// NaN if either is.
template <class V>
HWY_INLINE V maximum(V x, V y) {
  return hn::IfThenElse(hn::IsNaN(y), y, raised_to(x, y));
}

template <class T>
HWY_INLINE Compute<T> load_one(const T* from) {
  return hn::GetLane(load(hn::CappedTag<Compute<T>, 1>(), from));
}

template <class T>
HWY_INLINE void store_one(Compute<T> value, T* to) {
  const hn::CappedTag<Compute<T>, 1> d;
  store(hn::Set(d, value), d, to);
}

// As load and store, but `d` may also be a tag of double where T is narrower.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_as(D d, const T* from) {
  if constexpr (std::is_same_v<hn::TFromD<D>, Compute<T>>) {
    return load(d, from);
  } else {
    return hn::PromoteTo(d, load(hn::Rebind<float, D>(), from));
  }
}

template <class D, class T>
HWY_INLINE void store_as(hn::Vec<D> value, D d, T* to) {
  if constexpr (std::is_same_v<hn::TFromD<D>, Compute<T>>) {
    store(value, d, to);
  } else {
    const hn::Rebind<float, D> narrower;
    store(hn::DemoteTo(narrower, value), narrower, to);
  }
}

// Copies `count` elements between T and Compute<T>, in either direction. The two rows do not overlap.
template <class From, class To>
HWY_INLINE void convert_row(const From* from, To* to, int64_t count) {
  const Tag<From> d;
  constexpr int64_t kStep = kLanes<From>;
  if (count < kStep) return store_n(load_n(d, from, count), d, to, count);
  for (int64_t i = 0; i < count - kStep; i += kStep) store(load(d, from + i), d, to + i);
  store(load(d, from + count - kStep), d, to + count - kStep);
}

// Calls body(i) for each i below kCount, as a std::integral_constant. Unrolling in the front end lets arrays
// of vectors become registers, and compiles faster than a pragma.
template <int kCount, class Body>
HWY_INLINE void unroll(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) SIMD_INLINE {
    (body(std::integral_constant<int, kIndex>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// Returns visit(std::type_identity<T>()) for the type T that a float dtype is computed in.
template <class Visit>
auto with_compute_type([[maybe_unused]] DType dtype, const Visit& visit) {
  if constexpr (kCompiledFloats.contains(DType::float64)) {
    if (dtype == DType::float64) return visit(std::type_identity<double>());
  }
  return visit(std::type_identity<float>());
}

// Returns visit(std::type_identity<T>()) for the element type T of a float dtype.
template <class Visit>
auto with_float_type(DType dtype, const Visit& visit) {
  if constexpr (kCompiledFloats.contains(DType::float16)) {
    if (dtype == DType::float16) return visit(std::type_identity<Float16>());
    if (dtype == DType::bfloat16) return visit(std::type_identity<BFloat16>());
  }
  return with_compute_type(dtype, visit);
}

// Makes Typed<T>(arguments...), likewise.
template <template <class> class Typed, class... Arguments>
KernelPtr make_for_dtype(DType dtype, const Arguments&... arguments) {
  return with_float_type(
      dtype, [&]<class T>(std::type_identity<T>) { return KernelPtr(new Typed<T>(arguments...)); });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
