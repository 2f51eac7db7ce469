// The algorithms behind dense.hpp. They are right for whatever they are given; selection.cpp says what suits
// them.
#pragma once

#include "dense/panels.hpp"

namespace kernels::cpu::dense {

// The forward pass or the input gradient. Columns::folded needs Stencil::source to have step 1 along the
// width.
KernelPtr make_direct(const Problem& problem, const Layer& layer, Columns columns);

// The same two passes for one tap, stride 1, no padding, channels first, and a plane of at least a vector.
KernelPtr make_pointwise(const Problem& problem, const Layer& layer);

// With `transposed`, vectors hold input channels.
KernelPtr make_direct_filter_grad(const Problem& problem, const Layer& layer, Columns columns,
                                  bool transposed);

// Both need a window that make_winograd_conv accepts.
KernelPtr make_winograd(const Problem& problem, const Layer& layer);
KernelPtr make_winograd_filter_grad(const Layer& layer);

// The cost models count cycles of a core that does two vector multiply-adds in each.
constexpr double kMultiplyAddCycles = 0.5;
constexpr double kMoveCycles = 2.5;  // to bring a vector from a tensor, or to deliver one
constexpr double kTaskCycles = 1500;
// What a core's second-level cache holds on every current CPU, with room for streams passing through.
constexpr double kCacheBytes = 256 * 1024;

// How much longer work takes when its data outgrow that cache.
constexpr double spill_factor(double bytes) {
  return bytes <= kCacheBytes ? 1 : 1.2 - 0.2 * kCacheBytes / bytes + 0.005 * bytes / kCacheBytes;
}

// kMoveCycles for a box. With channels first, a move also transposes, and each run of a plane starts a
// stream.
inline double move_cycles(const Layer& layer, const Grid& grid) {
  if (layer.layout == Layout::NHWC) return kMoveCycles;
  const int64_t run = grid.box[kWidth] * (grid.box[kWidth] == grid.positions[kWidth] ? grid.box[kHeight] : 1);
  return kMoveCycles * (2 + 32.0 / run);
}

// The unit of ParallelLoop's costs.
constexpr double loop_cost(double cycles) { return 8 * cycles; }

}  // namespace kernels::cpu::dense
