// One number in memory, to and from double.
#pragma once

#include <cstddef>
#include <kernels/types.hpp>

namespace kernels::reference {

// `dtype` is a floating-point type.
double load(const std::byte* address, DType dtype);

// `dtype` is one of kIntegers.
int64_t load_integer(const std::byte* address, DType dtype);

// Both take any real dtype, and round once to a float: to the nearest, and ties to even. To an integer, the
// first drops the fraction, stops at the dtype's limits and gives 0 for NaN. The second keeps the low bits.
void store(std::byte* address, DType dtype, double value);
void store_integer(std::byte* address, DType dtype, int64_t value);

}  // namespace kernels::reference
