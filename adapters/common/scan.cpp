#include "adapters/common/scan.hpp"

#include <hwy/base.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

namespace kernels::adapters {
namespace {

constexpr int64_t kTaskElements = 1 << 16;

// Whether (bits & mask) + addend has its top bit set for any element. That form needs no comparison, so it is
// vectorised on any CPU.
struct Scan {
  const View& tensor;
  uint64_t mask, addend;
  std::atomic<bool> found = false;

  template <class Bits>
  static void task(void* self, size_t index) {
    Scan& scan = *static_cast<Scan*>(self);
    const auto begin = static_cast<int64_t>(index) * kTaskElements;
    const int64_t end = std::min(begin + kTaskElements, scan.tensor.shape.product());
    const auto* bytes = static_cast<const std::byte*>(scan.tensor.data);
    const auto mask = static_cast<Bits>(scan.mask), addend = static_cast<Bits>(scan.addend);
    Bits seen = 0;
    for (int64_t i = begin; i < end; ++i) {
      Bits bits;
      std::memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
      seen |= static_cast<Bits>((bits & mask) + addend);
    }
    if (std::countl_zero(seen) == 0) scan.found = true;
  }

  bool run(const KernelsThreadPool& pool) {
    const size_t width = size_of(tensor.dtype), tasks = (tensor.shape.product() - 1) / kTaskElements + 1;
    const KernelsTask body = width == 8 ? task<uint64_t> : width == 4 ? task<uint32_t> : task<uint16_t>;
    tasks == 1 ? body(this, 0) : pool.parallel_for(pool.context, tasks, body, this);
    return found;
  }
};

uint64_t magnitude_mask(DType dtype) { return (uint64_t{1} << (8 * size_of(dtype) - 1)) - 1; }

// A finite magnitude stays finite.
template <class Float>
uint64_t bits_as(double magnitude) {
  const auto largest = hwy::ConvertScalarTo<double>(hwy::HighestValue<Float>());
  return hwy::BitCastScalar<hwy::MakeUnsigned<Float>>(
      hwy::ConvertScalarTo<Float>(std::isinf(magnitude) ? magnitude : std::min(magnitude, largest)));
}

uint64_t bits_of(double magnitude, DType dtype) {
  if (dtype == DType::float16) return bits_as<hwy::float16_t>(magnitude);
  if (dtype == DType::bfloat16) return bits_as<hwy::bfloat16_t>(magnitude);
  return dtype == DType::float32 ? bits_as<float>(magnitude) : bits_as<double>(magnitude);
}

}  // namespace

bool has_magnitude_above(const View& floats, double limit, const KernelsThreadPool& pool) {
  if (is_declined()) return false;
  const uint64_t mask = magnitude_mask(floats.dtype);
  return Scan{floats, mask, mask - bits_of(limit, floats.dtype)}.run(pool);
}

bool has_zero(const View& floats, const KernelsThreadPool& pool) {
  return !is_declined() && Scan{floats, magnitude_mask(floats.dtype), UINT64_MAX}.run(pool);
}

bool has_negative(const View& integers, const KernelsThreadPool& pool) {
  return !is_declined() && Scan{integers, UINT64_MAX, 0}.run(pool);
}

}  // namespace kernels::adapters
