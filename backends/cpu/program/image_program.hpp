// Runs a program between a block of an image and a tile of the compute type. Prologues and epilogues are
// built on it.
#pragma once

#include <functional>

#include "program/compiled_program.hpp"
#include "tile/image_block.hpp"
#include "tile/prefetch_queue.hpp"

namespace kernels::cpu {

// Turns the view of a tensor into the one that a kernel works with, such as one whose plane is a single row.
using Reshape = std::function<ImageView(const ImageView&)>;

class ImageProgram {
 public:
  enum class Way { from_image, to_image };

  // `image` has `dtype`, and its extents are those of `tensor`. It is not yet reshaped.
  ImageProgram(const plugin::Problem& problem, const KernelsProgram& program, Way way, const DLTensor& tensor,
               const ImageView& image, DType dtype, const Reshape& reshape);

  const CompiledProgram& compiled() const { return compiled_; }
  const ImageView& view(size_t stream) const { return views_[stream]; }
  int64_t channels() const { return channels_; }
  size_t state_bytes() const {
    return sizeof *this + compiled_.state_bytes() + views_.capacity() * sizeof(ImageView);
  }

  // `image` is the tensor's first element. The tile may be the block's own place there, and then has its
  // strides.
  void run(const plugin::Run& run, std::byte* image, std::byte* tile, ImageBlock block,
           std::byte* sums) const;
  // Queues the block of each operand that is as large as the image.
  void prefetch_operands(PrefetchQueue& queue, const plugin::Run& run, const ImageBlock& block) const;

 private:
  void run_in_order(const plugin::Run& run, std::byte* image, std::byte* tile, const ImageBlock& block,
                    std::byte* sums) const;
  void run_staged(const plugin::Run& run, std::byte* image, std::byte* tile, const ImageBlock& block,
                  std::byte* sums) const;

  Way way_;
  size_t image_stream_, tile_stream_;
  int64_t channels_;
  CompiledProgram compiled_;
  std::vector<ImageView> views_;  // of each stream; the tile's is not used
  uint32_t whole_operands_ = 0;   // a set of streams
};

// Whether a program reads an operand that has all the elements of this tensor, and so could be its memory.
bool reads_whole_operand(const plugin::Problem& problem, const KernelsProgram* program,
                         const DLTensor& tensor);

// Whether each operand's plane can be walked as a single row, as an image's can.
bool has_flat_operands(const plugin::Problem& problem, const KernelsProgram* program, const DLTensor& tensor);

}  // namespace kernels::cpu
