#include "adapters/pytorch/scan.hpp"

#include <atomic>
#include <cstring>
#include <limits>

namespace kernels::pytorch {
namespace {

// Whether (bits & mask) + addend has its top bit set for any element. That form needs no comparison, so it is
// vectorised on any CPU.
template <class Bits>
bool any_top_bit(const View& tensor, Bits mask, Bits addend) {
  constexpr int64_t kGrain = 1 << 16;
  std::atomic<bool> found = false;
  auto scan = [&](int64_t begin, int64_t end) {
    const auto* bytes = static_cast<const std::byte*>(tensor.data);
    const Bits and_with = mask, then_add = addend;
    Bits seen = 0;
    for (int64_t i = begin; i < end; ++i) {
      Bits bits;
      std::memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
      seen |= static_cast<Bits>((bits & and_with) + then_add);
    }
    if (seen > std::numeric_limits<Bits>::max() / 2) found = true;
  };
  const auto task = [](int64_t begin, int64_t end, void* body) {
    (*static_cast<decltype(scan)*>(body))(begin, end);
  };
  shim.parallel_for(0, tensor.shape.product(), kGrain, task, &scan);
  return found;
}

// A NaN's magnitude is above infinity's, so adding a full mantissa carries into the sign.
template <class Bits>
bool has_nan(const View& floats, unsigned mantissa_bits, bool or_infinity) {
  const Bits addend = (Bits{1} << mantissa_bits) - (or_infinity ? 0 : 1);
  return any_top_bit<Bits>(floats, std::numeric_limits<Bits>::max() / 2, addend);
}

}  // namespace

bool has_nan(const View& floats, bool or_infinity) {
  if (floats.dtype == DType::float64) return has_nan<uint64_t>(floats, 52, or_infinity);
  if (floats.dtype == DType::float32) return has_nan<uint32_t>(floats, 23, or_infinity);
  return has_nan<uint16_t>(floats, floats.dtype == DType::float16 ? 10 : 7, or_infinity);
}

bool has_negative(const View& int64s) { return any_top_bit<uint64_t>(int64s, UINT64_MAX, 0); }

}  // namespace kernels::pytorch
