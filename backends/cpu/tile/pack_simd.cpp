#include "tile/pack.hpp"

#define HWY_TARGET_INCLUDE "tile/pack_simd.cpp"
#include <hwy/foreach_target.h>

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

// Reads kSide elements from each of as many rows as `d` has lanes, and writes them as kSide vectors.
template <class D, class From, class To>
HWY_INLINE void transpose_tile(D d, const From* from, int64_t from_stride, To* to, int64_t to_stride) {
  const Squares<D> columns = load_columns(d, from, from_stride);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < kSide<From>; ++i) store(columns[i], d, to + i * to_stride);
}

// Visits [0, count) by whole tiles, of which the last may overlap the one before it.
template <class Visit>
HWY_INLINE void for_each_tile(int64_t count, int64_t size, const Visit& visit) {
  for (int64_t i = 0; i < count; i += size) visit(std::min(i, count - size));
}

// Follows a few rows at a time of the side whose rows lie further apart, so that prefetchers see streams.
template <class D, class From, class To>
void transpose(D d, const From* from, To* to, BlockAxis written, BlockAxis read, BlockAxis outer) {
  if constexpr (hn::MaxLanes(D()) > kSide<From>) {
    if (written.count < static_cast<int64_t>(hn::MaxLanes(d)))
      return transpose(hn::Half<D>(), from, to, written, read, outer);
  }
  BlockAxis across = written, along = read;
  int64_t across_size = hn::MaxLanes(D()), along_size = kSide<From>;
  if (read.to > written.from) {
    std::swap(across, along);
    std::swap(across_size, along_size);
  }
  for_each_tile(across.count, across_size, [&](int64_t i) HWY_ATTR {
    for (int64_t j = 0; j < outer.count; ++j) {
      const From* source = from + i * across.from + j * outer.from;
      To* target = to + i * across.to + j * outer.to;
      for_each_tile(along.count, along_size, [&](int64_t k) HWY_ATTR {
        transpose_tile(d, source + k * along.from, written.from, target + k * along.to, read.to);
      });
    }
  });
}

template <class From, class To, class Visit>
HWY_INLINE void for_each_row(const From* from, To* to, BlockAxis middle, BlockAxis outer,
                             const Visit& visit) {
  for (int64_t i = 0; i < outer.count; ++i) {
    for (int64_t j = 0; j < middle.count; ++j) {
      visit(from + i * outer.from + j * middle.from, to + i * outer.to + j * middle.to);
    }
  }
}

template <class From, class To>
void copy(const void* source, void* target, BlockAxis inner, BlockAxis middle, BlockAxis outer) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  const Tag<From> d;
  if (inner.to == 1 && inner.from == 1) {
    return for_each_row(from, to, middle, outer,
                        [&](const From* row, To* out) HWY_ATTR { convert_row(row, out, inner.count); });
  }
  if (inner.to == 1 && inner.from == 0) {
    return for_each_row(from, to, middle, outer, [&](const From* row, To* out) HWY_ATTR {
      const auto value = hn::Set(d, load_one(row));
      for (int64_t i = 0; i < inner.count; i += kLanes<From>) store_n(value, d, out + i, inner.count - i);
    });
  }
  if (inner.to == 1 && middle.from == 1 && std::min(inner.count, middle.count) >= kSide<From>) {
    return transpose(d, from, to, inner, middle, outer);
  }
  if (inner.count < 8 && middle.count > inner.count) std::swap(inner, middle);
  for_each_row(from, to, middle, outer, [&](const From* row, To* out) HWY_ATTR {
    for (int64_t i = 0; i < inner.count; ++i) store_one(load_one(row + i * inner.from), out + i * inner.to);
  });
}

template <class T>
void add(const void* source, void* target, BlockAxis inner, BlockAxis middle, BlockAxis outer) {
  const Tag<T> d;
  if (inner.count < middle.count && inner.count < kLanes<T>) std::swap(inner, middle);
  const int64_t whole = inner.from == 1 && inner.to == 1 ? inner.count / kLanes<T> * kLanes<T> : 0;
  for_each_row(static_cast<const T*>(source), static_cast<T*>(target), middle, outer,
               [&](const T* row, T* out) HWY_ATTR {
                 for (int64_t i = 0; i < whole; i += kLanes<T>) {
                   hn::StoreU(hn::Add(hn::LoadU(d, out + i), hn::LoadU(d, row + i)), d, out + i);
                 }
                 for (int64_t i = whole; i < inner.count; ++i) out[i * inner.to] += row[i * inner.from];
               });
}

}  // namespace

BlockCopier::Routine copy_routine(DType from, DType to) {
  if (from == DType::float16) return copy<Float16, float>;
  if (from == DType::bfloat16) return copy<BFloat16, float>;
  if (to == DType::float16) return copy<float, Float16>;
  if (to == DType::bfloat16) return copy<float, BFloat16>;
  return to == DType::float32 ? copy<float, float> : copy<double, double>;
}

BlockCopier::Routine completing_routine() { return copy<BFloat16, LowerHalf>; }

BlockCopier::Routine add_routine(DType dtype) { return dtype == DType::float32 ? add<float> : add<double>; }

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
  return {KERNELS_DISPATCH(add_routine)(compute_type), compute_type, compute_type};
}

}  // namespace kernels::cpu
#endif
