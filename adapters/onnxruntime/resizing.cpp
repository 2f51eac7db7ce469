// Resize and Upsample. Their coordinates are computed in float32, step by step as ONNX Runtime does.
#include <algorithm>
#include <cmath>

#include "adapters/onnxruntime/ops.hpp"

namespace kernels::onnx {
namespace {

using Reals = std::vector<double>;

struct Resizing {
  std::string coordinates, sampling;
  Reals scales;  // for each spatial axis, or none if the node gives sizes

  // The arguments are the spatial extents of the input, and then without scales those of the result.
  Attrs operator()(const Extents& arguments) const {
    const size_t axes = scales.empty() ? arguments.size() / 2 : scales.size();
    const Extents in(arguments.begin(), arguments.begin() + static_cast<int64_t>(axes));
    Extents out;
    Reals shifts(axes), multipliers(axes, 1), divisors(axes, 1), offsets(axes);
    for (size_t i = 0; i < axes; ++i) {
      const auto from = static_cast<float>(in[i]);
      const float scale =
          scales.empty() ? static_cast<float>(arguments[axes + i]) / from : static_cast<float>(scales[i]);
      out.push_back(scales.empty() ? arguments[axes + i] : Number(scale * from).integer());
      if (scale == 1) continue;
      if (out[i] == 1 && (coordinates == "align_corners" || coordinates == "pytorch_half_pixel")) {
        multipliers[i] = 0;
      } else if (coordinates == "align_corners") {
        std::tie(multipliers[i], divisors[i]) = std::pair(from - 1, static_cast<float>(out[i]) - 1);
      } else {
        divisors[i] = scale;
        shifts[i] = coordinates == "asymmetric" ? 0 : 0.5;
        offsets[i] = coordinates.ends_with("half_pixel") ? -0.5 : 0;
      }
    }
    // ONNX Runtime copies an image that keeps its size, whatever the scales are.
    if (in == out) return {{"input_size", in}, {"output_size", out}};
    return {{"input_size", in},           {"output_size", out},   {"sampling", sampling}, {"shifts", shifts},
            {"multipliers", multipliers}, {"divisors", divisors}, {"offsets", offsets}};
  }
};

std::string sampling_of(const HostNode& node, const Reals& scales) {
  const std::string mode = node.text("mode", "nearest"),
                    rounding = node.text("nearest_mode", "round_prefer_floor");
  if (mode == "linear") return "linear";
  require(mode == "nearest", "cubic resizing");
  if (node.op == "Resize" && node.version >= 11)
    return rounding == "round_prefer_floor"  ? "half_down"
           : rounding == "round_prefer_ceil" ? "half_up"
                                             : rounding;
  require(std::ranges::all_of(scales, [](double scale) { return scale >= 1; }),
          "shrinking to the nearest pixels, before opset 11");
  return "floor";
}

void resize(Builder& builder, const HostNode& node) {
  const bool is_modern = node.op == "Resize" && node.version >= 11;
  const Tensor x = builder.image(node.input(0));
  const Numbers shape = builder.shape(node.input(0));
  require(x.dtype == DType::float32 && x.rank() >= 4 && x.rank() <= 5,
          "not a float32 image with one to three spatial axes");
  require(node.integer("antialias", 0) == 0 && node.integer("exclude_outside", 0) == 0 &&
              node.text("keep_aspect_ratio_policy", "stretch") == "stretch",
          "antialias, exclude_outside or keep_aspect_ratio_policy");
  Resizing resizing{is_modern ? node.text("coordinate_transformation_mode", "half_pixel") : "asymmetric"};
  constexpr std::array kCoordinates{"align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel",
                                    "tf_half_pixel_for_nn"};
  require(std::ranges::count(kCoordinates, resizing.coordinates) > 0,
          "a coordinate_transformation_mode that we lack");

  Numbers given = builder.numbers(node.input(is_modern ? 2 : 1));
  if (const Attr* listed = node.attr("scales")) std::ranges::copy(listed->reals(), std::back_inserter(given));
  const bool has_scales = !given.empty();
  require(are_known(given), "scales that only a run can tell");
  if (!has_scales) given = builder.numbers(node.input(3));
  Numbers wanted = has_scales ? Numbers(shape.size(), 1) : shape;
  const Extents axes = node.integers("axes");
  require(given.size() == (axes.empty() ? shape.size() : axes.size()), "an attribute has the wrong length");
  for (size_t i = 0; i < given.size(); ++i)
    wanted[axes.empty() ? i : checked_axis(axes[i], shape.size())] = given[i];
  // Exporters take an unknown batch from any value that has it, and the channels from the image itself.
  const auto is_kept = [&](size_t axis) { return wanted[axis] == (has_scales ? 1 : shape[axis]); };
  require((is_kept(0) || (!wanted[0].is_known() && !shape[0].is_known())) && is_kept(1),
          "resizing of the batch or the channels");

  wanted = x.lifted(wanted, 1);
  Numbers arguments = x.shape();
  const Numbers batches{arguments[0], has_scales ? arguments[0] : wanted[0]};
  const uint32_t varying = (unknown_among(wanted) | (has_scales ? unknown_among(arguments) : 0)) & ~3U;
  arguments.erase(arguments.begin(), arguments.begin() + 2);
  for (const Number& number : std::span(wanted).subspan(2))
    has_scales ? resizing.scales.push_back(static_cast<double>(number.real())) : arguments.push_back(number);
  resizing.sampling = sampling_of(node, resizing.scales);

  if (has_scales && resizing.coordinates == "asymmetric" && resizing.sampling == "floor" &&
      are_powers_of_two(resizing.scales))
    return builder.set(node.output(), builder.call("nearest_interp", {x},
                                                   {{"scale", resizing.scales}, {"align_corners", false}}));
  arguments.push_back(batches[0] == batches[1] ? 0 : batches[0] - batches[1]);
  builder.set(node.output(),
              builder.call("resample", {x}, Formula{arguments, varying, [resizing](const Extents& extents) {
                                                      require(extents.back() == 0,
                                                              "libkernels cannot resize the batch");
                                                      return resizing({extents.begin(), extents.end() - 1});
                                                    }}));
}

constexpr Translation kResizingRows[] = {{"Resize", resize}, {"Upsample", resize}};

}  // namespace

Translations resizing_ops() { return kResizingRows; }

}  // namespace kernels::onnx
