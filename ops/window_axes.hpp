// The rules of the axes of convolution and pooling, as Op::axes takes them.
#pragma once

#include "ops/axes.hpp"

namespace kernels::ops {

// How an op's result lies over its data.
enum class Placement {
  windows,     // each position of the result has a window in the data
  transposed,  // each position of the data has a window in the result
  indices,     // an input says where the data go
};

void window_axis_rules(Placement placement, const Call& given, const Call& call, size_t output,
                       AxisRules& rules);

// GraphTraits::band of an op whose result has windows in its data, and of a transposed convolution.
Attrs window_band(const Call& call, Range results, Range sources);
Attrs transposed_band(const Call& call, Range results, Range sources);
// The spatial axis along which a call is cut into bands: the first, or the second in a signal of height 1.
size_t band_axis(const Call& call);

}  // namespace kernels::ops
