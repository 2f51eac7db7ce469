// The one way from a kernel's tile of finished sums into output 0. It applies the pass's epilogue, if there
// is one, while the tile is in cache.
#pragma once

#include <memory>

#include "program/image_program.hpp"

namespace kernels::cpu {

// The problem's program, or null if it has none or only passes its value on.
const KernelsProgram* epilogue_of(const plugin::Problem& problem);

// An epilogue that a microkernel can apply: clamp(value + residual), where the residual may be absent. It has
// the result's dtype and strides.
struct ClampedResidual {
  Clamp clamp;
  std::optional<size_t> residual;  // among the inputs
};

class Epilogue {
 public:
  // `image` and `dtype` are those of the output, which the kernel sees through `reshape`. `program` may be
  // null.
  Epilogue(const plugin::Problem& problem, const KernelsProgram* program, const ImageView& image, DType dtype,
           const Reshape& reshape = {});

  const ImageView& image() const { return image_; }
  // If so, a kernel may write finished results to the tensor itself.
  bool is_plain() const { return program_ == nullptr; }
  // Whether a kernel may use the tensor as its tile. It may not if an operand could be the tensor's memory.
  bool allows_tile_in_place() const { return allows_tile_in_place_; }
  std::optional<ClampedResidual> as_clamped_residual() const;
  size_t state_bytes() const { return program_ ? program_->state_bytes() : 0; }
  std::byte* address(const plugin::Run& run, int64_t offset) const {
    return run.output<std::byte>(0) + offset * element_bytes_;
  }

  // Each worker has this much memory for the program's sums, and opens it before its first tile.
  int64_t sums_bytes() const { return sums_bytes_; }
  void open(std::byte* sums) const { std::fill_n(sums, sums_bytes_, std::byte{0}); }
  // The tile has the compute type. It may be the block's own place in the tensor, and then has the tensor's
  // strides.
  void finish(const plugin::Run& run, const void* tile, const ImageBlock& block, std::byte* sums) const;
  // Adds up the sums of all workers, which lie `pitch` bytes apart, and writes them.
  void close(const plugin::Run& run, std::byte* sums, int64_t pitch, int workers) const;

  void prefetch(PrefetchQueue& queue, const plugin::Run& run, const ImageBlock& block) const;

 private:
  int64_t element_bytes_;
  ImageView image_;
  BlockCopier unpacker_;
  bool allows_tile_in_place_;
  int64_t sums_bytes_ = 0;
  std::shared_ptr<const ImageProgram> program_;
};

}  // namespace kernels::cpu
