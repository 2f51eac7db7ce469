// The vector code that the sweep and the 3x3 loops share. Most of it is orders of lanes that save shuffles:
// pairs of bfloat16 channels, and the windows of a row at stride 2.
#if defined(KERNELS_CPU_POOLING_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOLING_LANES
#undef KERNELS_CPU_POOLING_LANES
#else
#define KERNELS_CPU_POOLING_LANES
#endif

#include <array>
#include <cmath>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// How many bytes ahead a stream is fetched. The CPU's own prefetchers fall behind on several short ones.
inline constexpr int64_t kAhead = 2048;

// The array of make(0), make(1), ..., in registers.
template <int kCount, class Make>
HWY_INLINE auto array_of(const Make& make) {
  std::array<decltype(make(0)), kCount> values;
  HWY_UNROLL(8)
  for (int i = 0; i < kCount; ++i) values[i] = make(i);
  return values;
}

// The earlier value, unless the later one is greater.
template <class V>
HWY_INLINE V later_if_greater(V earlier, V later) {
  // That is how x86 defines its maximum; other CPUs order the two zeros.
  if constexpr (HWY_ARCH_X86) return hn::Max(later, earlier);
  return hn::IfThenElse(hn::Gt(later, earlier), later, earlier);
}

// Where the earlier value wins a maximum in which the first NaN beats every number.
template <class V>
HWY_INLINE auto earlier_wins(V earlier, V later) {
  return hn::Or(hn::Ge(earlier, later), hn::IsNaN(earlier));
}

// Squares can leave float32's range although the 2-norm does not. These tell from their sum.
template <class T>
inline constexpr bool kSquaresLeaveRange = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;

template <class V>
HWY_INLINE auto squares_too_small(V sum) {
  return hn::Lt(sum, hn::Set(hn::DFromV<V>(), 0x1p-90F));
}

template <class V>
HWY_INLINE auto squares_too_large(V sum) {
  return hn::Eq(sum, hn::Set(hn::DFromV<V>(), INFINITY));
}

// The factor that brings the squares of such a sum into range. It is 1 for any other, which so keeps its
// bits.
template <class V>
HWY_INLINE V scale_for_squares(V sum) {
  const hn::DFromV<V> d;
  return hn::IfThenElse(squares_too_small(sum), hn::Set(d, 0x1p90F),
                        hn::IfThenElse(squares_too_large(sum), hn::Set(d, 0x1p-90F), hn::Set(d, 1)));
}

// Whether values to store are known to fit their type.
enum class Rounding { needed, none };

// A vector of bfloat16 widens most cheaply into two parts: its even lanes, and its odd ones.
template <class T, class D>
inline constexpr int kPartsOf = std::is_same_v<T, BFloat16> && std::is_same_v<D, Tag<T>> ? 2 : 1;

template <class D, class T>
HWY_INLINE hn::Vec<D> load_part(D d, const T* from, int part) {
  if constexpr (kPartsOf<T, D> == 2) {
    const hn::RebindToUnsigned<D> du;
    const auto pairs =
        hn::BitCast(du, hn::LoadU(hn::Repartition<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from)));
    return hn::BitCast(d, part == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(du, 0xFFFF0000)));
  } else {
    return load_as(d, from);
  }
}

// Stores part(0), and part(1) if there are two.
template <Rounding kRounding, class D, class T, class Part>
HWY_INLINE void store_parts(const Part& part, D d, T* to) {
  if constexpr (kPartsOf<T, D> == 2) {
    const hn::Repartition<uint16_t, D> d16;
    const auto bits = [&](hn::Vec<D> value) HWY_ATTR {
      return kRounding == Rounding::none ? hn::BitCast(hn::RebindToUnsigned<D>(), value)
                                         : round_result_to_bfloat16(d, value);
    };
    const auto even = hn::BitCast(d16, hn::ShiftRight<16>(bits(part(0))));
    hn::StoreU(hn::OddEven(hn::BitCast(d16, bits(part(1))), even), d16, reinterpret_cast<uint16_t*>(to));
  } else {
    store_as(part(0), d, to);
  }
}

// A vector of neighbouring windows of a row. At stride 2, even lanes hold the first half of the windows and
// odd lanes the second: in that order a tap takes no shuffle across the vector. The first and the last window
// keep their lanes.
template <class T, int kStride>
struct RowLanes {
  using Index = hn::RebindToUnsigned<Tag<T>>;

  static constexpr int64_t window_in(int64_t lane) {
    return kStride == 1 ? lane : lane / 2 + lane % 2 * (kLanes<T> / 2);
  }
  static constexpr int64_t lane_of(int64_t window) {
    return kStride == 1 ? window : window % (kLanes<T> / 2) * 2 + window / (kLanes<T> / 2);
  }

  // Each lane's window, counted from the first.
  static HWY_INLINE hn::Vec<Index> windows() {
    static constexpr auto kWindows = table(window_in);
    return hn::LoadU(Index(), kWindows.data());
  }

  // Tap 0, 1 or 2 of windows that start at `line`.
  static HWY_INLINE Vector<T> tap(const T* line, int64_t x) {
    const Tag<T> d;
    if (kStride == 1) return load(d, line + x);
    if (x == 2) return hn::OddEven(load(d, line + kLanes<T> + 1), load(d, line + 2));
    const Vector<T> low = load(d, line);
    const Vector<T> high = load(d, line + kLanes<T>);
    return x == 0 ? hn::InterleaveEven(d, low, high) : hn::InterleaveOdd(d, low, high);
  }

  template <class V>
  static HWY_INLINE V to_lanes(V in_order) {
    static constexpr auto kFrom = table(window_in);
    return kStride == 1 ? in_order : permuted(in_order, kFrom);
  }
  template <class V>
  static HWY_INLINE V from_lanes(V lanes) {
    static constexpr auto kFrom = table(lane_of);
    return kStride == 1 ? lanes : permuted(lanes, kFrom);
  }
  // Each window gets the value of the one before it, and the first that of the last.
  static HWY_INLINE Vector<T> rotated(Vector<T> lanes) {
    static constexpr auto kFrom =
        table([](int64_t lane) { return lane_of((window_in(lane) + kLanes<T> - 1) % kLanes<T>); });
    return permuted(lanes, kFrom);
  }

 private:
  using Table = std::array<hn::TFromD<Index>, kLanes<T>>;

  template <class Of>
  static constexpr Table table(Of of) {
    Table entries{};
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) entries[lane] = of(lane);
    return entries;
  }
  template <class V>
  static HWY_INLINE V permuted(V value, const Table& from) {
    return hn::TableLookupLanes(value, hn::SetTableIndices(hn::DFromV<V>(), from.data()));
  }
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
