// Summation on vectors, plain and compensated (Kahan's), for sums whose error must not grow with their
// length.
#if defined(KERNELS_CPU_SUMMATION) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SUMMATION
#undef KERNELS_CPU_SUMMATION
#else
#define KERNELS_CPU_SUMMATION
#endif

#include "tile/range.hpp"
#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// Adds `term` and `carry` to `total`, and leaves in `carry` what rounding lost. An infinite total carries
// nothing, or it would turn into NaN.
template <class D>
HWY_INLINE void add_compensated(D d, hn::Vec<D> term, hn::TFromD<D>* total, hn::TFromD<D>* carry) {
  const auto before = hn::LoadU(d, total);
  const auto addend = hn::Add(term, hn::LoadU(d, carry));
  const auto after = hn::Add(before, addend);
  hn::StoreU(after, d, total);
  hn::StoreU(hn::IfThenElseZero(hn::IsFinite(after), hn::Sub(addend, hn::Sub(after, before))), d, carry);
}

// The sum of `count` vectors, `step` elements apart. Four chains keep the adders busy.
template <class D, class T>
HWY_INLINE hn::Vec<D> sum_vectors(D d, const T* from, int64_t step, int64_t count) {
  auto a = hn::Zero(d), b = a, c = a, e = a;
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    a = hn::Add(a, load(d, from + i * step));
    b = hn::Add(b, load(d, from + (i + 1) * step));
    c = hn::Add(c, load(d, from + (i + 2) * step));
    e = hn::Add(e, load(d, from + (i + 3) * step));
  }
  for (; i < count; ++i) a = hn::Add(a, load(d, from + i * step));
  return hn::Add(hn::Add(a, b), hn::Add(c, e));
}

// The most vectors that sum_vectors should be given before its result goes to add_compensated.
inline constexpr int64_t kPlainSumVectors = 128;

// Calls visit(offset, count) for the vectors of a range. Only the last may have fewer elements than lanes.
template <class D, class Visit>
HWY_INLINE void for_each_vector(D /*d*/, Range range, const Visit& visit) {
  constexpr int64_t kAll = hn::MaxLanes(D());
  int64_t at = range.begin;
  for (; at + kAll <= range.end; at += kAll) visit(at, kAll);
  if (at < range.end) visit(at, range.end - at);
}

// The sum of the first `count` lanes of term(offset, count), over the vectors of a row.
template <class D, class Term>
HWY_INLINE hn::TFromD<D> sum_along_row(D d, int64_t length, const Term& term) {
  constexpr int64_t kAll = hn::MaxLanes(D()), kRun = kPlainSumVectors * kAll;
  const hn::CappedTag<hn::TFromD<D>, 1> one;
  hn::TFromD<D> total = 0, carry = 0;
  for (int64_t first = 0; first < length; first += kRun) {
    // Two chains take the vectors in turn.
    auto sums = hn::Zero(d), others = sums;
    for_each_vector(d, {first, std::min(length, first + kRun)}, [&](int64_t at, int64_t count) SIMD_INLINE {
      const auto own = term(at, count);
      const auto next = hn::Add(sums, count < kAll ? hn::IfThenElseZero(hn::FirstN(d, count), own) : own);
      sums = others;
      others = next;
    });
    const auto sum = hn::ReduceSum(d, hn::Add(sums, others));
    if (length <= kRun) return sum;
    add_compensated(one, hn::Set(one, sum), &total, &carry);
  }
  return total;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
