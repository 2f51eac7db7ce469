// Resampling, padding and pixel shuffles, with their backwards.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

constexpr int64_t kLeastMoved = 1 << 14;
// Padding and shuffling gain on rows of at least this many elements.
constexpr int64_t kLeastRow = 64;

// The arguments are the image or its gradient, output_size, for a backward input_size, for a linear op
// align_corners, and then a scale for each axis.
template <bool kIsLinear, size_t kAxes, bool kIsBackward>
Results upsample(const Settings& settings, const Arguments& arguments) {
  const View given = arguments.tensor(0);
  const Ints sizes = arguments.ints(1), input = kIsBackward ? arguments.ints(2) : given.shape;
  require(sizes.size() == kAxes && input.size() == kAxes + 2 && given.rank() == kAxes + 2,
          "a list of the wrong length");
  if (is_declined() ||
      !settings.repays(std::max(input.product(), input[0] * input[1] * sizes.product()), kLeastMoved))
    return {};
  require(kIsLinear || given.dtype != DType::float64, "PyTorch rounds the coordinates to float32");
  const Layout layout = suggested_layout(given);
  require(kIsLinear || layout == Layout::NCHW, "no faster than PyTorch's");

  const size_t first_scale = arguments.size() - kAxes;
  const bool aligns_corners = kIsLinear && arguments.flag(first_scale - 1);
  std::array<double, kAxes> scales{};
  bool has_scales = false;
  for (size_t axis = 0; axis < kAxes && !aligns_corners; ++axis) {
    if (!arguments.is_none(first_scale + axis)) scales[axis] = arguments.real(first_scale + axis);
    has_scales |= scales[axis] > 0;
    const int64_t in = input[axis + 2], out = sizes[axis];
    require(!(scales[axis] > 0) || (out != in && out != 2 * in) || scales[axis] * in == out,
            "a scale that PyTorch ignores");
  }
  std::array<KernelsAttr, 2 + kAxes> attrs{attr("align_corners", aligns_corners),
                                           attr("align_mode", int64_t{0})};
  for (size_t axis = 0; axis < kAxes; ++axis)
    attrs[2 + axis] = attr(std::array{"out_d", "out_h", "out_w"}[3 - kAxes + axis], sizes[axis]);
  if (has_scales) attrs[2] = attr("scale", std::span<const double>(scales));

  constexpr std::array<std::array<const char*, 2>, 4> kNames{{{"nearest_interp", "nearest_interp_grad"},
                                                              {"linear_interp", "linear_interp_grad"},
                                                              {"bilinear_interp", "bilinear_interp_grad"},
                                                              {"trilinear_interp", "trilinear_interp_grad"}}};
  const View x =
      kIsBackward ? View{nullptr, given.device, given.dtype, input, dense_strides(input, layout)} : given;
  Call call(settings, kNames[kIsLinear ? kAxes : 0][kIsBackward], {x, kIsBackward ? given : kAbsent},
            std::span(attrs).first(has_scales ? 3 : attrs.size()));
  const Ints shape = call.output_shape();
  require((kIsBackward ? given.shape : shape).from(2) == sizes, "a size that does not follow from its scale");
  Results results{Tensor(given, shape, layout)};
  call.run({results[0]});
  return results;
}

// The arguments are for a backward the gradient, and then the image and its padding.
template <bool kReflects, size_t kAxes, bool kIsBackward>
Results pad(const Settings& settings, const Arguments& arguments) {
  const View image = arguments.tensor(kIsBackward ? 1 : 0), given = arguments.tensor(0);
  if (!settings.repays(image.shape.product(), kLeastMoved)) return {};
  const Ints paddings = arguments.ints(kIsBackward ? 2 : 1);
  require(paddings.size() == 2 * kAxes, "a list of the wrong length");
  require(image.rank() == kAxes + 2, "an image without a batch axis");
  require(kFloats.contains(image.dtype), "a dtype that we lack");
  if (is_declined() || (!kIsBackward && !settings.repays(image.shape[kAxes + 1], kLeastRow))) return {};
  const std::array attrs{attr("paddings", paddings), attr("mode", kReflects ? "reflect" : "replicate")};
  Call call(settings, kIsBackward ? "pad3d_grad" : "pad3d", {image, kIsBackward ? given : kAbsent}, attrs);
  Results results{Tensor(image, call.output_shape(), suggested_layout(image))};
  call.run({results[0]});
  return results;
}

template <bool kIsInverse>
Results shuffle(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0);
  if (!settings.repays(x.shape.product(), kLeastMoved)) return {};
  require(x.rank() == 4, "an image without one batch axis");
  if (is_declined() || !settings.repays(x.shape[3], kLeastRow)) return {};
  const Layout layout = suggested_layout(x);
  require(kIsInverse || layout == Layout::NCHW, "no faster than PyTorch's");
  const std::array attrs{attr("upscale_factor", arguments.integer(1))};
  Call call(settings, kIsInverse ? "pixel_shuffle_grad" : "pixel_shuffle", {x}, attrs);
  Results results{Tensor(x, call.output_shape(), layout)};
  call.run({results[0]});
  return results;
}

constexpr Op kResamplingOps[] = {
    {"upsample_nearest1d", kSignature<"TLf">, upsample<false, 1, false>, kCpu},
    {"upsample_nearest2d", kSignature<"TLff">, upsample<false, 2, false>, kCpu},
    {"upsample_nearest3d", kSignature<"TLfff">, upsample<false, 3, false>, kCpu},
    {"upsample_nearest1d_backward", kSignature<"TLLf">, upsample<false, 1, true>, kCpu},
    {"upsample_nearest2d_backward", kSignature<"TLLff">, upsample<false, 2, true>, kCpu},
    {"upsample_nearest3d_backward", kSignature<"TLLfff">, upsample<false, 3, true>, kCpu},
    {"upsample_linear1d", kSignature<"TLBf">, upsample<true, 1, false>, kCpu},
    {"upsample_bilinear2d", kSignature<"TLBff">, upsample<true, 2, false>, kCpu},
    {"upsample_trilinear3d", kSignature<"TLBfff">, upsample<true, 3, false>, kCpu},
    {"upsample_linear1d_backward", kSignature<"TLLBf">, upsample<true, 1, true>, kCpu},
    {"upsample_bilinear2d_backward", kSignature<"TLLBff">, upsample<true, 2, true>, kCpu},
    {"upsample_trilinear3d_backward", kSignature<"TLLBfff">, upsample<true, 3, true>, kCpu},
    {"reflection_pad1d", kSignature<"TL">, pad<true, 1, false>, kCpu},
    {"reflection_pad2d", kSignature<"TL">, pad<true, 2, false>, kCpu},
    {"reflection_pad3d", kSignature<"TL">, pad<true, 3, false>, kCpu},
    {"reflection_pad1d_backward", kSignature<"TTL">, pad<true, 1, true>, kCpu},
    {"reflection_pad2d_backward", kSignature<"TTL">, pad<true, 2, true>, kCpu},
    {"reflection_pad3d_backward", kSignature<"TTL">, pad<true, 3, true>, kCpu},
    {"replication_pad1d_backward", kSignature<"TTL">, pad<false, 1, true>, kCpu},
    {"replication_pad2d_backward", kSignature<"TTL">, pad<false, 2, true>, kCpu},
    {"replication_pad3d_backward", kSignature<"TTL">, pad<false, 3, true>, kCpu},
    {"pixel_shuffle", kSignature<"TI">, shuffle<false>, kCpu},
    {"pixel_unshuffle", kSignature<"TI">, shuffle<true>, kCpu},
};

}  // namespace

std::vector<Entry*> resampling_ops() { return entries_of<kResamplingOps>(); }

}  // namespace kernels::pytorch
