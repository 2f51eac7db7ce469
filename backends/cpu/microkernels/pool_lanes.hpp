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
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>)
             HWY_ATTR { return std::array{make(int64_t{kIndex})...}; }(std::make_index_sequence<kCount>());
}

// Applies a function to the vectors at each index of some arrays.
template <class Function, class V, size_t kCount, class... Others>
HWY_INLINE auto each(const Function& function, const std::array<V, kCount>& first, const Others&... others) {
  return array_of<kCount>([&](int64_t i) HWY_ATTR { return function(first[i], others[i]...); });
}

template <size_t kCount, class V>
HWY_INLINE std::array<V, kCount> repeated(V value) {
  return array_of<kCount>([&](int64_t) HWY_ATTR { return value; });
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
  HWY_INLINE T* at(int64_t offset) const { return reinterpret_cast<T*>(operand.address + offset * sizeof(T)); }
  // Prefetches as many cache lines as `count` elements fill.
  HWY_INLINE void fetch(int64_t offset, int64_t count, int64_t bytes_ahead) const {
    HWY_UNROLL(4)
    for (size_t done = 0; done < count * sizeof(T); done += kCacheLine) prefetch(at(offset), bytes_ahead + done);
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
      const auto bits = [&](V value) HWY_ATTR {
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

  HWY_INLINE void fetch(int64_t /*offset*/, int64_t /*count*/, int64_t /*bytes_ahead*/) const {}
  HWY_INLINE hn::Vec<D> load(D d, int64_t offset, int64_t count) const {
    if (operand.dtype == DType::float32) return Elements<float>{operand}.load(d, offset, count);
    if (operand.dtype == DType::float64) return Elements<double>{operand}.load(d, offset, count);
    return load_short(operand, offset, count);
  }
  HWY_INLINE void store(hn::Vec<D> value, int64_t offset, int64_t count) const {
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
};

// A running sum of kCount vectors. If kLong, full blocks of terms go into a compensated total.
template <class D, size_t kCount, bool kLong>
class RunningSum {
 public:
  using Values = std::array<hn::Vec<D>, kCount>;

  // The total lives in memory that the caller gives, so that the rest can stay in registers.
  using Spill = std::array<hn::TFromD<D>, kLong ? 2 * kCount * hn::MaxLanes(D()) : 0>;
  HWY_INLINE explicit RunningSum(Spill& spill) : spill_(spill), block_(repeated<kCount>(hn::Zero(D()))) {}

  // Replaces the current block's sums with with_term(sums).
  template <class WithTerm>
  HWY_INLINE void add(const WithTerm& with_term) {
    block_ = with_term(block_);
    if constexpr (kLong) {
      if (HWY_UNLIKELY(++terms_ % kMostPlainTerms == 0)) close_block();
    }
  }

  HWY_INLINE Values result() {
    if constexpr (kLong) {
      if (HWY_UNLIKELY(terms_ >= kMostPlainTerms)) {
        ++terms_;
        close_block();
        return array_of<kCount>([&](int64_t i) HWY_ATTR { return hn::LoadU(D(), total(i)); });
      }
    }
    return block_;
  }

 private:
  static constexpr int64_t kAll = hn::MaxLanes(D());

  HWY_INLINE hn::TFromD<D>* total(int64_t i) { return spill_.data() + 2 * i * kAll; }
  HWY_INLINE void close_block() {
    block_ = array_of<kCount>([&](int64_t i) HWY_ATTR {
      if (terms_ == kMostPlainTerms) {
        hn::StoreU(block_[i], D(), total(i));
        hn::StoreU(hn::Zero(D()), D(), total(i) + kAll);
      } else {
        add_compensated(D(), block_[i], total(i), total(i) + kAll);
      }
      return hn::Zero(D());
    });
  }

  Spill& spill_;
  Values block_;
  uint64_t terms_ = 0;
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
