#include "reference/numbers.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace kernels::reference {
namespace {

// A binary format of 16 bits: a sign, then the exponent, then the fraction.
struct Format {
  int fraction_bits;
  int lowest_exponent;  // of a normal number; subnormal ones share its spacing

  int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }
};

constexpr Format kFloat16{10, -14};
constexpr Format kBFloat16{7, -126};
constexpr int kSign = 0x8000;

double widen(uint16_t bits, Format format) {
  const double sign = (bits & kSign) != 0 ? -1 : 1;
  const int magnitude = bits & ~kSign;
  if (magnitude > format.infinity()) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == format.infinity()) return sign * std::numeric_limits<double>::infinity();
  const int binade = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const int steps = magnitude - (binade << format.fraction_bits);
  return sign * std::ldexp(steps, format.lowest_exponent + binade - format.fraction_bits);
}

// Going through float would round twice.
uint16_t narrow(double value, Format format) {
  const int sign = std::signbit(value) ? kSign : 0;
  if (std::isnan(value)) return format.infinity() | 1 << (format.fraction_bits - 1);
  if (std::isinf(value)) return sign | format.infinity();
  const int exponent = std::max(std::ilogb(value), format.lowest_exponent);
  const double steps = std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent));
  const int magnitude =
      ((exponent - format.lowest_exponent) << format.fraction_bits) + static_cast<int>(steps);
  return sign | std::min(magnitude, format.infinity());
}

template <class T>
T get(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void put(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <class Integer>
Integer truncated(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<Integer>(value);
}

Error no_arithmetic(DType dtype) {
  return {KERNELS_FAILED, std::string("no arithmetic in ") + name_of(dtype)};
}

}  // namespace

double load(const std::byte* address, DType dtype) {
  switch (dtype) {
    case DType::float16:
      return widen(get<uint16_t>(address), kFloat16);
    case DType::bfloat16:
      return widen(get<uint16_t>(address), kBFloat16);
    case DType::float32:
      return get<float>(address);
    case DType::float64:
      return get<double>(address);
    default:
      throw no_arithmetic(dtype);
  }
}

int64_t load_integer(const std::byte* address, DType dtype) {
  switch (dtype) {
    case DType::bool_:
      return get<uint8_t>(address) != 0 ? 1 : 0;
    case DType::uint8:
      return get<uint8_t>(address);
    case DType::int8:
      return get<int8_t>(address);
    case DType::int16:
      return get<int16_t>(address);
    case DType::int32:
      return get<int32_t>(address);
    default:
      return get<int64_t>(address);
  }
}

void store(std::byte* address, DType dtype, double value) {
  switch (dtype) {
    case DType::float16:
      return put(address, narrow(value, kFloat16));
    case DType::bfloat16:
      return put(address, narrow(value, kBFloat16));
    case DType::float32:
      return put(address, static_cast<float>(value));
    case DType::float64:
      return put(address, value);
    case DType::bool_:
      return put(address, value != 0);
    case DType::uint8:
      return put(address, truncated<uint8_t>(value));
    case DType::int8:
      return put(address, truncated<int8_t>(value));
    case DType::int16:
      return put(address, truncated<int16_t>(value));
    case DType::int32:
      return put(address, truncated<int32_t>(value));
    case DType::int64:
      return put(address, truncated<int64_t>(value));
    default:
      throw no_arithmetic(dtype);
  }
}

void store_integer(std::byte* address, DType dtype, int64_t value) {
  if (dtype == DType::bool_) return put(address, value != 0);
  if (dtype == DType::float64) return put(address, static_cast<double>(value));
  if (kIntegers.contains(dtype)) {
    std::memcpy(address, &value, size_of(dtype));
    return;
  }
  // Of the bits that a double cannot hold, a narrower float needs to know only whether any is set.
  constexpr int64_t kLowBits = 0xFFF, kExactBelow = int64_t{1} << 53;
  const bool is_rounded = (value >= kExactBelow || value < -kExactBelow) && (value & kLowBits) != 0;
  store(address, dtype, static_cast<double>(is_rounded ? (value & ~kLowBits) | 0x800 : value));
}

}  // namespace kernels::reference
