// The algorithms behind dense.hpp. They are right for whatever they are given; selection.cpp says what suits
// them.
#pragma once

#include "conv/layer.hpp"

namespace kernels::cpu::dense {

// The forward pass or the input gradient. Columns::folded needs TapMap::source to have step 1 along the
// width.
KernelPtr make_direct(const Layer& layer, Columns columns);

// Computes a run of another kernel again with that one, which lets no NaN or infinity spoil a result.
// `output` has the layer's target view and dtype. It plans and allocates as it goes, so it is only for runs
// that have met such a value.
void rerun_directly(Layer layer, const Run& run, void* output);
// Likewise the sums before the epilogue, as a dense image of the compute type with channels last.
void sum_directly(Layer layer, const Run& run, void* sums);

// Any of the three passes, with the filter where it lies. Its sums must be short: see make_unfolded_conv.
KernelPtr make_unfolded(const Layer& layer);

// The forward pass or the input gradient for one tap, stride 1, no padding, channels first, and a plane of at
// least a vector. The operands of its programs must have flat planes.
KernelPtr make_pointwise(const Layer& layer);

// With `transposed`, vectors hold input channels.
KernelPtr make_direct_filter_grad(const Layer& layer, Columns columns, bool transposed);

// Both need a window that make_winograd_conv accepts, and one of kTileSides.
KernelPtr make_winograd(const Layer& layer, int side);
KernelPtr make_winograd_filter_grad(const Layer& layer, int side);

}  // namespace kernels::cpu::dense
