// Where the part of an image that a box of positions touches lies, in the form that the microkernel needs:
// the compute type, with channels last and room for padding. An image that has this form already is used in
// place.
#pragma once

#include "conv/dense/tap_map.hpp"
#include "gemm/grid.hpp"
#include "tile/image_block.hpp"

namespace kernels::cpu::dense {

// How products read an image.
enum class Access {
  elements,  // one at a time, channel after channel
  planes,    // one at a time, in any order, so that channels may stay first
  rows,      // as vectors of neighbouring pixels, with channels first
  vectors,   // as vectors of channels
  lanewise,  // as vectors that hold the same channel of several groups
};

// Which way products run through an image. Across pixels, a stride that crowds a few cache sets is slow.
enum class Steps { within_pixels, across_pixels };

// What a kernel asks of a packed image.
struct Packing {
  Footprint footprint;
  Grid grid;
  int64_t channels;  // the most elements of each group that it holds at a time
  Access access;
  Steps steps = Steps::within_pixels;
  bool pairs_channels = false;  // each element is then two bfloat16 channels
};

class PackedLayout {
 public:
  // The size of a worker's buffer.
  int64_t buffer_bytes() const { return buffer_bytes_; }

  // These count elements, from the address of a box's packed form.
  const Dims& position_strides() const { return position_strides_; }
  int64_t channel_stride() const { return channel_stride_; }
  int64_t offset(const Dims& tap_offsets) const;

 protected:
  PackedLayout(const Layer& layer, const ImageView& image, DType dtype, Packing packing,
               bool may_be_in_place);

  // A strided block of the buffer. The part of it that is not padding is `inside`.
  struct Piece {
    int64_t buffer_offset;
    Dims count;
    Region inside;
    Dims first;  // the pixel of the image at which that part starts
    Dims steps;
  };

  // Calls visit(piece) for the pieces that hold a region.
  template <class Visit>
  void for_each_piece(const Region& region, const Visit& visit, size_t axis = 0, Piece piece = {}) const {
    if (axis == kAxes) return visit(piece);
    for (int64_t run = 0; run < (spans_[axis] ? 1 : std::ssize(footprint_[axis].offsets)); ++run)
      for_each_piece(region, visit, axis + 1, with_run(piece, region, axis, run));
  }
  // The part of a piece that lies in the image, and the bytes before it in the buffer.
  ImageBlock block_of(const Piece& piece, const Channels& channels) const;
  int64_t bytes_before(const Piece& piece) const {
    return gemm_.bytes(piece.buffer_offset + dot(piece.inside.origin, strides_));
  }
  // The offset in the image of the first element that a region touches.
  int64_t corner(const Region& region, const Channels& channels) const;

  GemmConfig gemm_;
  ImageView image_;
  int64_t group_channels_;
  Footprint footprint_;
  Dims box_;
  bool pairs_channels_;
  bool in_place_;
  bool has_idle_lanes_ = false;
  Dims strides_{};
  BlockAxis pixel_;  // all that the buffer holds of one pixel
  int64_t buffer_bytes_ = 0;

 private:
  Piece with_run(Piece piece, const Region& region, size_t axis, int64_t run) const;

  std::array<bool, kAxes> spans_{};  // whether an axis is held as one span, and not as a run for each offset
  Dims position_strides_{};
  int64_t channel_stride_;
};

}  // namespace kernels::cpu::dense
