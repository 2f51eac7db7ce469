// Packs what a box of positions reads of an input image, after its prologue and with zeros for padding.
#pragma once

#include "conv/dense/packed_layout.hpp"
#include "gemm/panel_products.hpp"
#include "program/prologue.hpp"

namespace kernels::cpu::dense {

class PackedSource : public PackedLayout {
 public:
  PackedSource(const Layer& layer, size_t input, Packing packing);

  size_t state_bytes() const { return prologue_.state_bytes(); }
  // For products whose rows, or whose steps, are runs of this many channels.
  Neighbours neighbours(Neighbours::Axis axis, int64_t channels) const {
    return {axis, channel_stride() == 1 ? channels : 1};
  }
  // A worker calls this before its first box.
  void open(std::byte* buffer) const;
  // Returns the address of the packed form, which is in the buffer or in the tensor.
  const std::byte* pack(const Run& run, const Region& region, const Channels& channels,
                        std::byte* buffer) const;
  // After `pack` of bfloat16, pairs its elements with those of a region that is no larger on any axis.
  void pack_partners(const Run& run, const Region& region, const Channels& channels, std::byte* buffer) const;
  void prefetch(PrefetchQueue& queue, const Run& run, const Region& region, const Channels& channels) const;

 private:
  void zero_padding(const Piece& piece, std::byte* buffer) const;

  Prologue prologue_;
  BlockCopier partner_packer_, filler_;
};

}  // namespace kernels::cpu::dense
