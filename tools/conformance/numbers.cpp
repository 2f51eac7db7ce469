#include "conformance/numbers.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace kernels::conformance {
namespace {

// Highway converts through float32, which would round twice. So a number is rounded to the dtype first.
template <class Bits, DType kDType>
struct Short {
  Bits bits;

  Short() = default;
  explicit Short(double value)
      : bits(hwy::ConvertScalarTo<Bits>(static_cast<float>(precision_of(kDType).round(value)))) {}
  explicit operator double() const { return hwy::ConvertScalarTo<float>(bits); }
};
using Float16 = Short<hwy::float16_t, DType::float16>;
using BFloat16 = Short<hwy::bfloat16_t, DType::bfloat16>;

// Calls `use` with a number of the type that the dtype is made of.
template <class Use>
auto with_number(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::float16:
      return use(Float16{});
    case DType::bfloat16:
      return use(BFloat16{});
    case DType::float32:
    case DType::complex64:
      return use(float{});
    case DType::float64:
    case DType::complex128:
      return use(double{});
    case DType::bool_:
      return use(bool{});
    default:
      const size_t size = size_of(dtype);
      return size == 1   ? use(int8_t{})
             : size == 2 ? use(int16_t{})
             : size == 4 ? use(int32_t{})
                         : use(int64_t{});
  }
}

}  // namespace

bool is_same(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

Array::Array(DType type, Shape extents) : dtype(type), shape(std::move(extents)) {
  bytes.resize(Tensor(nullptr, dtype, shape).size() * size_of(dtype));
}

Array::Array(DType type, Shape extents, const std::vector<double>& numbers)
    : Array(type, std::move(extents)) {
  if (numbers.size() != count()) throw Error(KERNELS_INVALID_ARGUMENT, "the numbers do not fill the shape");
  with_number(dtype, [&]<class T>(T number) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      number = static_cast<T>(numbers[i]);
      std::memcpy(&bytes[i * sizeof number], &number, sizeof number);
    }
  });
}

size_t Array::count() const {
  return bytes.size() / with_number(dtype, [](auto number) { return sizeof number; });
}

std::vector<double> Array::numbers() const {
  std::vector<double> all(count());
  // A kernel may have left any byte in a bool.
  with_number(dtype == DType::bool_ ? DType::int8 : dtype, [&](auto number) {
    for (size_t i = 0; i < all.size(); ++i) {
      std::memcpy(&number, &bytes[i * sizeof number], sizeof number);
      all[i] = static_cast<double>(number);
    }
  });
  return all;
}

Tensor Array::tensor() { return *this ? Tensor(bytes.data(), dtype, shape) : Tensor(); }

double Precision::largest() const { return std::ldexp(2 - std::ldexp(1, 1 - digits), highest_exponent); }

double Precision::smallest() const { return std::ldexp(1, lowest_exponent + 1 - digits); }

double Precision::round(double value) const {
  if (!std::isfinite(value) || digits == std::numeric_limits<double>::digits) return value;
  // Adding a power of two so large that its last place is this format's makes the hardware round.
  const int exponent = static_cast<int>(std::bit_cast<uint64_t>(std::abs(value)) >> 52U) - 1023;
  if (exponent > highest_exponent) return value * std::numeric_limits<double>::infinity();
  const auto power = [](int n) { return std::bit_cast<double>(static_cast<uint64_t>(n + 1023) << 52U); };
  const double shift = power(std::max(exponent, lowest_exponent) + 53 - digits);
  const double rounded = std::abs(value) + shift - shift;
  return std::copysign(
      rounded < power(highest_exponent + 1) ? rounded : std::numeric_limits<double>::infinity(), value);
}

double largest_finite(const std::vector<double>& numbers) {
  double largest = 0;
  for (const double number : numbers) {
    if (std::isfinite(number)) largest = std::max(largest, std::abs(number));
  }
  return largest;
}

bool is_floating(DType dtype) { return (kFloats | kComplexes).contains(dtype); }

Precision precision_of(DType dtype) {
  if (dtype == DType::float16) return {11, -14, 15};
  if (dtype == DType::bfloat16) return {8, -126, 127};
  if (dtype == DType::float32 || dtype == DType::complex64) return {24, -126, 127};
  return {53, -1022, 1023};
}

DType widened(DType dtype) {
  return kFloats.contains(dtype) ? DType::float64 : kComplexes.contains(dtype) ? DType::complex128 : dtype;
}

}  // namespace kernels::conformance
