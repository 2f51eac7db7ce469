// Dense host tensors of any dtype, and their values as doubles.
#pragma once

#include <kernels/kernels.hpp>

namespace kernels::conformance {

using Bytes = std::vector<std::byte>;

// Many times quicker than ==, which compares one std::byte at a time.
bool is_same(const Bytes& a, const Bytes& b);

// A row-major tensor that owns its data. A complex element counts as two numbers.
struct Array {
  DType dtype = DType::any;
  Shape shape;
  Bytes bytes;

  Array() = default;
  Array(DType type, Shape extents);
  // Rounds the numbers to the dtype.
  Array(DType type, Shape extents, const std::vector<double>& numbers);

  // False for an absent tensor.
  explicit operator bool() const { return dtype != DType::any; }
  size_t count() const;
  std::vector<double> numbers() const;
  Tensor tensor();
};

struct Precision {
  int digits;            // binary ones, the leading one included
  int lowest_exponent;   // of a normal number
  int highest_exponent;  // likewise

  double largest() const;
  double smallest() const;
  // To the nearest, and ties to even.
  double round(double value) const;
};

// The largest magnitude that is not an infinity or NaN.
double largest_finite(const std::vector<double>& numbers);

bool is_floating(DType dtype);  // complex ones included
Precision precision_of(DType dtype);
// The most precise dtype of the same kind.
DType widened(DType dtype);

}  // namespace kernels::conformance
