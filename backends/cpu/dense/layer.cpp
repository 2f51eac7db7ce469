#include "dense/layer.hpp"

#include "dense/product.hpp"

namespace kernels::cpu::dense {

Layer::Layer(const Problem& problem)
    : Convolution(problem),
      direction(problem.direction()),
      has_bias(problem.has_input(2)),
      threads_are_lent(problem.threads_are_lent()),
      threads(problem.threads()) {
  const DLTensor& filter = direction == Direction::filter_grad ? problem.output(0) : problem.input(1);
  filter_channels_last = group_in() > 1 && taps() > 1 && filter.strides[1] == 1;
  paired = dtype == DType::bfloat16 && has_paired_product() &&
           (direction == Direction::filter_grad || source().group_channels > 1);
  if (direction != Direction::filter_grad && filter.data != nullptr) {
    constant_filter = kernels_address({filter.data, filter.byte_offset});
  }
}

Image Layer::image(int64_t plugin::Axis::* extent, int64_t channels) const {
  const auto [depth, height, width] = std::array{axes[0].*extent, axes[1].*extent, axes[2].*extent};
  const int64_t plane = depth * height * width;
  const int64_t pixel = layout == Layout::NHWC ? channels : 1;
  return {.extents = {batch, depth, height, width},
          .strides = {plane * channels, height * width * pixel, width * pixel, pixel},
          .channel_stride = layout == Layout::NHWC ? 1 : plane,
          .group_channels = channels / groups};
}

}  // namespace kernels::cpu::dense
