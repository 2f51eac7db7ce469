// The microkernels of convolutions with too few channels to fill a vector. Their lanes are neighbouring
// pixels of a row, in planes of the compute type.
#pragma once

#include <cstddef>
#include <kernels/types.hpp>

#include "tile/block.hpp"

namespace kernels::cpu {

// The pixels at which one tap meets data, innermost axis first. `from` is the stride in the source's plane,
// and `to` that in the target's. Vectors need a `from` of 1 on the first axis.
using TapPixels = std::array<BlockAxis, 4>;

// Distances count elements.
struct WeightedPlanes {
  const std::byte* first;
  const std::byte* weights;
  int64_t count;
  int64_t stride, weight_stride;
};

struct RowProducts {
  // target += the sum of the planes, each times its weight.
  void (*add_weighted)(const WeightedPlanes& planes, std::byte* target, const TapPixels& pixels);
  // The sum of source times target.
  long double (*correlate)(const std::byte* source, const std::byte* target, const TapPixels& pixels);
};

RowProducts row_products(DType dtype);

}  // namespace kernels::cpu
