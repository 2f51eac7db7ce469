// Convolution, pooling, norms and resampling in Paddle's programs.
#include <algorithm>

#include "adapters/paddle/program_ops.hpp"

namespace kernels::paddle {
namespace {

bool is_channels_last(const HostNode& node) { return node.text("data_format", "NCHW").ends_with('C'); }

void convolve(Builder& builder, const HostNode& node) {
  const bool is_transposed = node.op.ends_with("transpose");
  const Tensor x = builder.tensor(operand(node, 0)), filter = builder.tensor(operand(node, 1));
  require(are_known(filter.shape()), "the filter's shape is not known");
  Attrs attrs = attrs_named(node, {"strides", "paddings", "padding_algorithm", "groups", "data_format"});
  // With "SAME", Paddle resets the dilation.
  if (node.text("padding_algorithm", "") != "SAME")
    attrs.emplace_back("dilations", node.integers("dilations", {1}));
  if (is_transposed) {
    require(node.text("data_format", "") != "NDHWC", "Paddle reads \"NDHWC\" as channels first here");
    const Extents extra = node.integers("output_padding"), strides = node.integers("strides");
    const Extents sizes = node.integers("output_size", integers_of(numbers(builder, node, 2)));
    for (size_t axis = 0; axis < std::min(extra.size(), strides.size()); ++axis)
      require(extra[axis] < strides[axis], "an output_padding of a stride or more");
    attrs.insert(attrs.end(), {{"output_padding", extra}, {"output_size", sizes}});
  }
  const std::string op =
      std::string(x.rank() == 5 ? "conv3d" : "conv2d") + (is_transposed ? "_transpose" : "");
  builder.set(node.output(), builder.call(op.c_str(), {x, filter}, attrs));
}

void pool(Builder& builder, const HostNode& node) {
  Tensor x = builder.tensor(operand(node, 0));
  const Extents kernel = node.integers("kernel_size", integers_of(numbers(builder, node, 1))),
                strides = node.integers("strides");
  const bool is_max = node.text("pooling_type", "") == "max", is_adaptive = node.integer("adaptive", 0) != 0;
  const std::string algorithm = node.text("padding_algorithm", "EXPLICIT");
  const size_t axes = kernel.size();
  require(x.rank() == axes + 2 && strides.size() == axes && std::ranges::count(strides, 0) == 0,
          "an attribute has the wrong length");
  require(is_max ? !is_adaptive && x.dtype == DType::float32 : node.text("pooling_type", "") == "avg",
          "a maximum that is adaptive or not float32");
  if (is_max) x = raised_to_lowest(builder, x);
  const char* op = axes == 3 ? "pool3d" : "pool2d";
  Attrs attrs = attrs_named(node, {"pooling_type", "data_format"});
  if (node.integer("global_pooling", 0) != 0 || is_adaptive) {
    const bool is_global =
        node.integer("global_pooling", 0) != 0 || std::ranges::count(kernel, 1) == std::ssize(kernel);
    attrs.insert(attrs.end(), {{is_global ? "global_pooling" : "adaptive", true}, {"kernel_size", kernel}});
    return builder.set(node.output(), builder.call(op, {x}, attrs));
  }

  const Extents none(axes), given = algorithm == "EXPLICIT" ? node.integers("paddings", none) : none;
  require(given.size() == axes || given.size() == 2 * axes, "an attribute has the wrong length");
  Formula formula{{}, 0};
  for (size_t i = 0; i < axes; ++i) {
    const int64_t before = given[i * given.size() / axes], after = given[(i + 1) * given.size() / axes - 1];
    require(is_max || node.integer("exclusive", 1) != 0 || (algorithm != "SAME" && before == after),
            "an average that counts unequal padding");
    require(node.integer("ceil_mode", 0) == 0 || (algorithm != "SAME" && after + strides[i] <= kernel[i]),
            "ceil_mode with a window that may start past the image");
    // Paddle rounds the number of steps toward zero, so a window that overhangs the padded image by less than
    // a stride pools all of it.
    const size_t axis = i + (is_channels_last(node) ? 1 : 2);
    const bool may_overhang = algorithm != "SAME" && before + after + 1 < kernel[i];
    const Number room = may_overhang ? x.extent(axis) + (before + after) : kernel[i];
    formula.arguments.push_back(maximum(minimum(room, kernel[i]), kernel[i] - strides[i] + 1));
    formula.varying_axes |= room.is_known() ? 0 : 1U << axis;
  }
  std::ranges::copy(attrs_named(node, {"strides", "paddings", "padding_algorithm", "ceil_mode", "exclusive"}),
                    std::back_inserter(attrs));
  formula.attrs = [attrs](const Extents& window) {
    Attrs list = attrs;
    list.emplace_back("kernel_size", window);
    return list;
  };
  builder.set(node.output(), builder.call(op, {x}, formula));
}

void norm(Builder& builder, const HostNode& node) {
  Attrs attrs = attrs_named(node, {"epsilon", "data_format", "groups", "begin_norm_axis"});
  std::vector parameters{operand(node, 1), operand(node, 2)};
  if (node.op == "batch_norm") {
    require(node.integer("use_global_stats", 0) != 0 ||
                (node.integer("is_test", 0) != 0 && node.integer("trainable_statistics", 0) == 0),
            "training mode");
    attrs.emplace_back("is_test", true);
    parameters.insert(parameters.end(), {operand(node, 3), operand(node, 4)});
  }
  normalize(builder, node.output(), node.op.c_str(), operand(node, 0), parameters, attrs);
}

// The arguments are the spatial extents of the input, and then without scales those of the result.
struct Resampling {
  std::vector<double> scales;
  bool is_nearest, aligns_corners, aligns_centres;

  Attrs operator()(const Extents& arguments) const {
    const size_t axes = scales.empty() ? arguments.size() / 2 : scales.size();
    const Extents in(arguments.begin(), arguments.begin() + static_cast<int64_t>(axes));
    Extents out;
    std::vector<double> shifts(axes), multipliers(axes), offsets(axes);
    for (size_t i = 0; i < axes; ++i) {
      const auto from = static_cast<float>(in[i]);
      out.push_back(scales.empty() ? arguments[axes + i]
                                   : Number(from * static_cast<float>(scales[i])).integer());
      const auto to = static_cast<float>(out[i]);
      if (out[i] <= 1) continue;  // Paddle then reads the first pixel
      multipliers[i] = aligns_corners ? (from - 1) / (to - 1) : scales.empty() ? from / to : 1 / scales[i];
      if (aligns_centres) std::tie(shifts[i], offsets[i]) = std::pair(0.5, -0.5);
    }
    if (in == out) return {{"input_size", in}, {"output_size", out}};
    return {{"input_size", in},
            {"output_size", out},
            {"sampling", !is_nearest      ? "linear"
                         : aligns_corners ? "half_up"
                                          : "floor"},
            {"shifts", shifts},
            {"multipliers", multipliers},
            {"offsets", offsets}};
  }
};

void resample(Builder& builder, const HostNode& node) {
  const Tensor x = builder.tensor(operand(node, 0));
  require(x.dtype == DType::float32 && !is_channels_last(node) && x.rank() > 2 && x.rank() < 6,
          "not a float32 image with its channels first");
  require(node.operand(3).empty(), "a scale that is given as a tensor");
  const bool is_nearest = node.op == "nearest_interp", aligns_corners = node.integer("align_corners", 1) != 0;
  Resampling resampling{node.attr("scale") != nullptr ? node.attr("scale")->reals() : std::vector<double>(),
                        is_nearest, aligns_corners,
                        !is_nearest && !aligns_corners && node.integer("align_mode", 1) == 0};
  Numbers sizes = numbers(builder, node, node.operand(2).empty() ? 1 : 2);
  require(sizes.empty() || resampling.scales.empty(), "both a scale and sizes");
  constexpr std::array kNames{"out_d", "out_h", "out_w"};
  for (size_t i = 0, count = sizes.empty() && resampling.scales.empty() ? x.rank() - 2 : 0; i < count; ++i)
    sizes.emplace_back(node.integer(kNames[3 - count + i], 0));
  require(sizes.size() + resampling.scales.size() + 2 == x.rank(), "an attribute has the wrong length");
  if (is_nearest && !aligns_corners && sizes.empty() && are_powers_of_two(resampling.scales))
    return builder.set(node.output(), builder.call("nearest_interp", {x},
                                                   {{"scale", resampling.scales}, {"align_corners", false}}));
  Formula formula = by_spatial_extents(x, true, resampling);
  if (!sizes.empty()) formula.varying_axes = unknown_among(sizes) << 2U;
  std::ranges::copy(sizes, std::back_inserter(formula.arguments));
  builder.set(node.output(), builder.call("resample", {x}, formula));
}

constexpr Translation kProgramLayersRows[] = {{"batch_norm", norm},
                                              {"bilinear_interp", resample},
                                              {"conv2d", convolve},
                                              {"conv2d_transpose", convolve},
                                              {"conv3d", convolve},
                                              {"conv3d_transpose", convolve},
                                              {"depthwise_conv2d", convolve},
                                              {"depthwise_conv2d_transpose", convolve},
                                              {"group_norm", norm},
                                              {"instance_norm", norm},
                                              {"layer_norm", norm},
                                              {"linear_interp", resample},
                                              {"nearest_interp", resample},
                                              {"pool2d", pool},
                                              {"pool3d", pool},
                                              {"trilinear_interp", resample}};

}  // namespace

Translations layers() { return kProgramLayersRows; }

}  // namespace kernels::paddle
