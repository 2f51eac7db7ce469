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

}  // namespace kernels::cpu
