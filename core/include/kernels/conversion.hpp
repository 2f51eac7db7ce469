// The rules by which the pass `convert` turns one number into another, for its kernels to call.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace kernels::plugin {

// Rounds so that a later rounding to 16 bits is as right as a single one: an inexact result is made odd.
constexpr float round_to_odd(float value) { return value; }
constexpr float round_to_odd(double value) {
  const auto rounded = static_cast<float>(value);
  const auto bits = std::bit_cast<uint32_t>(rounded);
  const double excess = value < 0 ? value - rounded : rounded - value;
  return std::bit_cast<float>(bits % 2 != 0 ? bits : excess > 0 ? bits - 1 : excess < 0 ? bits + 1 : bits);
}
constexpr float round_to_odd(int64_t value) {
  constexpr int64_t kLowBits = 0xFFF, kExactBelow = int64_t{1} << 53;
  const bool is_rounded = (value >= kExactBelow || value < -kExactBelow) && (value & kLowBits) != 0;
  return round_to_odd(static_cast<double>(is_rounded ? (value & ~kLowBits) | 0x800 : value));
}

// A bool in memory, where any byte but 0 is true.
struct Flag {
  uint8_t byte;

  constexpr explicit operator int64_t() const { return byte != 0 ? 1 : 0; }
};

// To a Flag, an integer, a float or a double, from an int64_t, a float or a double.
template <class To, class From>
constexpr To converted(From value) {
  if constexpr (std::is_same_v<To, Flag>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To kLeast = std::numeric_limits<To>::min(), kMost = std::numeric_limits<To>::max();
    if (value >= static_cast<From>(kMost)) return kMost;
    if (value > static_cast<From>(kLeast)) return static_cast<To>(value);
    return value < 0 ? kLeast : 0;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace kernels::plugin
