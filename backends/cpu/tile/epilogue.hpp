// The one place where a tile of results is finished, after its last sum and while it is in cache.
#pragma once

#include <kernels/passes.hpp>

#include "tile/pack.hpp"

namespace kernels::cpu {

// Where results go: a place in the output, and the same place in the residual if there is one.
struct Destination {
  std::byte* out;
  const std::byte* residual = nullptr;

  // Of a convolution pass.
  static Destination of(const plugin::Run& run) {
    return {run.output<std::byte>(0), run.input<std::byte>(3)};
  }
  Destination moved(int64_t bytes) const {
    return {out + bytes, residual == nullptr ? nullptr : residual + bytes};
  }
};

class Epilogue {
 public:
  // Serves rows of `length` neighbouring elements.
  using Routine = void (*)(const void* tile, Destination to, int64_t length, BlockAxis middle,
                           BlockAxis outer, double alpha);

  explicit Epilogue(DType dtype, const plugin::PostOps& post_ops = {});

  // Adds the residual to a tile of the compute type, applies the activation, rounds to the tensor's type, and
  // puts the result in its place. A kernel may sum in the tensor itself, and pass that address twice; but not
  // where there is a residual, which may be the tensor's memory too.
  void finish(const void* tile, Destination to, const Block& block) const {
    if (routine_ != nullptr) return apply_post_ops(static_cast<const std::byte*>(tile), to, block);
    if (tile != to.out) unpack_(tile, to.out, block);
  }

 private:
  void apply_post_ops(const std::byte* tile, Destination to, Block block) const;
  void apply_by_rows(const std::byte* tile, Destination to, Block block) const;

  BlockCopier unpack_, stage_;
  Routine routine_;  // null without post-ops
  double alpha_;
  int64_t tile_bytes_, tensor_bytes_;  // of an element
};

}  // namespace kernels::cpu
