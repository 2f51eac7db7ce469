// A strided block of an image, and where its elements lie in a tile. It is given in coordinates and not in
// strides, so that it names the same elements in every tensor that a program reads or writes.
#pragma once

#include "tile/block.hpp"
#include "tile/image.hpp"

namespace kernels::cpu {

struct ImageBlock {
  struct Axis {
    int64_t count = 1;
    size_t coordinate = kChannel;  // one of kBatch to kWidth, or kChannel
    int64_t step = 0;              // along that coordinate
    int64_t tile_stride = 0;
  };

  // The offset of the block's first element in an image.
  int64_t offset_in(const ImageView& image) const { return image.offset(origin, channel); }
  // The copy from an image to the tile.
  Block from(const ImageView& image) const {
    Block block;
    for (size_t i = 0; i < block.size(); ++i)
      block[i] = {axes[i].count, axes[i].step * image.stride(axes[i].coordinate), axes[i].tile_stride};
    return block;
  }
  // Drops the first `count` positions of an axis.
  void skip(size_t axis, int64_t count) {
    (axes[axis].coordinate == kChannel ? channel : origin[axes[axis].coordinate]) += count * axes[axis].step;
    axes[axis].count -= count;
  }

  Dims origin{};
  int64_t channel = 0;
  std::array<Axis, std::tuple_size_v<Block>> axes{};  // in any order
};

}  // namespace kernels::cpu
