// The transforms of Winograd's F(2x2, 3x3), on vectors of channels. A tile of 2x2 results reads 4x4 elements
// and becomes 16 planes, in each of which the convolution is a plain matrix product. All factors are powers
// of two, so sums of small integers stay exact.
#pragma once

#include "dense/product.hpp"

namespace kernels::cpu::dense {

constexpr int64_t kPlanes = 16;

// Tiles in space and in planes. Strides count elements.
struct Tiles {
  std::span<const Offsets> corners;  // `left` in space, `other` in each plane
  int64_t row_stride;
  int64_t column_stride;
  int64_t plane_stride;
  int64_t vectors;
};

struct Transforms {
  using ToPlanes = void (*)(const Tiles& tiles, const std::byte* space, std::byte* planes);
  // Adds `start`, if there is one, to each pixel, and says whether all the results are finite.
  using ToSpace = bool (*)(const Tiles& tiles, const std::byte* planes, const std::byte* start,
                           std::byte* space);

  ToPlanes source;      // 4x4
  ToPlanes filter;      // 3x3
  ToSpace target;       // 2x2
  ToPlanes out_grad;    // the transpose of `target`
  ToSpace filter_grad;  // the transpose of `filter`
};

Transforms transforms_for(DType compute_type);

}  // namespace kernels::cpu::dense
