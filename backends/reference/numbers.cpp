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
  return dtype == DType::int32 ? get<int32_t>(address) : get<int64_t>(address);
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
    case DType::int32:
      return put(address, static_cast<int32_t>(value));
    case DType::int64:
      return put(address, static_cast<int64_t>(value));
    default:
      throw no_arithmetic(dtype);
  }
}

}  // namespace kernels::reference
