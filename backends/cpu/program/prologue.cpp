#include "program/prologue.hpp"

namespace kernels::cpu {

Prologue::Prologue(const plugin::Problem& problem, size_t input, const KernelsProgram* program,
                   const ImageView& image, bool paired, const Reshape& reshape)
    : input_(input),
      element_bytes_(static_cast<int64_t>(size_of(problem.dtype()))),
      image_(reshape ? reshape(image) : image),
      packer_(problem.dtype(), paired) {
  if (program == nullptr) return;
  program_ = std::make_shared<const ImageProgram>(problem, *program, ImageProgram::Way::from_image,
                                                  problem.input(input), image, problem.dtype(), reshape);
}

void Prologue::prefetch(PrefetchQueue& queue, const plugin::Run& run, const ImageBlock& block) const {
  queue.add(address(run, 0), image_, block, element_bytes_);
  if (program_) program_->prefetch_operands(queue, run, block);
}

}  // namespace kernels::cpu
