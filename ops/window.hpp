// The geometry that convolution, pooling and patches share.
#pragma once

#include <kernels/passes.hpp>

#include "ops/op.hpp"

namespace kernels::ops {

using plugin::Axis;
using Axes = std::vector<Axis>;

inline constexpr KernelsAttrSpec kStrides =
    attr_spec("strides", KERNELS_ATTR_INTS, "1", "The step between windows, per spatial axis.");
inline constexpr KernelsAttrSpec kDilations =
    attr_spec("dilations", KERNELS_ATTR_INTS, "1", "The step between a window's taps, per spatial axis.");
inline constexpr KernelsAttrSpec kDataFormat =
    attr_spec("data_format", KERNELS_ATTR_STRING, "NCHW", "The order of the images' shapes, at either rank.",
              "NCHW|NHWC|NCDHW|NDHWC|AnyLayout");

// strides, paddings, padding_algorithm, dilations and data_format.
AttrSpecs window_attr_specs();

// Input i, refused unless it is [N, C] and `spatial_rank` extents that are not 0.
const Value& image_input(const Call& call, size_t i, size_t spatial_rank);
// Input i of a pass, which has two spatial axes or three.
const Value& image_input(const Call& call, size_t i);

// A list attribute with one entry per axis, each at least `least`. It is stored back in that form.
Shape per_axis(Call& call, std::string_view name, size_t spatial_rank, int64_t least);
// `paddings` with two entries per axis. `expand` says which entry of the short form entry i repeats.
Shape padding_list(const Call& call, size_t spatial_rank, size_t (*expand)(size_t i));

// Axes from `strides` and `dilations`, with no padding or output extent yet.
Axes unpadded_axes(Call& call, const Shape& extents, const Shape& kernel);
// The same with `paddings` and `padding_algorithm` applied, and stored back as explicit.
Axes padded_axes(Call& call, const Shape& extents, const Shape& kernel);
// Sets each axis's output extent, and refuses one below 1.
void count_windows(Axes& axes, bool ceil_mode = false);

Shape column(const Axes& axes, int64_t Axis::* field);
Shape paddings_of(const Axes& axes);
Shape image_shape(int64_t batch, int64_t channels, const Shape& spatial);

// The geometry attributes of a pass, and the way back from them.
AttrSpecs geometry_attr_specs();
Attrs geometry_attrs(const Axes& axes);
Axes read_geometry(Call& call, size_t spatial_rank, int64_t least_kernel = 1,
                   int64_t least_padding_after = 0);
// Whether the output extents are those that count_windows gives.
bool counts_match(const Axes& axes, bool ceil_mode = false);

}  // namespace kernels::ops
