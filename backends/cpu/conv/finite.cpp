#include "conv/finite.hpp"

#include <atomic>

#define HWY_TARGET_INCLUDE "conv/finite.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
bool all_finite(const void* data, int64_t count) {
  const Tag<T> d;
  auto differences = hn::Zero(d);  // x - x is zero for just the finite values
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const auto values = load_n(d, static_cast<const T*>(data) + i, count - i);
    differences = hn::Or(differences, hn::Sub(values, values));
  }
  return hn::AllFalse(d, hn::IsNaN(differences));
}

template <class T>
void copy(const void* from, void* to, int64_t begin, int64_t end, double factor) {
  const Tag<T> d;
  const auto scale = hn::Set(d, static_cast<Compute<T>>(factor));
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    const auto values = load_n(d, static_cast<const T*>(from) + i, end - i);
    store_n(hn::IfThenElseZero(hn::IsFinite(values), hn::Mul(values, scale)), d, static_cast<T*>(to) + i,
            end - i);
  }
}

template <class T>
void replace_some(Suspects suspects, void* results, const void* others, int64_t begin, int64_t end,
                  double factor) {
  const Tag<T> d;
  const auto scale = hn::Set(d, static_cast<Compute<T>>(factor));
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    const auto own = load_n(d, static_cast<T*>(results) + i, end - i);
    const auto other = hn::Mul(hn::Mul(load_n(d, static_cast<const T*>(others) + i, end - i), scale), scale);
    const auto is_suspect = hn::IsNaN(suspects == Suspects::nans ? own : hn::Sub(own, own));
    store_n(hn::IfThenElse(is_suspect, other, own), d, static_cast<T*>(results) + i, end - i);
  }
}

}  // namespace

FinitenessTest finiteness_loop(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) { return &all_finite<T>; });
}

auto copying_loop(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) { return &copy<T>; });
}

auto replacing_loop(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) { return &replace_some<T>; });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

bool multiplies_padding(const Layer& layer) {
  // The unequal halves of a box are made up with zeros.
  if (layer.paired && layer.direction == Direction::filter_grad) return true;
  return layer.window(kDepth).reads_padding() || layer.window(kHeight).reads_padding() ||
         layer.window(kWidth).reads_padding();
}

FinitenessTest finiteness_test(DType dtype) { return KERNELS_DISPATCH(finiteness_loop)(dtype); }

bool is_finite(const Layer& layer, const void* data, int64_t count) {
  const FinitenessTest all_finite = finiteness_test(layer.dtype);
  const auto element_bytes = static_cast<int64_t>(size_of(layer.dtype));
  std::atomic<bool> finite = true;
  ParallelLoop(layer.threads, count, element_bytes / 2.0).run([&](int64_t begin, int64_t end, int) {
    if (!all_finite(static_cast<const std::byte*>(data) + begin * element_bytes, end - begin)) finite = false;
  });
  return finite;
}

void copy_finite(const Layer& layer, const void* from, void* to, int64_t count, double factor) {
  const auto copy = KERNELS_DISPATCH(copying_loop)(layer.dtype);
  ParallelLoop(layer.threads, count, 2.0 * size_of(layer.dtype)).run([&](int64_t begin, int64_t end, int) {
    copy(from, to, begin, end, factor);
  });
}

void replace(Suspects suspects, const Layer& layer, void* results, const void* others, int64_t count,
             double factor) {
  const auto loop = KERNELS_DISPATCH(replacing_loop)(layer.dtype);
  ParallelLoop(layer.threads, count, 3.0 * size_of(layer.dtype)).run([&](int64_t begin, int64_t end, int) {
    loop(suspects, results, others, begin, end, factor);
  });
}

}  // namespace kernels::cpu
#endif
