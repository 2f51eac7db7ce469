#include "program/image_program.hpp"

#include <kernels/program.hpp>

#include "program/interpreter.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {
namespace {

bool is_operand(const KernelsInstruction& instruction) {
  return instruction.kind == KERNELS_INSTRUCTION_INPUT || instruction.kind == KERNELS_INSTRUCTION_CHANNEL;
}

bool is_whole(const plugin::Problem& problem, const KernelsInstruction& operand, const DLTensor& tensor) {
  return operand.kind == KERNELS_INSTRUCTION_INPUT &&
         plugin::element_count(problem.input(operand.input)) == plugin::element_count(tensor);
}

ImageView view_of(const plugin::Problem& problem, const KernelsInstruction& operand, const DLTensor& tensor) {
  return ImageView::of(plugin::shape_of(tensor), plugin::operand_strides(problem, operand, tensor.ndim));
}

}  // namespace

ImageProgram::ImageProgram(const plugin::Problem& problem, const KernelsProgram& program, Way way,
                           const DLTensor& tensor, const ImageView& image, DType dtype,
                           const Reshape& reshape)
    : way_(way),
      image_stream_(way == Way::to_image ? kResultStream : kValueStream),
      tile_stream_(way == Way::to_image ? kValueStream : kResultStream),
      channels_(image.channels),
      // A prologue's results pass through the image's dtype, as they would in a tensor of their own.
      compiled_(problem, program, way == Way::to_image ? compute_type(dtype) : dtype, dtype),
      views_(compiled_.streams.size(), image) {
  views_[kSumsStream] = {image.extents, {}, image.channels, compiled_.sums.empty() ? 0 : 1};
  for (size_t i = kFirstOperandStream; i < views_.size(); ++i) {
    const KernelsInstruction& operand = *compiled_.streams[i].operand;
    views_[i] = view_of(problem, operand, tensor);
    if (is_whole(problem, operand, tensor)) whole_operands_ |= 1U << i;
  }
  if (reshape) std::ranges::transform(views_, views_.begin(), reshape);
}

void ImageProgram::run(const plugin::Run& run, std::byte* image, std::byte* tile, ImageBlock block,
                       std::byte* sums) const {
  const ImageView& view = views_[image_stream_];
  const bool in_place =
      tile == image + block.offset_in(view) * compiled_.streams[image_stream_].element_bytes;
  bool transposes = false;
  for (ImageBlock::Axis& axis : block.axes) {
    if (axis.count <= 0) return;
    const int64_t stride = axis.step * view.stride(axis.coordinate);
    if (in_place) axis.tile_stride = stride;
    transposes |= axis.count > 1 && stride == 1 && axis.tile_stride != 1;
  }
  const bool rounds = compiled_.streams[tile_stream_].dtype != compiled_.compute_dtype;
  transposes || rounds ? run_staged(run, image, tile, block, sums)
                       : run_in_order(run, image, tile, block, sums);
}

void ImageProgram::run_in_order(const plugin::Run& run, std::byte* image, std::byte* tile,
                                const ImageBlock& block, std::byte* sums) const {
  Walk walk;
  walk.streams = views_.size();
  walk.rank = 0;
  for (const ImageBlock::Axis& axis : block.axes) {
    if (axis.count == 1) continue;
    for (size_t i = 0; i < walk.streams; ++i)
      walk.strides[i][walk.rank] = axis.step * views_[i].stride(axis.coordinate);
    walk.strides[tile_stream_][walk.rank] = axis.tile_stride;
    walk.counts[walk.rank++] = axis.count;
  }
  walk.simplify(image_stream_);
  StreamAddresses first;
  for (size_t i = 0; i < walk.streams; ++i) {
    const CompiledProgram::Stream& stream = compiled_.streams[i];
    const std::byte* base = stream.operand != nullptr ? run.input<std::byte>(stream.operand->input)
                            : i == kSumsStream        ? sums
                                                      : image;
    first[i] = const_cast<std::byte*>(base) + block.offset_in(views_[i]) * stream.element_bytes;
  }
  first[tile_stream_] = tile;
  interpret(compiled_, walk, walk.counts, first, channels_);
}

// The program runs in the image's order, a piece at a time, on a buffer that is copied from the tile or to
// it.
void ImageProgram::run_staged(const plugin::Run& run, std::byte* image, std::byte* tile,
                              const ImageBlock& block, std::byte* sums) const {
  constexpr size_t kSides = std::tuple_size_v<Block>;
  const Block whole = block.from(views_[image_stream_]);
  std::array<size_t, kSides> order{0, 1, 2, 3, 4, 5};
  std::ranges::sort(order, {}, [&](size_t i) { return whole[i].count == 1 ? INT64_MAX : whole[i].from; });
  // The axis along which the tile runs keeps room for enough rows to be transposed in registers.
  const size_t across =
      std::ranges::find_if(whole, [](const BlockAxis& axis) { return axis.count > 1 && axis.to == 1; }) -
      whole.begin();
  int64_t kept = across < kSides ? std::min(whole[across].count, tuning::kStagedRows) : 1;
  int64_t room = tuning::kStagedBytes / compiled_.element_bytes, pieces = 1;
  std::array<Tiling, kSides> sides;
  for (const size_t i : order) {
    if (i == across) kept = 1;
    sides[i] = whole[i].count * kept <= room ? Tiling{whole[i].count, whole[i].count}
                                             : Tiling::even(whole[i].count, room / kept);
    if (sides[i].size > 1) room /= sides[i].size;
    if (sides[i].size < sides[i].extent) pieces *= sides[i].count();
  }

  alignas(kCacheLine) std::array<std::byte, tuning::kStagedBytes> staged;
  const BlockCopier& copier = compiled_.streams[kValueStream].copier;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    ImageBlock part = block;
    Block to_tile;
    std::byte* place = tile;
    int64_t rest = piece, stride = 1;
    for (const size_t i : order) {
      const Range side = sides[i].take(rest);
      part.skip(i, side.begin);
      part.axes[i].count = side.size();
      part.axes[i].tile_stride = stride;
      to_tile[i] = {side.size(), stride, whole[i].to};
      place += side.begin * whole[i].to * compiled_.element_bytes;
      stride *= side.size();
    }
    if (way_ == Way::to_image) copier(place, staged.data(), reversed(to_tile));
    run_in_order(run, image, staged.data(), part, sums);
    if (way_ == Way::from_image) copier(staged.data(), place, to_tile);
  }
}

void ImageProgram::prefetch_operands(PrefetchQueue& queue, const plugin::Run& run,
                                     const ImageBlock& block) const {
  for (size_t i = kFirstOperandStream; i < views_.size(); ++i) {
    if ((whole_operands_ >> i & 1U) == 0) continue;
    const CompiledProgram::Stream& stream = compiled_.streams[i];
    queue.add(run.input<std::byte>(stream.operand->input), views_[i], block, stream.element_bytes);
  }
}

bool reads_whole_operand(const plugin::Problem& problem, const KernelsProgram* program,
                         const DLTensor& tensor) {
  return program != nullptr &&
         std::ranges::any_of(plugin::instructions_of(*program),
                             [&](const KernelsInstruction& each) { return is_whole(problem, each, tensor); });
}

bool has_flat_operands(const plugin::Problem& problem, const KernelsProgram* program,
                       const DLTensor& tensor) {
  return program == nullptr ||
         std::ranges::all_of(plugin::instructions_of(*program), [&](const KernelsInstruction& each) {
           return !is_operand(each) || view_of(problem, each, tensor).has_flat_plane();
         });
}

}  // namespace kernels::cpu
