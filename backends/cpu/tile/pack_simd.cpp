#include "tile/pack.hpp"

#include "platform/machine.hpp"

#define HWY_TARGET_INCLUDE "tile/pack_simd.cpp"
#include <hwy/foreach_target.h>

#include "tile/loops.hpp"
#include "tile/transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// The lower half of a pair of bfloat16 values. Stores take a widened bfloat16, and find the half zero.
enum class LowerHalf : uint32_t {};

template <class D>
HWY_INLINE void store_n(hn::Vec<D> value, D /*d*/, LowerHalf* to, int64_t count) {
  const hn::RebindToUnsigned<D> du;
  auto* pairs = reinterpret_cast<uint32_t*>(to);
  count = HWY_MIN(count, static_cast<int64_t>(hn::MaxLanes(du)));
  store_lanes(hn::Or(hn::LoadN(du, pairs, count), hn::ShiftRight<16>(hn::BitCast(du, value))), du, pairs,
              count);
}

template <class D>
HWY_INLINE void store(hn::Vec<D> value, D /*d*/, LowerHalf* to) {
  const hn::RebindToUnsigned<D> du;
  auto* pairs = reinterpret_cast<uint32_t*>(to);
  hn::StoreU(hn::Or(hn::LoadU(du, pairs), hn::ShiftRight<16>(hn::BitCast(du, value))), du, pairs);
}

namespace {

template <class T>
constexpr int64_t kSide = kBlockLanes<Compute<T>>;

// Follows a few rows at a time of the side whose rows lie further apart, so that prefetchers see streams.
template <class D, class From, class To>
HWY_NOINLINE HWY_FLATTEN void transpose(D d, const From* from, To* to, BlockAxis written, BlockAxis read,
                                        BlockAxis outer) {
  BlockAxis across = written, along = read;
  int64_t across_size = hn::MaxLanes(d), along_size = kSide<From>;
  if (read.to > written.from) {
    std::swap(across, along);
    std::swap(across_size, along_size);
  }
  cover(across.count, across_size, [&](int64_t i) HWY_ATTR {
    for_each_row(from + i * across.from, to + i * across.to, outer, {},
                 [&](const From* in, To* out) HWY_ATTR {
                   cover(along.count, along_size, [&](int64_t k) HWY_ATTR {
                     const Squares<D> columns = load_columns(d, in + k * along.from, written.from);
                     HWY_UNROLL(4)
                     for (int64_t j = 0; j < kSide<From>; ++j)
                       store(columns[j], d, out + k * along.to + j * read.to);
                   });
                 });
  });
}

// A transposition in which one side's run is too short for a block, but goes on along the outer axis, as the
// few taps of a filter go on in the next channel. The other side's rows are then unevenly spaced, and are
// listed.
template <class From, class To>
HWY_NOINLINE HWY_FLATTEN void transpose_joined(const From* from, To* to, BlockAxis written, BlockAxis read,
                                               BlockAxis outer) {
  constexpr int64_t kListed = 64;
  const hn::FixedTag<Compute<From>, kSide<From>> d;
  const bool joins_read = read.count < kSide<From>;
  const int64_t run = joins_read ? read.count : written.count, joined = run * outer.count;
  const int64_t length = std::min(joined, kListed), others = joins_read ? written.count : read.count;
  std::array<int64_t, kListed> listed;
  cover(joined, length, [&](int64_t first) HWY_ATTR {
    for (int64_t i = 0, at = first % run, part = first / run; i < length; ++i) {
      listed[i] = joins_read ? at * read.to + part * outer.to : at * written.from + part * outer.from;
      if (++at == run) std::tie(at, part) = std::pair(0, part + 1);
    }
    cover(others, kSide<From>, [&](int64_t other) HWY_ATTR {
      cover(length, kSide<From>, [&](int64_t i) HWY_ATTR {
        Squares<std::remove_const_t<decltype(d)>> lines;
        unroll<kSide<From>>([&](int j) SIMD_INLINE {
          lines[j] =
              load(d, from + (joins_read ? (other + j) * written.from + first + i : listed[i + j] + other));
        });
        transpose_squares(d, lines);
        unroll<kSide<From>>([&](int j) SIMD_INLINE {
          store(lines[j], d, to + (joins_read ? listed[i + j] + other : (other + j) * read.to + first + i));
        });
      });
    });
  });
}

// Separates the even and the odd elements of rows, which go `pitch` apart.
template <class From>
HWY_NOINLINE HWY_FLATTEN void deinterleave(const From* from, Compute<From>* to, int64_t pairs, int64_t pitch,
                                           BlockAxis rows) {
  const Tag<From> d;
  for_each_row(from, to, rows, {}, [&](const From* in, auto* out) HWY_ATTR {
    cover(pairs, kLanes<From>, [&](int64_t i) HWY_ATTR {
      const auto lower = load(d, in + 2 * i), upper = load(d, in + 2 * i + kLanes<From>);
      store(hn::ConcatEven(d, upper, lower), d, out + i);
      store(hn::ConcatOdd(d, upper, lower), d, out + pitch + i);
    });
  });
}

// For rows of two vectors or more, on a CPU that rounds to bfloat16 by itself.
HWY_NOINLINE HWY_FLATTEN void round_rows(const float* from, BFloat16* to, int64_t length, BlockAxis middle,
                                         BlockAxis outer) {
  const Tag<float> d;
  for_each_row(from, to, middle, outer, [&](const float* in, BFloat16* out) HWY_ATTR {
    cover(length, 2 * kLanes<float>, [&](int64_t i) HWY_ATTR {
      store_two(load(d, in + i), load(d, in + i + kLanes<float>), d, out + i, true);
    });
  });
}

template <class From, class To>
void copy(const void* source, void* target, BlockAxis inner, BlockAxis middle, BlockAxis outer) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  const Tag<From> d;
  if (inner.to == 1 && inner.from == 1) {
    if constexpr (std::is_same_v<To, BFloat16>) {
      if (inner.count >= 2 * kLanes<From> && machine().has_bfloat16_dot)
        return round_rows(from, to, inner.count, middle, outer);
    }
    return for_each_row(from, to, middle, outer,
                        [&](const From* row, To* out) HWY_ATTR { convert_row(row, out, inner.count); });
  }
  if (inner.to == 1 && inner.from == 0) {
    return for_each_row(from, to, middle, outer, [&](const From* row, To* out) HWY_ATTR {
      const auto value = hn::Set(d, load_one(row));
      for (int64_t i = 0; i < inner.count; i += kLanes<From>) store_n(value, d, out + i, inner.count - i);
    });
  }
  if (inner.to == 1 && middle.from == 1) {
    if constexpr (std::is_same_v<To, Compute<From>>) {
      if (inner.from == 2 && middle.count == 2 && inner.count >= kLanes<From>)
        return deinterleave(from, to, inner.count, middle.to, outer);
    }
    if constexpr (sizeof(From) > 2) {
      if (inner.count > 1 && inner.count <= kMostInterleaved && middle.to == inner.count &&
          middle.count >= kSide<From>) {
        return with_widest<From, kSide<From>>(middle.count, [&](auto part) HWY_ATTR {
          interleave(part, from, to, inner, middle.count, outer);
        });
      }
    }
    if (std::min(inner.count, middle.count) >= kSide<From>) {
      return with_widest<Compute<From>, kSide<From>>(
          inner.count, [&](auto part) HWY_ATTR { transpose(part, from, to, inner, middle, outer); });
    }
    const bool goes_on = middle.count < kSide<From> ? outer.from == middle.count : outer.to == inner.count;
    if (goes_on && std::max(inner.count, middle.count) >= kSide<From> &&
        std::min(inner.count, middle.count) * outer.count >= kSide<From>)
      return transpose_joined(from, to, inner, middle, outer);
  }
  if (inner.count < 8 && middle.count > inner.count) std::swap(inner, middle);
  for_each_row(from, to, middle, outer, [&](const From* row, To* out) HWY_ATTR {
    for (int64_t i = 0; i < inner.count; ++i) store_one(load_one(row + i * inner.from), out + i * inner.to);
  });
}

// Adds the source to the target, or with kReplaces, copies it to where the target is NaN.
template <class T, bool kReplaces>
void combine(const void* source, void* target, BlockAxis inner, BlockAxis middle, BlockAxis outer) {
  const auto combine_at = [](auto d, const T* from, T* to) HWY_ATTR {
    const auto own = hn::LoadU(d, to), other = hn::LoadU(d, from);
    hn::StoreU(kReplaces ? hn::IfThenElse(hn::IsNaN(own), other, own) : hn::Add(own, other), d, to);
  };
  if (inner.count < middle.count && inner.count < kLanes<T>) std::swap(inner, middle);
  const int64_t whole = inner.from == 1 && inner.to == 1 ? inner.count / kLanes<T> * kLanes<T> : 0;
  for_each_row(static_cast<const T*>(source), static_cast<T*>(target), middle, outer,
               [&](const T* row, T* out) HWY_ATTR {
                 for (int64_t i = 0; i < whole; i += kLanes<T>) combine_at(Tag<T>(), row + i, out + i);
                 for (int64_t i = whole; i < inner.count; ++i)
                   combine_at(hn::CappedTag<T, 1>(), row + i * inner.from, out + i * inner.to);
               });
}

}  // namespace

BlockCopier::Routine copy_routine(DType from, DType to) {
  const bool widens = size_of(from) == 2;
  return with_float_type(widens ? from : to, [&]<class T>(std::type_identity<T>) {
    return widens ? copy<T, Compute<T>> : copy<Compute<T>, T>;
  });
}

BlockCopier::Routine completing_routine() {
  if constexpr (kHasPairs) return copy<BFloat16, LowerHalf>;
  return nullptr;  // only a paired product needs it
}

BlockCopier::Routine combining_routine(DType dtype, bool replaces) {
  return with_compute_type(
      dtype, [&]<class T>(std::type_identity<T>) { return replaces ? combine<T, true> : combine<T, false>; });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

BlockCopier BlockCopier::copying(DType from, DType to) {
  return {KERNELS_DISPATCH(copy_routine)(from, to), from, to};
}

BlockCopier BlockCopier::completing_pairs() {
  return {KERNELS_DISPATCH(completing_routine)(), DType::bfloat16, DType::float32};
}

BlockCopier BlockCopier::adding(DType compute_type) {
  return {KERNELS_DISPATCH(combining_routine)(compute_type, false), compute_type, compute_type};
}

BlockCopier BlockCopier::replacing_nans(DType compute_type) {
  return {KERNELS_DISPATCH(combining_routine)(compute_type, true), compute_type, compute_type};
}

}  // namespace kernels::cpu
#endif
