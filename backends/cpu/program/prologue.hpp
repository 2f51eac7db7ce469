// The one way from an input image into a kernel's tile. It applies the pass's prologue, if there is one.
#pragma once

#include <memory>

#include "program/image_program.hpp"

namespace kernels::cpu {

class Prologue {
 public:
  // Serves this input of the problem, as `reshape` views it. `program` may be null. A tile that is `paired`
  // holds two bfloat16 channels in each element, and allows no program.
  Prologue(const plugin::Problem& problem, size_t input, const KernelsProgram* program,
           const ImageView& image, bool paired = false, const Reshape& reshape = {});

  const ImageView& image() const { return image_; }
  // If so, a kernel may read the tensor itself.
  bool is_plain() const { return program_ == nullptr; }
  size_t state_bytes() const { return program_ ? program_->state_bytes() : 0; }
  const std::byte* address(const plugin::Run& run, int64_t offset) const {
    return run.input<std::byte>(input_) + offset * element_bytes_;
  }

  // If the tile is paired, axis 0 of the block is the channels.
  void pack(const plugin::Run& run, const ImageBlock& block, void* tile) const {
    if (!program_) return packer_(address(run, block.offset_in(image_)), tile, block.from(image_));
    program_->run(run, const_cast<std::byte*>(address(run, 0)), static_cast<std::byte*>(tile), block,
                  nullptr);
  }
  void prefetch(PrefetchQueue& queue, const plugin::Run& run, const ImageBlock& block) const;

 private:
  size_t input_;
  int64_t element_bytes_;
  ImageView image_;
  Packer packer_;
  std::shared_ptr<const ImageProgram> program_;
};

}  // namespace kernels::cpu
