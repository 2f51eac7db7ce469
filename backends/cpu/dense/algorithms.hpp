// The algorithms behind dense.hpp. They are right for whatever they are given; selection.cpp says what suits
// them.
#pragma once

#include "dense/panels.hpp"

namespace kernels::cpu::dense {

// The forward pass or the input gradient. Columns::folded needs Stencil::source to have step 1 along the
// width.
KernelPtr make_direct(const Problem& problem, const Layer& layer, Columns columns);

// With `transposed`, vectors hold input channels.
KernelPtr make_direct_filter_grad(const Layer& layer, Columns columns, bool transposed);

// Both need strides of 1, a 3x3 window in height and width, and at most 7 undilated taps in depth.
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
  return bytes <= kCacheBytes ? 1 : 1.2 - 0.2 * kCacheBytes / bytes + 0.002 * bytes / kCacheBytes;
}

// The unit of ParallelLoop's costs.
constexpr double loop_cost(double cycles) { return 8 * cycles; }

}  // namespace kernels::cpu::dense
