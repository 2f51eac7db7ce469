// The one place where a tile of results is finished, after its last sum and while it is in cache.
#pragma once

#include "tile/pack.hpp"

namespace kernels::cpu {

class Epilogue {
 public:
  explicit Epilogue(DType dtype) : unpack_(BlockCopier::copying(compute_type(dtype), dtype)) {}

  // Rounds a tile of the compute type to the tensor's, and puts it in its place. A kernel that has summed in
  // the tensor itself passes that address twice.
  void finish(const void* tile, void* tensor, const Block& block) const {
    if (tile != tensor) unpack_(tile, tensor, block);
  }

 private:
  BlockCopier unpack_;
};

}  // namespace kernels::cpu
