#include "program/epilogue.hpp"

namespace kernels::cpu {

const KernelsProgram* epilogue_of(const plugin::Problem& problem) {
  const KernelsProgram* program = problem.program();
  const bool is_identity = program != nullptr && program->num_sums == 0 &&
                           program->instructions[program->result].kind == KERNELS_INSTRUCTION_VALUE;
  return is_identity ? nullptr : program;
}

Epilogue::Epilogue(const plugin::Problem& problem, const KernelsProgram* program, const ImageView& image,
                   DType dtype, const Reshape& reshape)
    : element_bytes_(static_cast<int64_t>(size_of(dtype))),
      image_(reshape ? reshape(image) : image),
      unpacker_(BlockCopier::copying(compute_type(dtype), dtype)),
      allows_tile_in_place_(program == nullptr || !reads_whole_operand(problem, program, problem.output(0))) {
  if (program == nullptr) return;
  program_ = std::make_shared<const ImageProgram>(problem, *program, ImageProgram::Way::to_image,
                                                  problem.output(0), image, dtype, reshape);
  sums_bytes_ = 2 * static_cast<int64_t>(program->num_sums * size_of(compute_type(dtype))) * image.channels;
}

std::optional<ClampedResidual> Epilogue::as_clamped_residual() const {
  if (!program_ || !program_->compiled().fused) return std::nullopt;
  const CompiledProgram& compiled = program_->compiled();
  const auto& [loop, first, second, clamp] = *compiled.fused;
  if (!second)
    return first == kValueStream ? std::optional(ClampedResidual{clamp, std::nullopt}) : std::nullopt;
  const size_t other = first == kValueStream ? *second : first;
  const bool is_residual = (first == kValueStream) != (*second == kValueStream) &&
                           program_->view(other) == image_ &&
                           compiled.streams[other].dtype == compiled.streams[kResultStream].dtype;
  return is_residual ? std::optional(ClampedResidual{clamp, compiled.streams[other].operand->input})
                     : std::nullopt;
}

void Epilogue::finish(const plugin::Run& run, const void* tile, const ImageBlock& block,
                      std::byte* sums) const {
  if (program_)
    return program_->run(run, address(run, 0), static_cast<std::byte*>(const_cast<void*>(tile)), block, sums);
  std::byte* const place = address(run, block.offset_in(image_));
  if (tile != place) unpacker_(tile, place, reversed(block.from(image_)));
}

void Epilogue::close(const plugin::Run& run, std::byte* sums, int64_t pitch, int workers) const {
  if (sums_bytes_ == 0) return;
  const CompiledProgram& compiled = program_->compiled();
  const BlockCopier add = BlockCopier::adding(compiled.compute_dtype);
  const Block channels{{{program_->channels(), 1, 1}}};
  for (const KernelsSum& sum : compiled.sums) {
    for (int gap = 1; gap < workers; gap *= 2) {
      for (int worker = 0; worker + gap < workers; worker += 2 * gap)
        add(sums + (worker + gap) * pitch, sums + worker * pitch, channels);
    }
    const DType dtype = from_dlpack(run.problem().output(sum.output).dtype);
    BlockCopier::copying(compiled.compute_dtype, dtype)(sums, run.output(sum.output), channels);
    sums += sums_bytes_ / std::ssize(compiled.sums);
  }
}

void Epilogue::prefetch(PrefetchQueue& queue, const plugin::Run& run, const ImageBlock& block) const {
  if (program_) program_->prefetch_operands(queue, run, block);
  queue.add(address(run, 0), image_, block, element_bytes_);
}

}  // namespace kernels::cpu
