// Packs the part of an image that a box of positions touches into the form that the microkernel needs: the
// compute type, channels last, padding as zeros. An image that has this form already is used in place.
#pragma once

#include "conv/dense/grid.hpp"
#include "tile/epilogue.hpp"

namespace kernels::cpu::dense {

// Some channels of each of some neighbouring groups.
struct Channels {
  Range groups;
  Range channels;
};

// How products read an image.
enum class Access {
  elements,  // one at a time, channel after channel
  planes,    // one at a time, in any order, so that channels may stay first
  vectors,   // of channels
  lanewise,  // a channel of a vector of groups
};

// Which way products run through an image. Across pixels, a stride that crowds a few cache sets is slow.
enum class Steps { within_pixels, across_pixels };

// Whether each packed element is two bfloat16 channels.
enum class Pairing { none, channels };

class PackedImage {
 public:
  // Holds up to `channels` elements of each group at a time. With Access::vectors, each part starts at a
  // whole vector.
  PackedImage(const Layer& layer, const ImageView& image, Reaches reaches, const Grid& grid, int64_t channels,
              Access access, Steps steps = Steps::within_pixels, Pairing pairing = Pairing::none)
      : PackedImage(layer, image, std::move(reaches), grid, channels, access, steps, pairing, {}) {}
  // The layer's target, which it finishes.
  static PackedImage target(const Layer& layer, Reaches reaches, const Grid& grid, int64_t channels,
                            Access access) {
    return {layer,  layer.target(),       std::move(reaches), grid,          channels,
            access, Steps::within_pixels, Pairing::none,      layer.post_ops};
  }

  // A worker's buffer, which it hands to `open` before its first box.
  int64_t buffer_bytes() const { return buffer_bytes_; }
  void open(std::byte* buffer) const;

  // Offsets, in elements, from what `pack` and `place` return.
  const Dims& position_strides() const { return position_strides_; }
  int64_t channel_stride() const { return channel_stride_; }
  int64_t offset(const Dims& reach_offsets) const;

  const std::byte* pack(const void* tensor, const Region& region, const Channels& channels,
                        std::byte* buffer) const;
  void prefetch(PrefetchQueue& queue, const void* tensor, const Region& region,
                const Channels& channels) const;
  // After `pack` of bfloat16, pairs its elements with those of a region that is no larger on any axis.
  void pack_partners(const void* tensor, const Region& region, const Channels& channels,
                     std::byte* buffer) const;
  // Where results go, which `finish` then delivers, as far as they lie within the image.
  std::byte* place(void* tensor, const Region& region, const Channels& channels, std::byte* buffer) const;
  void finish(const Run& run, const Region& region, const Channels& channels, std::byte* results) const;
  // The place of results, and offsets from it, in the tensor itself, for products that need no finishing.
  std::byte* place_in_tensor(void* tensor, const Region& region, const Channels& channels) const {
    return static_cast<std::byte*>(tensor) + corner(region, channels) * tensor_bytes_;
  }
  Dims position_strides_in_tensor() const;
  int64_t offset_in_tensor(Dims reach_offsets) const;
  // Sets all that lies between the region's positions and the next ones, touched or not, to a value for each
  // channel. The values are laid out as one pixel of the buffer.
  void fill(void* tensor, const Region& region, const Channels& channels, const std::byte* values) const;

 private:
  PackedImage(const Layer& layer, const ImageView& image, Reaches reaches, const Grid& grid, int64_t channels,
              Access access, Steps steps, Pairing pairing, const plugin::PostOps& post_ops);

  // A strided block of the buffer, of which `inside` lies within the image.
  struct Piece {
    int64_t buffer_offset;
    Dims count;
    Region inside;
    int64_t tensor_offset;
    Dims tensor_strides;
  };

  template <class Visit>
  void for_each_piece(const Region& region, const Visit& visit, size_t axis = 0, Piece piece = {}) const;
  Block block(const Dims& count, const Dims& tensor_strides, const Dims& strides,
              const Channels& channels) const;
  int64_t channel_offset(const Channels& channels) const;
  int64_t corner(const Region& region, const Channels& channels) const;
  template <class Pack>
  void pack_piece(const Pack& copy, const void* tensor, const Piece& piece, const Channels& channels,
                  std::byte* buffer) const;
  void zero_padding(const Piece& piece, std::byte* buffer) const;

  Layer layer_;
  GemmConfig gemm_;
  int64_t tensor_bytes_;
  Packer packer_;
  BlockCopier partner_packer_;
  Epilogue epilogue_;
  BlockCopier filler_;
  ImageView image_;
  int64_t group_channels_;
  Reaches reaches_;
  Dims box_;
  bool in_place_;
  bool has_idle_lanes_ = false;
  std::array<bool, kAxes> spans_{};  // or else a run for each offset
  Dims strides_{};
  Dims position_strides_{};
  int64_t channel_stride_;
  BlockAxis pixel_;  // all that the buffer holds of one position
  int64_t buffer_bytes_ = 0;
};

}  // namespace kernels::cpu::dense
