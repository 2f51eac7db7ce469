// Packing: copies of small strided blocks between a tensor and a tile, which has the type that the tensor is
// computed in. They widen or round, and transpose in registers where the two sides run along different axes.
#pragma once

#include <kernels/types.hpp>

#include "tile/block.hpp"

namespace kernels::cpu {

// 16-bit floats are computed in float32.
constexpr DType compute_type(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

class BlockCopier {
 public:
  // Serves three axes, innermost first.
  using Routine = void (*)(const void* from, void* to, BlockAxis inner, BlockAxis middle, BlockAxis outer);

  // One of the dtypes is the other's compute type.
  static BlockCopier copying(DType from, DType to);
  static BlockCopier adding(DType compute_type);
  // It copies only to the elements that are NaN.
  static BlockCopier replacing_nans(DType compute_type);
  // Copying bfloat16 to float32 fills the upper half of each element. This then fills the lower half.
  static BlockCopier completing_pairs();

  // A `from` stride may be 0.
  void operator()(const void* from, void* to, const Block& block) const;

 private:
  BlockCopier(Routine routine, DType from, DType to)
      : routine_(routine), from_bytes_(size_of(from)), to_bytes_(size_of(to)) {}

  Routine routine_;
  int64_t from_bytes_;
  int64_t to_bytes_;
};

// Copies from a tensor into a tile. If that is `paired`, it joins two bfloat16 channels in each element:
// neighbours, or with an odd count, one from each half.
class Packer {
 public:
  Packer(DType dtype, bool paired);

  // Axis 0 of the block is the channels. Its `to` stride is that of whole elements.
  void operator()(const void* from, void* to, Block block) const;

 private:
  bool paired_;
  BlockCopier copier_, completer_, pair_copier_;
};

}  // namespace kernels::cpu
