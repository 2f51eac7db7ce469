// How pooling sees its tensors, and shares them among workers.
#pragma once

#include <kernels/plugin.hpp>

#include "microkernels/pool_config.hpp"
#include "tile/image.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

// Every tensor is channels last. Channels first, each plane is an image of one channel.
struct Batch {
  int64_t images;
  int64_t channels;
  int64_t sample_images;  // the images of one sample

  static Batch of(const plugin::Problem& problem) {
    const int64_t* shape = problem.input(0).shape;
    return problem.layout() == Layout::NHWC ? Batch{shape[0], shape[1], 1}
                                            : Batch{shape[0] * shape[1], 1, shape[1]};
  }

  PoolStrides strides_of(const DLTensor& tensor) const {
    const ImageView image = ImageView::of(tensor);
    if (sample_images == 1) return {channels == 1 ? 1 : image.strides[kWidth], image.strides[kBatch]};
    return {1, image.channel_stride,
            images == sample_images ? 0 : image.strides[kBatch] - sample_images * image.channel_stride};
  }
  // A run's tensor, which may be absent.
  PoolOperand input(const plugin::Run& run, size_t i) const {
    return run.problem().has_input(i) ? operand(run.input(i), run.problem().input(i)) : PoolOperand();
  }
  PoolOperand output(const plugin::Run& run, size_t i) const {
    return run.problem().has_output(i) ? operand(run.output(i), run.problem().output(i)) : PoolOperand();
  }
  PoolOperand operand(const void* data, const DLTensor& tensor) const {
    return PoolOperand::of(data, from_dlpack(tensor.dtype), strides_of(tensor));
  }
  // The address of an image's first element.
  std::byte* start_of(const PoolOperand& operand, int64_t image) const {
    const int64_t gaps =
        operand.strides.sample_gap == 0 ? 0 : image / sample_images * operand.strides.sample_gap;
    return static_cast<std::byte*>(operand.moved(operand.offset(image, 0) + gaps).data());
  }
};

// Covers a range of the row-major cells of a grid with few boxes, whose sides are at most `most`.
template <class Visit>
void for_each_box(const Dims& extents, const Dims& most, Range cells, const Visit& visit) {
  while (!cells.empty()) {
    std::array<Range, kAxes> box;
    int64_t rest = cells.begin;
    for (size_t i = kAxes; i-- > 0;) box[i] = Tiling{extents[i], 1}.take(rest);
    int64_t size = 1;
    for (size_t i = kAxes; i-- > 0;) {
      box[i].end = box[i].begin + std::min({extents[i] - box[i].begin, cells.size() / size, most[i]});
      size *= box[i].size();
      if (box[i].size() < extents[i]) break;
    }
    visit(box);
    cells.begin += size;
  }
}

// Calls visit(image, part) for each image that a range of the pixels of all images meets.
template <class Visit>
void for_each_image(int64_t plane, Range pixels, const Visit& visit) {
  for (int64_t image = pixels.begin / plane; image * plane < pixels.end; ++image) {
    visit(image, pixels.moved(-image * plane).within({0, plane}));
  }
}

}  // namespace kernels::cpu
