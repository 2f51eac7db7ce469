#include "microkernels/row_products.hpp"

#define HWY_TARGET_INCLUDE "microkernels/row_products.cpp"
#include <hwy/foreach_target.h>

#include "tile/loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Calls visit(d, from, to, count) for each vector of the pixels, or for each pixel where the source has
// gaps, or a target that is only read has.
template <class T, class Target, class Visit>
HWY_INLINE void for_each_piece(const T* source, Target* target, const TapPixels& given, const Visit& visit) {
  const TapPixels pixels = given;  // a copy, which no store can change
  const BlockAxis row = pixels[0];
  for (int64_t i = 0; i < pixels[3].count; ++i) {
    for_each_row(source + i * pixels[3].from, target + i * pixels[3].to, pixels[1], pixels[2],
                 [&](const T* from, Target* to) SIMD_INLINE {
                   int64_t at = 0;
                   if (row.from != 1 || (std::is_const_v<Target> && row.to != 1)) {
                     for (; at < row.count; ++at)
                       visit(hn::CappedTag<T, 1>(), from + at * row.from, to + at * row.to, 1);
                     return;
                   }
                   for (; at + kLanes<T> <= row.count; at += kLanes<T>)
                     visit(Tag<T>(), from + at, to + at * row.to, kLanes<T>);
                   if (at < row.count) visit(Tag<T>(), from + at, to + at * row.to, row.count - at);
                 });
  }
}

template <class T, bool kHasOnePlane>
HWY_NOINLINE HWY_FLATTEN void add_weighted_planes(const WeightedPlanes& given, T* target,
                                                  const TapPixels& pixels) {
  const WeightedPlanes planes = given;
  const auto* const weights = reinterpret_cast<const T*>(planes.weights);
  const T first_weight = *weights;
  const int64_t step = pixels[0].to;
  for_each_piece(reinterpret_cast<const T*>(planes.first), target, pixels,
                 [&](auto d, const T* from, T* to, int64_t count) SIMD_INLINE {
                   auto sum = hn::Mul(hn::Set(d, first_weight), load_n(d, from, count));
                   if constexpr (!kHasOnePlane) {
                     // Four sums take turns, so that none waits for itself.
                     auto second = hn::Zero(d), third = second, fourth = second;
                     for (int64_t i = 1; i < planes.count; ++i) {
                       const auto next = hn::MulAdd(hn::Set(d, weights[i * planes.weight_stride]),
                                                    load_n(d, from + i * planes.stride, count), second);
                       second = std::exchange(third, std::exchange(fourth, std::exchange(sum, next)));
                     }
                     sum = hn::Add(hn::Add(sum, second), hn::Add(third, fourth));
                   }
                   if (hn::MaxLanes(d) == 1) return store(hn::Add(load(d, to), sum), d, to);
                   if (step == 1) return store_n(hn::Add(load_n(d, to, count), sum), d, to, count);
                   std::array<T, kLanes<T>> lanes;
                   hn::StoreU(sum, d, lanes.data());
                   for (int64_t i = 0; i < count; ++i) to[i * step] += lanes[i];
                 });
}

template <class T>
void add_weighted(const WeightedPlanes& planes, std::byte* target, const TapPixels& pixels) {
  (planes.count == 1 ? add_weighted_planes<T, true>
                     : add_weighted_planes<T, false>)(planes, reinterpret_cast<T*>(target), pixels);
}

template <class T>
HWY_FLATTEN long double correlate_planes(const std::byte* source, const std::byte* target,
                                         const TapPixels& pixels) {
  constexpr int64_t kLongestSum = 512;  // of all four sums together
  const Tag<T> wide;
  long double total = 0;
  auto first = hn::Zero(wide), second = first, third = first, fourth = first;
  const auto settle = [&]() SIMD_INLINE {
    total += hn::ReduceSum(wide, hn::Add(hn::Add(first, second), hn::Add(third, fourth)));
    first = second = third = fourth = hn::Zero(wide);
  };
  int64_t terms = 0;
  for_each_piece(reinterpret_cast<const T*>(source), reinterpret_cast<const T*>(target), pixels,
                 [&](auto d, const T* from, const T* to, int64_t count) SIMD_INLINE {
                   const auto read = [&](const T* place) SIMD_INLINE {
                     return hn::ZeroExtendResizeBitCast(wide, d, load_n(d, place, count));
                   };
                   const auto next = hn::MulAdd(read(from), read(to), first);
                   first = std::exchange(second, std::exchange(third, std::exchange(fourth, next)));
                   if (++terms % kLongestSum == 0) settle();
                 });
  settle();
  return total;
}

}  // namespace

RowProducts row_products(DType dtype) {
  return with_compute_type(dtype, []<class T>(std::type_identity<T>) {
    return RowProducts{add_weighted<T>, correlate_planes<T>};
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

RowProducts row_products(DType dtype) { return KERNELS_DISPATCH(row_products)(dtype); }

}  // namespace kernels::cpu
#endif
