// The steps of an elementwise program that are not plain functions: the loop that is fused by hand, and the
// sums.
#include "microkernels/program_loops.hpp"

#include "platform/machine.hpp"

#define HWY_TARGET_INCLUDE "microkernels/program_loops.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// No vector overlaps another, since the result may be the memory of an argument.
template <class First, class T>
HWY_FLATTEN void clamp_sum(const ClampedSum& given, Extent extent) {
  const ClampedSum rows = given;  // a copy, which no store can change
  const Tag<T> d;
  constexpr int64_t kAll = kLanes<T>;
  const auto least = hn::Set(d, static_cast<Compute<T>>(rows.clamp.least));
  const auto most = hn::Set(d, static_cast<Compute<T>>(rows.clamp.most));
  const bool native = machine().has_bfloat16_dot;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const auto* first = reinterpret_cast<const First*>(rows.first.data + row * rows.first.pitch);
    const auto* second = reinterpret_cast<const T*>(rows.second.data + row * rows.second.pitch);
    auto* out = reinterpret_cast<T*>(rows.result.data + row * rows.result.pitch);
    const auto result = [&](int64_t at, int64_t count) HWY_ATTR {
      auto sum = load_n(d, first + at, count);
      if (rows.second.data != nullptr) sum = hn::Add(sum, load_n(d, second + at, count));
      return lowered_to(raised_to(sum, least), most);
    };
    int64_t at = 0;
    for (; at + 2 * kAll <= extent.columns; at += 2 * kAll)
      store_two(result(at, kAll), result(at + kAll, kAll), d, out + at, native);
    for (; at < extent.columns; at += kAll)
      store_n(result(at, extent.columns - at), d, out + at, extent.columns - at);
  }
}

// Adds the first `count` lanes to totals that lie `step` apart.
template <class T>
HWY_INLINE void add_to_totals(Vector<T> sums, int64_t count, T* totals, int64_t step, int64_t carries) {
  const Tag<T> d;
  if (count >= kLanes<T> && step == 1) return add_compensated(d, sums, totals, totals + carries);
  const hn::CappedTag<T, 1> one;
  HWY_ALIGN std::array<T, kLanes<T>> lanes;
  hn::Store(sums, d, lanes.data());
  for (int64_t lane = 0; lane < std::min(count, kLanes<T>); ++lane, totals += step)
    add_compensated(one, hn::Set(one, lanes[lane]), totals, totals + carries);
}

// Each row adds to one total. The rows' sums are gathered first, so that they are added as vectors.
template <class T>
HWY_INLINE void sum_each_row(VectorRows terms, ChannelTotals to, Extent extent) {
  const Tag<T> d;
  const int64_t advance = terms.advance / int64_t{sizeof(T)};
  const int64_t vectors = extent.columns / kLanes<T>, rest = extent.columns % kLanes<T>;
  std::array<T, 4 * kLanes<T>> sums{};
  for (int64_t first = 0; first < extent.rows; first += std::ssize(sums)) {
    const int64_t rows = std::min(std::ssize(sums), extent.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = reinterpret_cast<const T*>(terms.data + (first + row) * terms.pitch);
      auto sum = rest > 0 ? load_n(d, from + vectors * advance, rest) : hn::Zero(d);
      for (int64_t i = 0; i < vectors; i += kPlainSumVectors)
        sum = hn::Add(sum,
                      sum_vectors(d, from + i * advance, advance, std::min(kPlainSumVectors, vectors - i)));
      sums[row] = hn::ReduceSum(d, sum);
    }
    for (int64_t row = 0; row < rows; row += kLanes<T>)
      add_to_totals(hn::LoadU(d, &sums[row]), rows - row,
                    reinterpret_cast<T*>(to.totals) + (first + row) * to.by_row, to.by_row, to.carries);
  }
}

template <class T>
HWY_FLATTEN void sum_by_channel(VectorRows terms, const ChannelTotals& given, Extent extent) {
  const ChannelTotals to = given;
  if (to.by_column == 0) return sum_each_row<T>(terms, to, extent);
  const Tag<T> d;
  constexpr int64_t kAll = kLanes<T>;
  const int64_t pitch = terms.pitch / int64_t{sizeof(T)}, advance = terms.advance / int64_t{sizeof(T)};
  const int64_t vectors = extent.columns / kAll, rest = extent.columns % kAll;
  // Rows that add to the same totals are summed in registers first.
  const int64_t rows = to.by_row == 0 ? extent.rows : 1;
  for (int64_t row = 0; row < extent.rows; row += rows) {
    const T* from = reinterpret_cast<const T*>(terms.data) + row * pitch;
    T* totals = reinterpret_cast<T*>(to.totals) + row * to.by_row;
    auto tail = hn::Zero(d);
    for (int64_t i = 0; rest > 0 && i < rows; ++i)
      tail = hn::Add(tail, load_n(d, from + i * pitch + vectors * advance, rest));
    for (int64_t i = 0; i * kAll < extent.columns; ++i, totals += kAll * to.by_column)
      add_to_totals(i < vectors ? sum_vectors(d, from + i * advance, pitch, rows) : tail,
                    extent.columns - i * kAll, totals, to.by_column, to.carries);
  }
}

template <class T>
HWY_FLATTEN void keep_largest(VectorRows terms, const ChannelTotals& to, Extent extent) {
  const Tag<T> d;
  const hn::CappedTag<T, 1> one;
  constexpr int64_t kAll = kLanes<T>;
  const int64_t advance = terms.advance / int64_t{sizeof(T)};
  const auto raise_one = [&](T& total, T term) HWY_ATTR {
    total = hn::GetLane(maximum(hn::Set(one, total), hn::Set(one, term)));
  };
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* from = reinterpret_cast<const T*>(terms.data + row * terms.pitch);
    T* totals = reinterpret_cast<T*>(to.totals) + row * to.by_row;
    int64_t at = 0;
    if (to.by_column == 1) {
      for (; at + kAll <= extent.columns; at += kAll, from += advance)
        hn::StoreU(maximum(hn::LoadU(d, totals + at), hn::LoadU(d, from)), d, totals + at);
    } else if (to.by_column == 0 && extent.columns >= kAll) {
      // A sum is NaN if a term is. Infinities of both signs make it NaN too, and the exact loop below then
      // decides.
      auto largest = hn::LoadU(d, from), sum = hn::Zero(d);
      const int64_t vectors = extent.columns / kAll;
      for (int64_t i = 0; i < vectors; ++i) {
        const auto own = hn::LoadU(d, from + i * advance);
        largest = raised_to(largest, own);
        sum = hn::Add(sum, own);
      }
      if (hn::AllFalse(d, hn::IsNaN(sum))) {
        raise_one(*totals, hn::ReduceMax(d, largest));
        std::tie(at, from) = std::pair(vectors * kAll, from + vectors * advance);
      }
    }
    for (; at < extent.columns; ++at, from += advance / kAll) raise_one(totals[at * to.by_column], *from);
  }
}

}  // namespace

SumLoop maximum_loop(DType compute_type) {
  return with_compute_type(compute_type, []<class T>(std::type_identity<T>) { return keep_largest<T>; });
}

ClampedSumLoop clamped_sum_loop(DType first, DType dtype) {
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    return first == dtype ? clamp_sum<T, T> : clamp_sum<Compute<T>, T>;
  });
}

SumLoop sum_loop(DType compute_type) {
  return with_compute_type(compute_type, []<class T>(std::type_identity<T>) { return sum_by_channel<T>; });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

ClampedSumLoop clamped_sum_loop(DType first, DType dtype) {
  return KERNELS_DISPATCH(clamped_sum_loop)(first, dtype);
}

SumLoop sum_loop(DType compute_type) { return KERNELS_DISPATCH(sum_loop)(compute_type); }
SumLoop maximum_loop(DType compute_type) { return KERNELS_DISPATCH(maximum_loop)(compute_type); }

}  // namespace kernels::cpu
#endif
