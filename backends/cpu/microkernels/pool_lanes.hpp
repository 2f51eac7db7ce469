// How the pooling microkernels turn elements into lanes and back, and hold several vectors as one value.
#if defined(KERNELS_CPU_POOL_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_LANES
#undef KERNELS_CPU_POOL_LANES
#else
#define KERNELS_CPU_POOL_LANES
#endif

#include <array>

#include "microkernels/pool_config.hpp"
#include "platform/prefetch.hpp"
#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// The array of make(0), make(1), ..., in registers.
template <size_t kCount, class Make>
HWY_INLINE auto array_of(const Make& make) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) SIMD_INLINE {
    return std::array<decltype(make(int64_t{})), kCount>{make(int64_t{kIndex})...};
  }(std::make_index_sequence<kCount>());
}

// Applies a function to the vectors at each index of some arrays.
template <class Function, class V, size_t kCount, class... Others>
HWY_INLINE auto each(const Function& function, const std::array<V, kCount>& first, const Others&... others) {
  return array_of<kCount>([&](int64_t i) SIMD_INLINE { return function(first[i], others[i]...); });
}

template <size_t kCount, class V>
HWY_INLINE std::array<V, kCount> repeated(V value) {
  return array_of<kCount>([&](int64_t) SIMD_INLINE { return value; });
}

// The element type of an operand that is read by its run-time dtype, into lanes of float64.
struct AnyFloat;

// Positions are computed in signed integers as wide as the lanes of values.
template <class D, class T>
using LanesFor = std::conditional_t<std::is_integral_v<T>, hn::RebindToSigned<D>, D>;

// The first `count` lanes of a vector, with zeros in the others. A constant count of all lanes costs nothing.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_some(D d, const T* from, int64_t count) {
  using Lane = hn::TFromD<D>;
  if constexpr (std::is_same_v<T, int64_t> && sizeof(Lane) == 4) {
    const hn::Repartition<T, D> wide;
    constexpr int64_t kHalf = hn::MaxLanes(wide);
    return hn::ConcatEven(d, hn::BitCast(d, load_some(wide, from + kHalf, HWY_MAX(count - kHalf, 0))),
                          hn::BitCast(d, load_some(wide, from, count)));
  } else if constexpr (sizeof(Lane) == 8 && sizeof(T) < 8) {
    return hn::PromoteTo(d, load_some(hn::Rebind<hwy::MakeNarrow<Lane>, D>(), from, count));
  } else {
    return load_n(d, from, count);
  }
}

template <class D, class T>
HWY_INLINE void store_some(hn::Vec<D> value, D d, T* to, int64_t count) {
  using Lane = hn::TFromD<D>;
  if constexpr (std::is_same_v<T, int64_t> && sizeof(Lane) == 4) {
    const hn::Repartition<T, D> wide;
    constexpr int64_t kHalf = hn::MaxLanes(wide);
    store_n(hn::PromoteLowerTo(wide, value), wide, to, count);
    store_n(hn::PromoteUpperTo(wide, value), wide, to + kHalf, HWY_MAX(count - kHalf, 0));
  } else if constexpr (sizeof(Lane) == 8 && sizeof(T) < 8) {
    const hn::Rebind<hwy::MakeNarrow<Lane>, D> narrower;
    store_n(hn::DemoteTo(narrower, value), narrower, to, count);
  } else {
    store_n(value, d, to, count);
  }
}

// An operand whose elements have type T. With kExact, the values stored are known to fit it.
template <class T, bool kExact = false>
struct Elements {
  HWY_INLINE T* at(int64_t offset) const {
    return reinterpret_cast<T*>(operand.address + offset * sizeof(T));
  }
  // The elements from an offset on. The compiler must keep that address, or it would want a register for each
  // tap.
  HWY_INLINE Elements from(int64_t offset) const {
    uintptr_t address = operand.address + offset * sizeof(T);
    asm("" : "+r"(address));
    return {{address, operand.dtype}};
  }
  // Prefetches as many cache lines as `count` elements fill.
  HWY_INLINE void fetch(int64_t offset, int64_t count, int64_t bytes_ahead) const {
    HWY_UNROLL(4)
    for (size_t done = 0; done < count * sizeof(T); done += kCacheLine)
      prefetch(at(offset), bytes_ahead + done);
  }

  template <class D>
  HWY_INLINE auto load(D /*d*/, int64_t offset, int64_t count) const {
    return load_some(LanesFor<D, T>(), at(offset), count);
  }
  template <class V>
  HWY_INLINE void store(V value, int64_t offset, int64_t count) const {
    store_some(value, hn::DFromV<V>(), at(offset), count);
  }

  // Two vectors as a pair: the even elements, and the odd ones. bfloat16 widens so without a shuffle.
  template <class D>
  HWY_INLINE auto load_pair(D d, int64_t offset) const {
    constexpr int64_t kAll = hn::MaxLanes(D());
    if constexpr (std::is_same_v<T, BFloat16>) {
      const hn::RebindToUnsigned<D> du;
      const auto* bits = reinterpret_cast<const uint16_t*>(at(offset));
      const auto both = hn::BitCast(du, hn::LoadU(hn::Repartition<uint16_t, D>(), bits));
      return std::array{hn::BitCast(d, hn::ShiftLeft<16>(both)),
                        hn::BitCast(d, hn::And(both, hn::Set(du, 0xFFFF0000)))};
    } else {
      const LanesFor<D, T> lanes;
      const auto low = load(d, offset, kAll);
      const auto high = load(d, offset + kAll, kAll);
      return std::array{hn::ConcatEven(lanes, high, low), hn::ConcatOdd(lanes, high, low)};
    }
  }
  template <class V>
  HWY_INLINE void store_pair(V even, V odd, int64_t offset) const {
    using D = hn::DFromV<V>;
    constexpr int64_t kAll = hn::MaxLanes(D());
    if constexpr (std::is_same_v<T, BFloat16>) {
      const hn::RebindToUnsigned<D> du;
      const auto bits = [&](V value) SIMD_INLINE {
        return kExact ? hn::BitCast(du, value) : round_result_to_bfloat16(D(), value);
      };
      const auto both = hn::OrAnd(hn::ShiftRight<16>(bits(even)), bits(odd), hn::Set(du, 0xFFFF0000));
      const hn::Repartition<uint16_t, D> d16;
      hn::StoreU(hn::BitCast(d16, both), d16, reinterpret_cast<uint16_t*>(at(offset)));
    } else {
      store(hn::InterleaveWholeLower(D(), even, odd), offset, kAll);
      store(hn::InterleaveWholeUpper(D(), even, odd), offset + kAll, kAll);
    }
  }

  PoolOperand operand;
};

// The 16-bit types take a call, which keeps the microkernels small.
template <>
struct Elements<AnyFloat> {
  using D = Tag<double>;

  HWY_INLINE Elements from(int64_t offset) const { return {operand, origin + offset}; }
  HWY_INLINE void fetch(int64_t /*offset*/, int64_t /*count*/, int64_t /*bytes_ahead*/) const {}
  HWY_INLINE hn::Vec<D> load(D d, int64_t offset, int64_t count) const {
    offset += origin;
    if (operand.dtype == DType::float32) return Elements<float>{operand}.load(d, offset, count);
    if (operand.dtype == DType::float64) return Elements<double>{operand}.load(d, offset, count);
    return load_short(operand, offset, count);
  }
  HWY_INLINE void store(hn::Vec<D> value, int64_t offset, int64_t count) const {
    offset += origin;
    if (operand.dtype == DType::float32) return Elements<float>{operand}.store(value, offset, count);
    if (operand.dtype == DType::float64) return Elements<double>{operand}.store(value, offset, count);
    store_short(value, operand, offset, count);
  }

  static HWY_NOINLINE hn::Vec<D> load_short(PoolOperand from, int64_t offset, int64_t count) {
    if (from.dtype == DType::float16) return Elements<Float16>{from}.load(D(), offset, count);
    return Elements<BFloat16>{from}.load(D(), offset, count);
  }
  static HWY_NOINLINE void store_short(hn::Vec<D> value, PoolOperand to, int64_t offset, int64_t count) {
    if (to.dtype == DType::float16) return Elements<Float16>{to}.store(value, offset, count);
    Elements<BFloat16>{to}.store(value, offset, count);
  }

  PoolOperand operand;
  int64_t origin = 0;
};

// The sums of kCount vectors. walk(add) calls add(with_term) for each term, which replaces the running sums
// with with_term(sums). If kLong, each full block of terms goes into a compensated total.
template <class D, size_t kCount, bool kLong, class Walk>
HWY_INLINE auto running_sum(const Walk& walk) {
  constexpr int64_t kAll = hn::MaxLanes(D());
  auto sums = repeated<kCount>(hn::Zero(D()));
  if constexpr (kLong) {
    std::array<hn::TFromD<D>, kCount * kAll> totals, carries;
    uint64_t terms = 0;
    const auto close_block = [&](bool first) SIMD_INLINE {
      HWY_UNROLL(4)
      for (size_t i = 0; i < kCount; ++i) {
        if (first) {
          hn::StoreU(sums[i], D(), &totals[i * kAll]);
          hn::StoreU(hn::Zero(D()), D(), &carries[i * kAll]);
        } else {
          add_compensated(D(), sums[i], &totals[i * kAll], &carries[i * kAll]);
        }
        sums[i] = hn::Zero(D());
      }
    };
    walk([&](const auto& with_term) SIMD_INLINE {
      sums = with_term(sums);
      if (HWY_UNLIKELY(++terms % kMostPlainTerms == 0)) close_block(terms == kMostPlainTerms);
    });
    if (HWY_UNLIKELY(terms >= kMostPlainTerms)) {
      close_block(false);
      HWY_UNROLL(4)
      for (size_t i = 0; i < kCount; ++i) sums[i] = hn::LoadU(D(), &totals[i * kAll]);
    }
  } else {
    walk([&](const auto& with_term) SIMD_INLINE { sums = with_term(sums); });
  }
  // A copy, because a local that is returned by name lives in the caller's memory.
  return each([](auto sum) SIMD_INLINE { return sum; }, sums);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
