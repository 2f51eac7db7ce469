// The rules by which a graph folds constants and upsampling into convolutions.
#include <algorithm>
#include <cmath>

#include "ops/conv/convolution.hpp"

namespace kernels::ops {
namespace {

// In 16 bits a changed filter would be rounded a second time.
bool has_full_precision(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }

// A filter that nothing else reads can be changed without being kept twice.
bool owns_constant_filter(const Node& layer, const Rewriter& rewriter) {
  return rewriter.edge(layer.inputs[1]).is_constant() && rewriter.uses(layer.inputs[1]) == 1;
}

// The filter with each result channel's weights multiplied by its entry of `scale`.
ValueId scaled_filter(const Node& layer, const std::vector<double>& scale, Rewriter& rewriter) {
  const Call& call = *layer.example;
  const Shape& filter = call.input(1).shape;
  Shape shape(filter.size(), 1);
  shape[0] = filter[0];
  std::vector<double> factors = scale;
  if (layer.op->graph.is_transposed) {
    shape[1] = filter[1];
    factors.clear();
    for (int64_t row = 0; row < filter[0]; ++row) {
      const auto first = scale.begin() + row / (filter[0] / call.attr("groups").integer) * filter[1];
      factors.insert(factors.end(), first, first + filter[1]);
    }
  }
  return rewriter.call(builtin_op("multiply"),
                       {layer.inputs[1], rewriter.constant(call.dtype, shape, factors)}, {});
}

// Whether a node repeats each pixel of a 2-D image twice on both axes.
bool doubles_pixels(const Node& node) {
  if (node.op != &builtin_op("nearest_interp") || node.is_pinned()) return false;
  const std::vector<double> scales = node.example->attr("scale").reals();
  return !node.example->flag("align_corners") && !scales.empty() &&
         std::ranges::all_of(scales, [](double scale) { return scale == 2; });
}

}  // namespace

bool Affine::is_moderate() const {
  // Times any ordinary weight, these stay finite in float32.
  const auto is_small = [](double number) { return std::abs(number) < 0x1p40; };
  return std::ranges::all_of(scale, is_small) && std::ranges::all_of(shift, is_small);
}

const Node* foldable_convolution(const Rewriter& rewriter, ValueId value) {
  const Node* layer = rewriter.producer(value);
  const bool is_plain = layer != nullptr && is_plain_convolution(*layer);
  return is_plain && rewriter.uses(value) == 1 && has_full_precision(layer->dtype) &&
                 rewriter.edge(value).extents[layer->example->channel_axis()] != kUnknown
             ? layer
             : nullptr;
}

bool fold_into_convolution(const Node& layer, const Affine& map, Rewriter& rewriter) {
  const bool scales = std::ranges::any_of(map.scale, [](double scale) { return scale != 1; });
  if (!map.is_moderate() || (scales && !owns_constant_filter(layer, rewriter))) return false;
  std::optional<std::vector<double>> bias =
      layer.inputs[2] == kAbsent ? std::vector(map.shift.size(), 0.0) : rewriter.numbers(layer.inputs[2]);
  if (!bias) return false;
  for (size_t c = 0; c < bias->size(); ++c) (*bias)[c] = (*bias)[c] * map.scale[c] + map.shift[c];
  const ValueId filter = scales ? scaled_filter(layer, map.scale, rewriter) : layer.inputs[1];
  if (scales && !rewriter.edge(filter).is_constant()) return false;
  const ValueId shift = rewriter.constant(layer.dtype, {std::ssize(*bias)}, *bias);
  return rewriter.replace(rewriter.call(*layer.op, {layer.inputs[0], filter, shift}, layer.attrs),
                          "folded into a convolution's filter and bias");
}

// After pixels are doubled, the taps (a, b, c) meet each source pixel with the weights (c, b + c, a + b, a).
bool fold_upsampling(const Node& node, Rewriter& rewriter) {
  const Call& call = *node.example;
  if (node.op != &builtin_op("conv2d")) return false;
  const Node* upsampling = rewriter.producer(node.inputs[0]);
  const auto all_are_one = [&](const char* name) {
    return std::ranges::all_of(call.attr(name).ints, [](int64_t entry) { return entry == 1; });
  };
  if (upsampling == nullptr || !doubles_pixels(*upsampling) || rewriter.uses(node.inputs[0]) > 1 ||
      upsampling->example->channels_last != call.channels_last || !has_full_precision(call.dtype) ||
      !owns_constant_filter(node, rewriter) || call.input(1).spatial() != Shape{3, 3} ||
      call.attr("groups").integer != 1 ||
      !std::ranges::all_of(std::array{"strides", "dilations", "paddings"}, all_are_one))
    return false;
  const auto apply = [&](const char* op, std::vector<ValueId> inputs, Attrs attrs = {}) {
    return rewriter.call(builtin_op(op), std::move(inputs), std::move(attrs));
  };
  const auto largest = rewriter.numbers(apply("max", {apply("abs", {node.inputs[1]})}));
  if (!largest || !Affine{*largest, {}}.is_moderate()) return false;
  std::array<double, 9 * 16> shares{};
  for (int64_t tap = 0; tap < 9; ++tap) {
    for (const int64_t corner : {0, 1, 4, 5}) shares[tap * 16 + (2 - tap / 3) * 4 + 2 - tap % 3 + corner] = 1;
  }
  const ValueId taps = apply("reshape", {apply("transpose", {node.inputs[1]}, {{"axis", {1, 0, 2, 3}}})},
                             {{"shape", {-1, 9}}});
  const ValueId filter =
      apply("reshape", {apply("matmul", {taps, rewriter.constant(call.dtype, {9, 16}, shares)})},
            {{"shape", {call.input(1).shape[1], call.input(1).shape[0], 4, 4}}});
  const Attrs attrs{{"strides", 2}, {"paddings", 1}, {"data_format", call.channels_last ? "NHWC" : "NCHW"}};
  return rewriter.replace(
      rewriter.call(builtin_op("conv2d_transpose"), {upsampling->inputs[0], filter, node.inputs[2]}, attrs),
      "joined into a transposed convolution");
}

// As a layer its matrix is kept only once, and on an image it can take an epilogue and join a chain. A layer
// takes no image without pixels, so the rows must be known.
bool matmul_as_convolution(const Node& node, Rewriter& rewriter) {
  constexpr int64_t kLeastRows = 16, kLeastChannels = 16;
  if (node.op != &builtin_op("matmul") || node.example->flag("transpose_x")) return false;
  const Shape &x = rewriter.edge(node.inputs[0]).extents, &result = rewriter.edge(node.outputs[0]).extents;
  const Edge& matrix = rewriter.edge(node.inputs[1]);
  if (x.size() < 2 || !matrix.is_constant() || matrix.rank() != 2 ||
      std::ranges::min(matrix.extents) < kLeastChannels || rewriter.uses(node.inputs[1]) > 1)
    return false;
  const bool is_image = x.size() == 4;
  const Shape rows(x.begin() + (is_image ? 1 : 0), x.end() - (is_image ? 1 : 0));
  if (std::ranges::min(rows) < 1 || checked_product(rows) / (is_image ? 1 : x.back()) < kLeastRows)
    return false;
  const auto reshaped = [&](ValueId value, const Shape& shape) {
    return rewriter.call(builtin_op("reshape"), {value}, {{"shape", shape}});
  };
  const ValueId image = is_image ? node.inputs[0] : reshaped(node.inputs[0], {1, -1, 1, x.back()});
  // A transposed layer's filter has its sources first, so neither kind of matrix is copied.
  const ValueId layer =
      rewriter.call(builtin_op(node.example->flag("transpose_y") ? "conv2d" : "conv2d_transpose"),
                    {image, reshaped(node.inputs[1], {0, 0, 1, 1})}, {{"data_format", "NHWC"}});
  return rewriter.replace(is_image ? layer : reshaped(layer, result), "made a 1x1 convolution");
}

}  // namespace kernels::ops
