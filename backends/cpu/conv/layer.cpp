#include "conv/layer.hpp"

namespace kernels::cpu {

Layer::Layer(const Problem& problem)
    : Convolution(problem),
      direction(problem.direction()),
      has_bias(problem.has_input(2)),
      post_ops(problem),
      threads(problem.threads()) {
  const DLTensor& weights = direction == Direction::filter_grad ? problem.output(0) : problem.input(1);
  filter_layout = group_in() > 1 && taps() > 1 && weights.strides[1] == 1 ? Layout::NHWC : Layout::NCHW;
  if (direction != Direction::filter_grad && weights.data != nullptr) {
    constant_filter = kernels_address({weights.data, weights.byte_offset});
  }
}

}  // namespace kernels::cpu
