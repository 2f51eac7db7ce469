#include "ops/window.hpp"

#include <algorithm>

namespace kernels::ops {
namespace {

int64_t checked_span(const Axis& axis) {
  return checked_add(checked_multiply(axis.dilation, axis.kernel - 1), 1);
}
int64_t padded_extent(const Axis& axis) {
  return checked_add(checked_add(axis.in, axis.pad_before), axis.pad_after);
}

// 0 where no window fits.
int64_t window_count(const Axis& axis, bool ceil_mode) {
  const int64_t room = padded_extent(axis) - checked_span(axis);
  if (room < 0) return ceil_mode && -room < axis.stride ? 1 : 0;
  const int64_t steps = room / axis.stride + (ceil_mode && room % axis.stride != 0 ? 1 : 0);
  const bool starts_past_input = ceil_mode && steps * axis.stride >= axis.in + axis.pad_before;
  return starts_past_input ? steps : steps + 1;
}

void pad_to_same(Axis& axis) {
  const int64_t last_start = (axis.in - 1) / axis.stride * axis.stride;
  const int64_t total = std::max<int64_t>(checked_add(last_start, checked_span(axis)) - axis.in, 0);
  axis.pad_before = total / 2;
  axis.pad_after = total - axis.pad_before;
}

}  // namespace

AttrSpecs window_attr_specs() {
  return {kStrides,
          attr_spec("paddings", KERNELS_ATTR_INTS, "0",
                    "One entry per spatial axis, or (before, after) axis by axis."),
          attr_spec("padding_algorithm", KERNELS_ATTR_STRING, "EXPLICIT",
                    "VALID pads nothing; SAME pads for an output of ceil(input / stride).",
                    "EXPLICIT|VALID|SAME"),
          kDilations, kDataFormat};
}

const Value& image_input(const Call& call, size_t i, size_t spatial_rank) {
  const Value& image = call.input(i);
  if (image.rank() != spatial_rank + 2) {
    refuse(call.describe_input(i), " has rank ", image.rank(), ", but must have rank ", spatial_rank + 2,
           ": batch, channels and ", spatial_rank, " spatial axes");
  }
  if (checked_product(image.spatial()) == 0) refuse(call.describe_input(i), " has a spatial extent of 0");
  return image;
}

const Value& image_input(const Call& call, size_t i) {
  return image_input(call, i, call.input(i).rank() > 4 ? 3 : 2);
}

Shape per_axis(Call& call, std::string_view name, size_t spatial_rank, int64_t least) {
  const Shape& given = call.attr(name).ints;
  if (given.size() != 1 && given.size() != spatial_rank) {
    refuse(name, " ", given, " has ", given.size(), " entries, but needs 1 or ", spatial_rank);
  }
  if (*std::min_element(given.begin(), given.end()) < least) {
    refuse(name, " ", given, " must be at least ", least);
  }
  Shape list = given.size() == 1 ? Shape(spatial_rank, given[0]) : given;
  call.set({std::string(name), list});
  return list;
}

Shape padding_list(const Call& call, size_t spatial_rank, size_t (*expand)(size_t)) {
  const Shape& given = call.attr("paddings").ints;
  if (given.size() != 1 && given.size() != spatial_rank && given.size() != 2 * spatial_rank) {
    refuse("paddings ", given, " has ", given.size(), " entries, but needs 1, ", spatial_rank, " or ",
           2 * spatial_rank);
  }
  if (*std::min_element(given.begin(), given.end()) < 0) refuse("paddings ", given, " must not be negative");
  Shape list(2 * spatial_rank);
  for (size_t i = 0; i < list.size(); ++i) {
    list[i] = given[given.size() == 1 ? 0 : given.size() == spatial_rank ? expand(i) : i];
  }
  return list;
}

Axes unpadded_axes(Call& call, const Shape& extents, const Shape& kernel) {
  const Shape strides = per_axis(call, "strides", extents.size(), 1);
  const Shape dilations = per_axis(call, "dilations", extents.size(), 1);
  checked_product(kernel);
  Axes axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    axes.push_back({.in = extents[i], .kernel = kernel[i], .stride = strides[i], .dilation = dilations[i]});
    checked_span(axes.back());
  }
  return axes;
}

Axes padded_axes(Call& call, const Shape& extents, const Shape& kernel) {
  Axes axes = unpadded_axes(call, extents, kernel);
  const Shape paddings = padding_list(call, axes.size(), [](size_t i) { return i / 2; });
  const std::string& algorithm = call.attr("padding_algorithm").text;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (algorithm == "SAME") pad_to_same(axes[i]);
    if (algorithm != "EXPLICIT") continue;
    axes[i].pad_before = paddings[2 * i];
    axes[i].pad_after = paddings[2 * i + 1];
  }
  call.set({"paddings", paddings_of(axes)});
  call.set({"padding_algorithm", "EXPLICIT"});
  return axes;
}

void count_windows(Axes& axes, bool ceil_mode) {
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = axes[i];
    axis.out = window_count(axis, ceil_mode);
    if (axis.out < 1) {
      refuse("the output would be empty: on spatial axis ", i, " the window spans ", axis.span(),
             ", but the padded input only ", padded_extent(axis));
    }
  }
}

bool counts_match(const Axes& axes, bool ceil_mode) {
  return std::all_of(axes.begin(), axes.end(),
                     [&](const Axis& axis) { return axis.out == window_count(axis, ceil_mode); });
}

Shape column(const Axes& axes, int64_t Axis::* field) {
  Shape values(axes.size());
  std::transform(axes.begin(), axes.end(), values.begin(), [&](const Axis& axis) { return axis.*field; });
  return values;
}

Shape paddings_of(const Axes& axes) {
  Shape paddings;
  for (const Axis& axis : axes) paddings.insert(paddings.end(), {axis.pad_before, axis.pad_after});
  return paddings;
}

Shape image_shape(int64_t batch, int64_t channels, const Shape& spatial) {
  return concat({batch, channels}, spatial);
}

AttrSpecs geometry_attr_specs() {
  return {attr_spec("input_size", KERNELS_ATTR_INTS, nullptr, "The spatial extents that windows move over."),
          attr_spec("output_size", KERNELS_ATTR_INTS, nullptr, "The number of windows, per spatial axis."),
          attr_spec("kernel_size", KERNELS_ATTR_INTS, nullptr, "The taps of a window, per spatial axis."),
          kStrides,
          kDilations,
          attr_spec("paddings", KERNELS_ATTR_INTS, nullptr, "(before, after), axis by axis.")};
}

Attrs geometry_attrs(const Axes& axes) {
  return {{"input_size", column(axes, &Axis::in)},      {"output_size", column(axes, &Axis::out)},
          {"kernel_size", column(axes, &Axis::kernel)}, {"strides", column(axes, &Axis::stride)},
          {"dilations", column(axes, &Axis::dilation)}, {"paddings", paddings_of(axes)}};
}

Axes read_geometry(Call& call, size_t spatial_rank, int64_t least_kernel, int64_t least_padding_after) {
  const Shape extents = per_axis(call, "input_size", spatial_rank, 1);
  Axes axes = unpadded_axes(call, extents, per_axis(call, "kernel_size", spatial_rank, least_kernel));
  const Shape counts = per_axis(call, "output_size", spatial_rank, 1);
  const Shape& paddings = call.attr("paddings").ints;
  if (paddings.size() != 2 * spatial_rank) {
    refuse("paddings ", paddings, " needs ", 2 * spatial_rank, " entries");
  }
  for (size_t i = 0; i < spatial_rank; ++i) {
    Axis& axis = axes[i];
    axis.out = counts[i];
    axis.pad_before = paddings[2 * i];
    axis.pad_after = paddings[2 * i + 1];
    if (axis.pad_before < 0 || axis.pad_after < least_padding_after) {
      refuse("paddings ", paddings, " must not be negative");
    }
    // A step that is never taken may be of any size: bring it within the bound on positions.
    if (axis.kernel <= 1) axis.dilation = 1;
    if (axis.out == 1) axis.stride = std::min(axis.stride, std::max(padded_extent(axis), axis.span()));
    if (axis.stride < 1) refuse("paddings ", paddings, " leaves no input");
  }
  call.set({"strides", column(axes, &Axis::stride)});
  call.set({"dilations", column(axes, &Axis::dilation)});
  return axes;
}

}  // namespace kernels::ops
