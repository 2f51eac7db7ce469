// One number in memory, to and from double.
#pragma once

#include <cstddef>
#include <kernels/types.hpp>

namespace kernels::reference {

// `dtype` is a floating-point type.
double load(const std::byte* address, DType dtype);

// `dtype` is int32 or int64.
int64_t load_integer(const std::byte* address, DType dtype);

// `dtype` is a floating-point type or int32. Rounds once: to the nearest, and ties to even.
void store(std::byte* address, DType dtype, double value);

}  // namespace kernels::reference
