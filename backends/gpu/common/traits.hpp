// The traits with which a functor is compiled: its element, index and sum types, and how many lanes a thread
// has. A run picks them, since only then is the alignment of its pointers known.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "common/divisor.hpp"

namespace kernels::gpu {

inline constexpr int kAccessBytes = 16;
// The least that a load brings from memory.
inline constexpr int kSectorBytes = 32;
// A running float32 sum of more equal terms can be off by 1e-5, so a thread that has more takes the Wide
// traits.
inline constexpr int64_t kLongestFloatSum = 256;

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

// A running float64 sum that also adds up what each addition rounds away.
struct CompensatedSum {
  double sum = 0;
  double lost = 0;

  GPU_INLINE void operator+=(double term) {
    const double next = sum + term;
    const double taken = next - sum;
    lost += (sum - (next - taken)) + (term - taken);
    sum = next;
  }
  // An infinite sum has lost NaN, which fails both comparisons.
  GPU_INLINE operator double() const { return lost > 0 || lost < 0 ? sum + lost : sum; }
};

template <class ElementType, class IndexType, class SumType, int lanes, bool adjacent>
struct KernelTraits {
  using Element = ElementType;
  using Index = IndexType;
  using Sum = SumType;
  // What terms are added to. Only float64 elements have no wider type for their long sums.
  using Total =
      std::conditional_t<std::is_same_v<Element, double> && sizeof(Index) == 8, CompensatedSum, Sum>;
  static constexpr int kLanes = lanes;
  static constexpr bool kAdjacent = adjacent;
};

// Sixteen aligned bytes, moved in one access.
template <class T>
using Packed = KernelTraits<T, int32_t, Real<T>, kAccessBytes / sizeof(T), true>;
// Four 16-bit numbers, for runs that hold no whole number of eight.
template <class T>
using HalfPacked = KernelTraits<T, int32_t, Real<T>, 4, true>;
// Four channels that lie apart. They share the index arithmetic, and their loads are in flight together.
template <class T>
using Spread = KernelTraits<T, int32_t, Real<T>, 4, false>;
template <class T>
using Single = KernelTraits<T, int32_t, Real<T>, 1, false>;
// For tensors of any size and sums of any length.
template <class T>
using Wide = KernelTraits<T, int64_t, double, 1, false>;

template <class T, int lanes>
struct Pack {
  T lane[lanes];
};

// What the hardware moves in one access of this size.
template <size_t bytes>
using Access = std::conditional_t<bytes >= 16, uint4, std::conditional_t<bytes == 8, uint2, uint32_t>>;

// Several lanes must be aligned to their joint size, or to kAccessBytes if that is less.
template <int lanes, class T>
GPU_INLINE Pack<T, lanes> load(const T* from) {
  if constexpr (lanes == 1) {
    return {{*from}};
  } else {
    Pack<T, lanes> pack;
    using Unit = Access<sizeof pack>;
    Unit units[sizeof pack / sizeof(Unit)];
    GPU_UNROLL
    for (size_t i = 0; i < sizeof pack / sizeof(Unit); ++i) units[i] = reinterpret_cast<const Unit*>(from)[i];
    memcpy(static_cast<void*>(&pack), units, sizeof pack);
    return pack;
  }
}

template <int lanes, class T>
GPU_INLINE void store(T* to, const Pack<T, lanes>& pack) {
  if constexpr (lanes == 1) {
    *to = pack.lane[0];
  } else {
    using Unit = Access<sizeof pack>;
    Unit units[sizeof pack / sizeof(Unit)];
    memcpy(static_cast<void*>(units), &pack, sizeof pack);
    GPU_UNROLL
    for (size_t i = 0; i < sizeof pack / sizeof(Unit); ++i) reinterpret_cast<Unit*>(to)[i] = units[i];
  }
}

// For a thread whose lanes fix the order of its sums, and so stay the same where a pointer is not aligned.
template <int lanes, class T>
GPU_INLINE Pack<T, lanes> load(const T* from, bool aligned) {
  if (aligned) return load<lanes>(from);
  Pack<T, lanes> pack;
  GPU_UNROLL
  for (int i = 0; i < lanes; ++i) pack.lane[i] = from[i];
  return pack;
}

template <int lanes, class T>
GPU_INLINE void store(T* to, const Pack<T, lanes>& pack, bool aligned) {
  if (aligned) return store(to, pack);
  GPU_UNROLL
  for (int i = 0; i < lanes; ++i) to[i] = pack.lane[i];
}

// Calls use(fetch(i), i) for each i below `count`. A few fetches are issued before the first is used, so that
// they wait together.
template <int batch, class Index, class Fetch, class Use>
GPU_INLINE void in_batches(Index count, const Fetch& fetch, const Use& use) {
  GPU_NO_UNROLL
  for (Index done = 0; done < count; done += batch) {
    decltype(fetch(done)) fetched[batch]{};
    GPU_UNROLL
    for (int i = 0; i < batch; ++i) {
      if (i == 0 || done + i < count) fetched[i] = fetch(done + i);
    }
    GPU_UNROLL
    for (int i = 0; i < batch; ++i) {
      if (i > 0 && done + i >= count) break;
      use(fetched[i], done + i);
    }
  }
}

// Between an element and a sum, in either direction.
template <class To, class From>
GPU_INLINE To convert(From value) {
  if constexpr (sizeof(To) == 2 || sizeof(From) == 2) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From, int lanes>
GPU_INLINE Pack<To, lanes> convert(const Pack<From, lanes>& pack) {
  Pack<To, lanes> converted;
  GPU_UNROLL
  for (int i = 0; i < lanes; ++i) converted.lane[i] = convert<To>(pack.lane[i]);
  return converted;
}

template <class Total, class Sum, int lanes>
GPU_INLINE void multiply_add(Pack<Total, lanes>& sums, const Pack<Sum, lanes>& a, const Pack<Sum, lanes>& b) {
  GPU_UNROLL
  for (int i = 0; i < lanes; ++i) sums.lane[i] += a.lane[i] * b.lane[i];
}

// A product that is rounded before anything is added to it. The compiler would otherwise fuse the two.
template <class Number>
GPU_INLINE Number rounded_product(Number a, Number b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Number, float>) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  return a * b;
#endif
}

// A merge of packs, for Team::reduce.
struct AddLanes {
  template <class Number, int lanes>
  GPU_INLINE void operator()(Pack<Number, lanes>& own, const Pack<Number, lanes>& other) const {
    GPU_UNROLL
    for (int i = 0; i < lanes; ++i) own.lane[i] += other.lane[i];
  }
};

template <int lanes, class Number>
GPU_INLINE Pack<Number, lanes> filled(Number value) {
  Pack<Number, lanes> pack;
  GPU_UNROLL
  for (Number& lane : pack.lane) lane = value;
  return pack;
}

// The largest power of two, up to kAccessBytes, that divides every number whose bits are in `bits`.
constexpr int64_t common_alignment(uint64_t bits) {
  return int64_t{1} << std::countr_zero(bits | kAccessBytes);
}

inline int64_t alignment_of(std::initializer_list<const void*> pointers) {
  uint64_t bits = 0;
  for (const void* pointer : pointers) bits |= reinterpret_cast<uintptr_t>(pointer);
  return common_alignment(bits);
}

// Whether rows of `length` elements that start at these pointers are made of whole packs.
inline bool can_pack(DType dtype, int64_t length, std::initializer_list<const void*> pointers) {
  return length * size_of(dtype) % kAccessBytes == 0 && alignment_of(pointers) == kAccessBytes;
}

// Calls visit(T{}) with the type of one of kFloats, or of one component of kComplexes.
template <class Visit>
void with_float(DType dtype, const Visit& visit) {
  if (dtype == DType::float16) return visit(__half{});
  if (dtype == DType::bfloat16) return visit(__nv_bfloat16{});
  if (dtype == DType::float32 || dtype == DType::complex64) return visit(float{});
  return visit(double{});
}

// Calls visit(Traits{}) with the best traits that the problem allows.
template <template <class> class Unpacked, class Visit>
void with_traits(DType dtype, bool narrow, bool packed, const Visit& visit) {
  with_float(dtype, [&](auto element) {
    using T = decltype(element);
    if (!narrow) return visit(Wide<T>{});
    if (packed) return visit(Packed<T>{});
    return visit(Unpacked<T>{});
  });
}

// Calls visit(Word{}) with an integer of 1, 2, 4 or 8 bytes, or with 16 aligned bytes.
template <class Visit>
void with_word(int64_t bytes, const Visit& visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  if (bytes == 8) return visit(uint64_t{});
  return visit(uint4{});
}

template <class Visit>
void with_index(bool narrow, const Visit& visit) {
  if (narrow) return visit(int32_t{});
  return visit(int64_t{});
}

}  // namespace kernels::gpu
