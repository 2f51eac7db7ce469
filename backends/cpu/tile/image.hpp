// Where the elements of a dense image lie.
#pragma once

#include <array>
#include <kernels/types.hpp>

namespace kernels::cpu {

// One number for each of batch, depth, height and width.
using Dims = std::array<int64_t, 4>;
inline constexpr size_t kAxes = 4;
inline constexpr size_t kBatch = 0;
inline constexpr size_t kDepth = 1;
inline constexpr size_t kHeight = 2;
inline constexpr size_t kWidth = 3;

constexpr int64_t volume(const Dims& dims) { return dims[0] * dims[1] * dims[2] * dims[3]; }
constexpr int64_t dot(const Dims& a, const Dims& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

// Of pixels that follow each other, `pixel` elements apart.
constexpr Dims dense_strides(const Dims& extents, int64_t pixel) {
  return {extents[1] * extents[2] * extents[3] * pixel, extents[2] * extents[3] * pixel, extents[3] * pixel,
          pixel};
}

// Strides count elements.
struct ImageView {
  Dims extents;
  Dims strides;
  int64_t channels;
  int64_t channel_stride;

  static constexpr ImageView dense(Layout layout, int64_t channels, const Dims& extents) {
    if (layout == Layout::NHWC) return {extents, dense_strides(extents, channels), channels, 1};
    const Dims planar = dense_strides(extents, 1);
    return {extents, {planar[0] * channels, planar[1], planar[2], planar[3]}, channels, planar[0]};
  }

  constexpr int64_t plane() const { return extents[kDepth] * extents[kHeight] * extents[kWidth]; }
  constexpr int64_t offset(const Dims& position, int64_t channel) const {
    return dot(position, strides) + channel * channel_stride;
  }
};

}  // namespace kernels::cpu
