// Where the elements of an image lie.
#pragma once

#include <array>
#include <kernels/types.hpp>
#include <span>

namespace kernels::cpu {

// One number for each of batch, depth, height and width.
using Dims = std::array<int64_t, 4>;
inline constexpr size_t kAxes = 4;
inline constexpr size_t kBatch = 0;
inline constexpr size_t kDepth = 1;
inline constexpr size_t kHeight = 2;
inline constexpr size_t kWidth = 3;
// Where the channel counts as a coordinate too, it comes after those four.
inline constexpr size_t kChannel = kAxes;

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

  // The view of a tensor [N, C, spatial...] with at most three spatial axes.
  static constexpr ImageView of(std::span<const int64_t> shape, std::span<const int64_t> steps) {
    ImageView image{{shape[0], 1, 1, 1}, {steps[0]}, shape[1], steps[1]};
    for (size_t axis = kWidth, own = shape.size() - 1; axis > kBatch; --axis) {
      if (own < 2) {
        image.strides[axis] = axis == kWidth ? 1 : image.strides[axis + 1] * image.extents[axis + 1];
      } else {
        image.extents[axis] = shape[own];
        image.strides[axis] = steps[own--];
      }
    }
    return image;
  }
  static constexpr ImageView of(const DLTensor& tensor) {
    const auto rank = static_cast<size_t>(tensor.ndim);
    return of({tensor.shape, rank}, {tensor.strides, rank});
  }

  constexpr bool operator==(const ImageView&) const = default;
  constexpr bool is_dense(Layout layout) const { return *this == dense(layout, channels, extents); }
  constexpr int64_t stride(size_t coordinate) const {
    return coordinate == kChannel ? channel_stride : strides[coordinate];
  }
  // The distance between neighbouring pixels, along the innermost axis that has two.
  constexpr int64_t pixel_stride() const {
    return strides[extents[kWidth] > 1 || plane() == 1 ? kWidth : extents[kHeight] > 1 ? kHeight : kDepth];
  }
  // Whether all the pixels of a plane are that far apart.
  constexpr bool has_flat_plane() const {
    const Dims flat = dense_strides(extents, pixel_stride());
    for (size_t axis = kDepth; axis < kAxes; ++axis) {
      if (extents[axis] > 1 && strides[axis] != flat[axis]) return false;
    }
    return true;
  }
  // An image with a flat plane, as one row of pixels.
  constexpr ImageView flattened() const {
    return {
        {extents[kBatch], 1, 1, plane()}, {strides[kBatch], 0, 0, pixel_stride()}, channels, channel_stride};
  }
  constexpr int64_t plane() const { return extents[kDepth] * extents[kHeight] * extents[kWidth]; }
  constexpr int64_t offset(const Dims& position, int64_t channel) const {
    return dot(position, strides) + channel * channel_stride;
  }
};

}  // namespace kernels::cpu
