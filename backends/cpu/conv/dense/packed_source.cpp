#include "conv/dense/packed_source.hpp"

#include <cstring>

namespace kernels::cpu::dense {

PackedSource::PackedSource(const Layer& layer, size_t input, Packing packing)
    : PackedLayout(layer, layer.input_image(input), layer.dtype, std::move(packing),
                   layer.prologues[input] == nullptr),
      prologue_(layer.problem, input, layer.prologues[input], image_, pairs_channels_),
      partner_packer_(BlockCopier::completing_pairs()),
      filler_(BlockCopier::copying(gemm_.dtype, gemm_.dtype)) {}

// Idle lanes are computed and dropped. Garbage in them could be subnormal, which is slow.
void PackedSource::open(std::byte* buffer) const {
  if (has_idle_lanes_) std::memset(buffer, 0, buffer_bytes_);
}

const std::byte* PackedSource::pack(const Run& run, const Region& region, const Channels& channels,
                                    std::byte* buffer) const {
  if (in_place_) return prologue_.address(run, corner(region, channels));
  for_each_piece(region, [&](const Piece& piece) {
    zero_padding(piece, buffer);
    prologue_.pack(run, block_of(piece, channels), buffer + bytes_before(piece));
  });
  return buffer;
}

void PackedSource::pack_partners(const Run& run, const Region& region, const Channels& channels,
                                 std::byte* buffer) const {
  if (volume(region.count) == 0) return;
  for_each_piece(region, [&](const Piece& piece) {
    const ImageBlock block = block_of(piece, channels);
    partner_packer_(prologue_.address(run, block.offset_in(image_)), buffer + bytes_before(piece),
                    block.from(image_));
  });
}

void PackedSource::prefetch(PrefetchQueue& queue, const Run& run, const Region& region,
                            const Channels& channels) const {
  for_each_piece(region,
                 [&](const Piece& piece) { prologue_.prefetch(queue, run, block_of(piece, channels)); });
}

// Peels the slabs before and after the inside off the piece, one axis after another.
void PackedSource::zero_padding(const Piece& piece, std::byte* buffer) const {
  Block slab{pixel_};
  for (size_t axis = 0; axis < kAxes; ++axis) slab[1 + axis] = {piece.count[axis], 0, strides_[axis]};
  buffer += gemm_.bytes(piece.buffer_offset);
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t first = piece.inside.origin[axis], end = first + piece.inside.count[axis];
    for (const auto& [from, to] : {std::pair<int64_t, int64_t>{0, first}, {end, piece.count[axis]}}) {
      slab[1 + axis].count = to - from;
      if (to > from) filler_(kZeros.data(), buffer + gemm_.bytes(from * strides_[axis]), slab);
    }
    slab[1 + axis].count = end - first;
    buffer += gemm_.bytes(first * strides_[axis]);
  }
}

}  // namespace kernels::cpu::dense
