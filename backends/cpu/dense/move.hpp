// Copies of small strided blocks, between a tensor's dtype and the type that it is computed in.
#pragma once

#include <kernels/types.hpp>

namespace kernels::cpu::dense {

// One axis of a block, and its stride in elements on either side. `from` may be 0.
struct Dimension {
  int64_t count = 1;
  int64_t from = 0;
  int64_t to = 0;
};

using Block = std::array<Dimension, 6>;

Block reversed(Block block);

class Mover {
 public:
  // Serves three axes, innermost first.
  using Routine = void (*)(const void* from, void* to, Dimension inner, Dimension middle, Dimension outer);

  // One of the dtypes is the other's compute type.
  static Mover copying(DType from, DType to);
  static Mover adding(DType compute_type);
  // Copying bfloat16 to float32 fills the upper half of each element. This then fills the lower half.
  static Mover completing_pairs();

  // The axes may come in any order.
  void operator()(const void* from, void* to, Block block) const;

 private:
  Mover(Routine routine, DType from, DType to)
      : routine_(routine), from_bytes_(size_of(from)), to_bytes_(size_of(to)) {}

  Routine routine_;
  int64_t from_bytes_;
  int64_t to_bytes_;
};

// Copies an operand of products into their element type. If that is `paired`, it joins two channels in each
// element: neighbours, or with an odd count, one from each half.
class Packer {
 public:
  Packer(DType dtype, bool paired);

  // Axis 0 of the block is the channels. Its `to` stride is that of whole elements.
  void operator()(const void* from, void* to, Block block) const;

 private:
  bool paired_;
  Mover copier_, completer_, pair_copier_;
};

}  // namespace kernels::cpu::dense
