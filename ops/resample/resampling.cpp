// Nearest and linear interpolation. The ops turn Paddle's attributes into the coordinates of the pass
// `resample`, which can also express those of PyTorch and ONNX.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/axes.hpp"
#include "ops/window.hpp"

namespace kernels::ops {
namespace {

using Reals = std::vector<double>;

constexpr std::array kSizeNames{"out_d", "out_h", "out_w"};

// `spatial_rank` is 0 where any from 1 to 3 will do.
const Value& resampled_image(const Call& call, size_t spatial_rank) {
  return image_input(call, 0,
                     spatial_rank != 0 ? spatial_rank : std::clamp<size_t>(call.input(0).rank(), 3, 5) - 2);
}

// One for each spatial axis, or none if the call gives the sizes.
Reals read_scales(const Call& call, size_t rank) {
  Reals scales = call.attr("scale").reals();
  if (scales.size() > 1 && scales.size() != rank)
    refuse("scale has ", scales.size(), " entries, but needs 1 or ", rank);
  for (const double scale : scales) {
    if (!(scale > 0) || std::isinf(scale)) refuse("scale holds ", scale, ", but must be finite and above 0");
  }
  if (scales.size() == 1) scales.resize(rank, Reals(scales).front());
  return scales;
}

int64_t read_size(const Call& call, const char* name, int64_t in, const double* scale) {
  const int64_t given = call.attr(name).integer;
  if (scale == nullptr) {
    if (given < 1)
      refuse(name, " is ", given, ", but ", call.describe_input(0),
             " needs it to be at least 1, or else a scale");
    return given;
  }
  if (given > 0) refuse("it takes either scale or ", name, ", but got both");
  const double size = std::floor(static_cast<double>(in) * *scale);
  if (size < 1 || size > static_cast<double>(kLargestSize))
    refuse("scale ", *scale, " turns an extent of ", in, " in ", call.describe_input(0), " into ", size);
  return static_cast<int64_t>(size);
}

// Gives the shape of the forward result, and leaves the pass's attributes in pass_attrs.
Shape place_samples(Call& call, bool is_linear) {
  const Value& x = resampled_image(call, call.op->spatial_rank);
  const Shape in = x.spatial();
  const size_t rank = in.size();
  const Reals scales = read_scales(call, rank);
  const int64_t align_mode = call.attr("align_mode").integer;
  if (align_mode != 0 && align_mode != 1) refuse("align_mode is ", align_mode, ", but must be 0 or 1");
  for (const char* name : std::span(kSizeNames).first(3 - rank)) {
    if (call.attr(name).integer > 0)
      refuse(name, " is given, but ", call.describe_input(0), " has no such axis");
  }
  const bool corners = call.flag("align_corners"), centres = is_linear && !corners && align_mode == 0;
  // Both hosts divide in the precision of the coordinates.
  const auto ratio = [&](int64_t above, int64_t below) -> double {
    if (call.dtype == DType::float64) return static_cast<double>(above) / static_cast<double>(below);
    return static_cast<float>(above) / static_cast<float>(below);
  };
  Shape out;
  Reals multipliers;
  for (size_t i = 0; i < rank; ++i) {
    out.push_back(read_size(call, kSizeNames[3 - rank + i], in[i], scales.empty() ? nullptr : &scales[i]));
    multipliers.push_back(corners          ? (out[i] > 1 ? ratio(in[i] - 1, out[i] - 1) : 0)
                          : scales.empty() ? ratio(in[i], out[i])
                                           : 1 / scales[i]);
  }
  call.pass_attrs = {{"input_size", in},
                     {"output_size", out},
                     {"sampling", is_linear ? "linear"
                                  : corners ? "half_up"
                                            : "floor"},
                     {"shifts", centres ? 0.5 : 0.0},
                     {"multipliers", multipliers},
                     {"offsets", centres ? -0.5 : 0.0}};
  return image_shape(x.shape[0], x.shape[1], out);
}

void resampling_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  const Reals scales = read_scales(call, rules.size() - 2);
  for (size_t axis = 0; axis < rules.size(); ++axis) {
    if (axis < 2) {
      align(rules[axis], axis);
    } else if (scales.empty()) {
      fix(rules[axis], call.output(0).shape[axis]);
    } else if (const double sixteenths = 16 * scales[axis - 2];
               sixteenths == std::floor(sixteenths) && sixteenths < 0x1p20) {
      const int64_t shared = std::gcd(static_cast<int64_t>(sixteenths), int64_t{16});
      follow(rules[axis], 0, axis, static_cast<int64_t>(sixteenths) / shared, 0, 16 / shared);
    } else {
      hold(rules[axis], 0, 1U << axis);
    }
  }
}

void add_interpolation(OpTable& table, const std::string& name, const char* doc, size_t spatial_rank) {
  const bool is_linear = spatial_rank != 0;
  const AttrSpecs attrs{kAnyRankFormat,
                        attr_spec("out_d", KERNELS_ATTR_INT, "0", "The depth of out, in 3-D."),
                        attr_spec("out_h", KERNELS_ATTR_INT, "0", "The height of out, in 2-D and 3-D."),
                        attr_spec("out_w", KERNELS_ATTR_INT, "0", "The width of out."),
                        attr_spec("scale", KERNELS_ATTR_FLOATS, "[]",
                                  "In place of the sizes: a factor for each spatial axis, or one for all."),
                        attr_spec("align_corners", KERNELS_ATTR_BOOL, "true",
                                  "The first and the last positions of x and out coincide."),
                        attr_spec("align_mode", KERNELS_ATTR_INT, "1",
                                  "Otherwise, 0 aligns the pixels' centres, and 1 their starts. It has no "
                                  "effect on nearest_interp.")};
  const auto lower_to = [](const char* pass) {
    return [=](const Call& call, Lowering& lowering) {
      lowering.emit(pass, {call.inputs.back()}, call.outputs, call.pass_attrs);
    };
  };
  add_op(table, {.name = name,
                 .doc = doc,
                 .inputs = {tensor_spec("x", "[N, C, spatial...]", kImage)},
                 .outputs = {tensor_spec("out", "Has the new spatial extents.", kImage)},
                 .attrs = attrs,
                 .infer = [=](Call& call) { return Results{{place_samples(call, is_linear)}}; },
                 .lower = lower_to("resample"),
                 .needs = {{"resample"}},
                 .gradient = name + "_grad",
                 .accuracy = KERNELS_ACCURACY_SUMS,
                 .spatial_rank = spatial_rank,
                 .linear = true,
                 .axes = resampling_axis_rules});
  add_op(table, {.name = name + "_grad",
                 .doc = cat("The gradient of ", name, "."),
                 .inputs = {tensor_spec("x", "[N, C, spatial...]", kImage | kShapeOnly),
                            tensor_spec("out_grad", "The gradient of out.", kImage)},
                 .outputs = {tensor_spec("x_grad", "The gradient of x.", kImage)},
                 .attrs = attrs,
                 .infer =
                     [=](Call& call) {
                       expect_shapes(call, {call.input(0).shape, place_samples(call, is_linear)});
                       return Results{{call.input(0).shape}};
                     },
                 .lower = lower_to("resample_grad"),
                 .needs = {{"resample_grad"}},
                 .accuracy = KERNELS_ACCURACY_SUMS,
                 .spatial_rank = spatial_rank});
}

// `from` and `to` name the attributes that hold the extents of the pass's input and output.
Results infer_resample(Call& call, const char* from, const char* to) {
  const Value& image = resampled_image(call, 0);
  const size_t rank = image.rank() - 2;
  expect_shapes(call, {image_shape(image.shape[0], image.shape[1], per_axis(call, from, rank, 1))});
  for (const std::string_view name : {"shifts", "multipliers", "divisors", "offsets"}) {
    Reals list = call.attr(name).reals();
    if (list.size() != 1 && list.size() != rank)
      refuse(name, " has ", list.size(), " entries, but needs 1 or ", rank);
    list.resize(rank, Reals(list).front());
    for (const double entry : list) {
      // These bounds keep the coordinates finite and rising, in float32 too.
      const double least = name == "multipliers" ? 0 : name == "divisors" ? 0x1p-62 : -0x1p62;
      if (!(entry >= least && entry <= 0x1p62))
        refuse(name, " holds ", entry, ", but must lie between ", least, " and 2^62");
    }
    call.set({std::string(name), list});
  }
  return {{image_shape(image.shape[0], image.shape[1], per_axis(call, to, rank, 1))}};
}

void add_resampling_passes(OpTable& table) {
  const AttrSpecs attrs{
      attr_spec("input_size", KERNELS_ATTR_INTS, nullptr, "The spatial extents before the forward pass."),
      attr_spec("output_size", KERNELS_ATTR_INTS, nullptr, "Those after it."),
      attr_spec("sampling", KERNELS_ATTR_STRING, "floor",
                "Linear interpolation, or how a coordinate is rounded.",
                "linear|floor|ceil|half_up|half_down"),
      attr_spec("shifts", KERNELS_ATTR_FLOATS, "0",
                "Output o has the coordinate (o + shift) * multiplier / divisor + offset."),
      attr_spec("multipliers", KERNELS_ATTR_FLOATS, "1", "At least 0."),
      attr_spec("divisors", KERNELS_ATTR_FLOATS, "1", "Above 0."),
      attr_spec("offsets", KERNELS_ATTR_FLOATS, "0", "Added last.")};
  const auto image = [](const char* name) {
    return TensorSpecs{tensor_spec(name, "[N, C, spatial...], of rank 3 to 5.", kImage)};
  };
  add_op(table, {.name = "resample",
                 .doc = "Reads an image at evenly spaced coordinates.",
                 .inputs = image("x"),
                 .outputs = image("out"),
                 .attrs = attrs,
                 .infer = [](Call& call) { return infer_resample(call, "input_size", "output_size"); },
                 .pass = true,
                 .direction = plugin::Direction::forward});
  add_op(table, {.name = "resample_grad",
                 .doc = "The adjoint of resample.",
                 .inputs = image("out_grad"),
                 .outputs = image("x_grad"),
                 .attrs = attrs,
                 .infer = [](Call& call) { return infer_resample(call, "output_size", "input_size"); },
                 .pass = true,
                 .direction = plugin::Direction::input_grad});
}

}  // namespace

void add_resampling_ops(OpTable& table) {
  add_interpolation(table, "nearest_interp",
                    "Resizes an image of 1 to 3 spatial axes, by copying its pixels.", 0);
  add_interpolation(table, "linear_interp", "Resizes a 1-D image, by linear interpolation.", 1);
  add_interpolation(table, "bilinear_interp", "Resizes a 2-D image, by linear interpolation on each axis.",
                    2);
  add_interpolation(table, "trilinear_interp", "Resizes a 3-D image, by linear interpolation on each axis.",
                    3);
  add_resampling_passes(table);
}

}  // namespace kernels::ops
