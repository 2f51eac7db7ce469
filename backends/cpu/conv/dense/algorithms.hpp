// The algorithms behind dense.hpp. They are right for whatever they are given; selection.cpp says what suits
// them.
#pragma once

#include "conv/dense/weight_panels.hpp"

namespace kernels::cpu::dense {

// The forward pass or the input gradient. Columns::folded needs TapMap::source to have step 1 along the
// width.
KernelPtr make_direct(const Problem& problem, const Layer& layer, Columns columns);

// Computes a run of another kernel again with that one, which lets no NaN or infinity spoil a result. It
// plans and allocates as it goes, so it is only for runs that have met such a value.
void rerun_directly(Layer layer, const Run& run, void* output);

// The same two passes for one tap, stride 1, no padding, channels first, and a plane of at least a vector.
KernelPtr make_pointwise(const Problem& problem, const Layer& layer);

// With `transposed`, vectors hold input channels.
KernelPtr make_direct_filter_grad(const Layer& layer, Columns columns, bool transposed);

// Both need a window that make_winograd_conv accepts, and one of kTileSides.
KernelPtr make_winograd(const Problem& problem, const Layer& layer, int side);
KernelPtr make_winograd_filter_grad(const Layer& layer, int side);

// The cost models' cycles to move one vector of a box. With channels first, a move also transposes, and each
// run of a plane starts a stream.
inline double move_cycles(const Layer& layer, const Grid& grid) {
  if (layer.layout == Layout::NHWC) return tuning::kMoveCycles;
  const int64_t run = grid.box[kWidth] * (grid.box[kWidth] == grid.positions[kWidth] ? grid.box[kHeight] : 1);
  return tuning::kMoveCycles * (2 + 32.0 / run);
}

// A factor on the cycles of a task with so many bytes of tiles, by which a blocking that outgrows a worker's
// scratch memory is taken only if all do. It leaves room for tables and skewed strides.
inline double scratch_limit(double bytes) { return bytes > 0.75 * tuning::most_scratch_bytes() ? 16 : 1; }

}  // namespace kernels::cpu::dense
