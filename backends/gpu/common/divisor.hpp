// Index arithmetic without a divide instruction, which GPUs lack.
#pragma once

#include <bit>

#include "common/launch.hpp"

namespace kernels::gpu {

// std::min and std::max take references, which device code cannot bind to a constant.
template <class T>
GPU_INLINE T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
GPU_INLINE T most(T a, T b) {
  return a < b ? b : a;
}

// Divides any non-negative Index by a fixed positive one, with a multiply, an add and a shift (Granlund and
// Montgomery's round-up method).
template <class Index>
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : value_(static_cast<Index>(divisor)), shift_(std::bit_width(static_cast<Word>(divisor - 1))) {
    const auto excess = (Double{1} << shift_) - static_cast<Word>(divisor);
    multiplier_ = static_cast<Word>((excess << kBits) / static_cast<Word>(divisor) + 1);
  }

  GPU_INLINE Index value() const { return value_; }

  GPU_INLINE Index floor(Index dividend) const {
    const auto word = static_cast<Word>(dividend);
    return static_cast<Index>((static_cast<Word>((Double{word} * multiplier_) >> kBits) + word) >> shift_);
  }

  // 0 for a dividend that is not positive.
  GPU_INLINE Index ceil(Index dividend) const { return dividend > 0 ? floor(dividend - 1) + 1 : 0; }

  // Returns the remainder, and leaves the quotient in `rest`: one coordinate of a flat index.
  GPU_INLINE Index take(Index& rest) const {
    const Index whole = rest;
    rest = floor(whole);
    return whole - rest * value_;
  }

 private:
  using Word = std::make_unsigned_t<Index>;
  using Double = std::conditional_t<sizeof(Index) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(Index);

  Index value_ = 1;
  Word multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace kernels::gpu
