// How the axes of an output follow from the inputs: their extents when the inputs have others, and the part
// of each input that they read. KernelsAxisRule defines the fields.
//
// Without Op::axes, an output that is the gradient or the new value of an input has that input's extents. Any
// other keeps its extents only while all the inputs keep theirs. Both may read everything.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

// In the caller's order of axes. `given` is the call before inference, and `call` after it.
AxisRules axis_rules(const Call& given, const Call& call, size_t output);

// These set a rule's extent, and leave what it reads.
void follow(KernelsAxisRule& rule, size_t input, size_t axis, int64_t scale = 1, int64_t offset = 0,
            int64_t divisor = 1);
void fix(KernelsAxisRule& rule, int64_t extent);
// Makes a rule depend on some axes of one input.
void hold(KernelsAxisRule& rule, size_t input, uint32_t axes);

// Makes an axis follow the same axis of input 0, and read only its own position there.
void align(KernelsAxisRule& rule, size_t axis);
// Op::axes of an op whose every element comes from the same place in input 0.
void align_all_axes(const Call& given, const Call& call, size_t output, AxisRules& rules);

inline constexpr uint32_t kSpatialAxes = ~uint32_t{3};

// The set of the call's inputs that are images.
uint32_t image_inputs(const Call& call);

}  // namespace kernels::ops
