// Engines that cuDNN offers for problems which they get wrong. Each rule was found with cuDNN 9.19 on an
// H100, by running the first few engines of its heuristics on random layers.
#pragma once

#include <algorithm>

#include "cudnn/graph.hpp"

namespace kernels::gpu::cudnn {

// Several engines of both gradients take the padding before an axis for that after it too. Other cards rank
// other engines first, so only those that were seen to be right are trusted.
inline constexpr std::array kUnequallyPaddedInputGrads{0, 22, 28, 40, 46, 57, 58, 64, 65, 67, 71, 73, 74, 76};
inline constexpr std::array kUnequallyPaddedFilterGrads{0, 9, 10, 23, 30, 37, 39, 40, 45, 65, 67, 68};

// `engine` is the global index that cuDNN gives an engine among those for one kind of graph.
inline bool has_erratum(const Graph& graph, int64_t engine) {
  if (graph.direction == Direction::forward) return false;
  const bool is_padded_equally = std::ranges::all_of(
      graph.convolution.axes, [](const plugin::Axis& axis) { return axis.pad_before == axis.pad_after; });
  const bool is_16_bit = size_of(graph.convolution.dtype) == 2;
  if (graph.direction == Direction::input_grad) {
    if (engine == 2 && is_16_bit) return true;  // It rounds each product to 16 bits.
    return !is_padded_equally && std::ranges::count(kUnequallyPaddedInputGrads, engine) == 0;
  }
  if (engine == 47 && is_16_bit) return true;  // It rounds partial sums to 16 bits.
  // This one accepts any alignment, and then faults.
  if (engine == 67 && std::min(graph.image_alignment, graph.filter_alignment) < kFastAlignment) return true;
  return !is_padded_equally && std::ranges::count(kUnequallyPaddedFilterGrads, engine) == 0;
}

}  // namespace kernels::gpu::cudnn
