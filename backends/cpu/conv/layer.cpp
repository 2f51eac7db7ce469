#include "conv/layer.hpp"

#include "program/epilogue.hpp"

namespace kernels::cpu {

Layer::Layer(const Problem& given)
    : Convolution(given),
      problem(given),
      direction(given.direction()),
      in_image(ImageView::of(given.input(0))),
      out_image(ImageView::of(direction == Direction::filter_grad ? given.input(1) : given.output(0))),
      target_dtype(dtype),
      has_bias(direction != Direction::filter_grad && given.has_input(2)),
      prologues{given.prologue(0), given.prologue(1)},
      epilogue(epilogue_of(given)),
      threads(given.threads()) {
  if (is_transposed()) std::swap(in_image, out_image);
  const DLTensor& filter = direction == Direction::filter_grad ? given.output(0) : given.input(1);
  filter_layout = group_in() > 1 && taps() > 1 && filter.strides[1] == 1 ? Layout::NHWC : Layout::NCHW;
  if (direction != Direction::filter_grad && filter.data != nullptr) {
    constant_filter = kernels_address({filter.data, filter.byte_offset});
  }
}

int32_t Layer::keeps_filter(Columns columns) const {
  if (constant_filter == nullptr) return 0;
  // Whether odd channels are paired depends on the layout, and Winograd's transforms need the original.
  const bool has_other_forms =
      (dtype == DType::bfloat16 && source_channels() % 2 != 0) || (problem.allow_winograd() && taps() > 1);
  const bool serves_all_sizes = columns == Columns::channels || columns == Columns::lanewise;
  return serves_all_sizes && !has_other_forms ? KERNELS_KEEPS_FILTER_FOR_ALL_SIZES : 1;
}

Weights Layer::weights(bool transposed) const {
  const Weights::Axis inputs{group_in(), in_stride()}, outputs{group_out(), out_stride()};
  return {.dtype = dtype,
          .groups = {groups, group_out() * out_stride()},
          .taps = {taps(), tap_stride()},
          .rows = transposed ? outputs : inputs,
          .columns = transposed ? inputs : outputs,
          .taps_along_width = axes[2].kernel,
          .kr = paired && direction != Direction::filter_grad ? 2 : 1,
          .constant = constant_filter};
}

bool Layer::exceeds_cache() const {
  const auto elements = [](const ImageView& image) { return 1.0 * image.channels * volume(image.extents); };
  return (elements(in_image) + elements(out_image)) * size_of(dtype) > tuning::least_prefetched_bytes();
}

}  // namespace kernels::cpu
