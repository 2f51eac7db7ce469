// What the hosts' ops have in common. Each function sets `out`, and those that rearrange take a tensor or a
// measure.
#pragma once

#include "adapters/common/graph/builder.hpp"

namespace kernels::adapters {

// Whether a node is shape arithmetic: all these values are measures, and not all are constants.
bool are_measures(const Builder& builder, std::span<const ValueId> values);

// Of a tensor or a measure.
Numbers shape_of(Builder& builder, ValueId x);

// One of our elementwise ops, on operands that are broadcast.
void map(Builder& builder, ValueId out, const char* op, const std::vector<ValueId>& operands,
         const Attrs& attrs = {});
// A program whose operands are x0, x1 and so on.
void compute(Builder& builder, ValueId out, const std::string& program, const std::vector<ValueId>& operands);
// A function of the numbers of one or two measures. Each result is rounded to their dtype, an integer toward
// zero.
void compute_measure(Builder& builder, ValueId out, Number::Function function,
                     const std::vector<ValueId>& operands);

void power(Builder& builder, ValueId out, ValueId x, ValueId exponent);
void alias(Builder& builder, ValueId out, ValueId x);
void cast(Builder& builder, ValueId out, ValueId x, DType dtype);

// One number may be -1. With `zero_keeps`, a 0 stands for the extent that x has there.
void reshape(Builder& builder, ValueId out, ValueId x, Numbers shape, bool zero_keeps);
// Without axes, it drops each one of extent 1.
void squeeze(Builder& builder, ValueId out, ValueId x, Extents axes);
void unsqueeze(Builder& builder, ValueId out, ValueId x, Extents axes);
void concat(Builder& builder, ValueId out, const std::vector<ValueId>& parts, int64_t axis);
// One of the sections may be -1.
void split(Builder& builder, const std::vector<ValueId>& outs, ValueId x, int64_t axis,
           const Numbers& sections);
// As Python slices do. Each list has an entry for each of `axes`.
void slice(Builder& builder, ValueId out, ValueId x, Extents axes, const Numbers& starts, const Numbers& ends,
           const Extents& steps);
// One position along an axis, which the result lacks.
void pick(Builder& builder, ValueId out, ValueId x, int64_t axis, const Number& index);

// The hosts' maximum of a window starts at the lowest finite number, and passes over NaN. Ours does so on
// this.
Tensor raised_to_lowest(Builder& builder, const Tensor& x);
// A formula whose arguments are the extents of x from axis 2 on if `depends`, and otherwise all 1.
Formula by_spatial_extents(const Tensor& x, bool depends, std::function<Attrs(const Extents&)> attrs);

// Enlarging by such scales to the nearest pixel has no rounding, so it is the same in every host and at every
// size.
bool are_powers_of_two(const std::vector<double>& scales);

// One of our norms, whose other inputs are parameters by channel.
void normalize(Builder& builder, ValueId out, const char* op, ValueId x,
               const std::vector<ValueId>& parameters, const Attrs& attrs);
// `op` is "sum", "mean" or "max". No axes mean all.
void reduce(Builder& builder, ValueId out, const char* op, ValueId x, Extents axes, bool keeps_axes);

}  // namespace kernels::adapters
