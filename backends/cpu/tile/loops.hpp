// The loops that copies share.
#if defined(KERNELS_CPU_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_LOOPS
#undef KERNELS_CPU_LOOPS
#else
#define KERNELS_CPU_LOOPS
#endif

#include "tile/block.hpp"
#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// Calls visit(start) for pieces of `width` that cover [0, count). The last may overlap the one before it, so
// `count` is at least `width`.
template <class Visit>
HWY_INLINE void cover(int64_t count, int64_t width, const Visit& visit) {
  for (int64_t at = 0; at < count - width; at += width) visit(at);
  visit(count - width);
}

// Calls visit(d) with the widest vector of kLeast lanes or more that `count` lanes fill, if there is one.
// Each width that is tried is 1 / kShrink of the one before.
template <class Lane, int64_t kLeast = 1, int64_t kShrink = 2, int64_t kWidth = HWY_MAX_BYTES / sizeof(Lane),
          class Visit>
HWY_INLINE void with_widest(int64_t count, const Visit& visit) {
  if (count >= kWidth) return visit(hn::CappedTag<Lane, kWidth>());
  if constexpr (kWidth > kLeast)
    with_widest<Lane, kLeast, kShrink, HWY_MAX(kWidth / kShrink, kLeast)>(count, visit);
}

// Calls visit(from, to) at each position of two axes.
template <class From, class To, class Visit>
HWY_INLINE void for_each_row(const From* from, To* to, BlockAxis middle, BlockAxis outer,
                             const Visit& visit) {
  for (int64_t i = 0; i < outer.count; ++i) {
    for (int64_t j = 0; j < middle.count; ++j) {
      visit(from + i * outer.from + j * middle.from, to + i * outer.to + j * middle.to);
    }
  }
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
