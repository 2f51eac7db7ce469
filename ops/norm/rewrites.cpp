// The rules by which a graph simplifies norms.
#include <algorithm>
#include <cmath>

#include "ops/conv/convolution.hpp"
#include "ops/elementwise/patterns.hpp"
#include "ops/norm/normalization.hpp"

namespace kernels::ops {
namespace {

// If `value` is the mean of some value's last axes, which it keeps, that node.
const Node* mean_of_last_axes(const Rewriter& rewriter, ValueId value) {
  const Node* mean = rewriter.producer(value);
  if (mean == nullptr || mean->op != &builtin_op("mean") || mean->is_pinned()) return nullptr;
  const Shape& axes = mean->example->attr("dims").ints;
  const bool are_last =
      !axes.empty() && axes.front() + std::ssize(axes) == std::ssize(mean->example->input(0).shape);
  return are_last && mean->example->flag("keep_dim") ? mean : nullptr;
}

// Recognises (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon).
bool recognise_normalization(const Node& node, Rewriter& rewriter) {
  std::optional<Match> whole = match(rewriter, node.outputs[0], "divide a sqrt add b k");
  if (!whole) whole = match(rewriter, node.outputs[0], "multiply a divide 1 sqrt add b k");
  if (!whole || !(whole->number >= 0) || std::isinf(whole->number)) return false;
  const Node* variance = mean_of_last_axes(rewriter, whole->values[1]);
  if (variance == nullptr) return false;
  const std::optional<Match> square = match(rewriter, variance->inputs[0], "multiply a a");
  if (!square) return false;
  const std::optional<Match> centred = match(rewriter, whole->values[0], "subtract a b");
  const std::optional<Match> squared = match(rewriter, square->values[0], "subtract a b");
  if (!centred || !squared || centred->values != squared->values) return false;
  const ValueId x = centred->values[0];
  const Node* mean = mean_of_last_axes(rewriter, centred->values[1]);
  if (mean == nullptr || mean->inputs[0] != x ||
      mean->example->attr("dims").ints != variance->example->attr("dims").ints ||
      rewriter.edge(x).example != rewriter.edge(node.outputs[0]).example)
    return false;
  const Attrs attrs{{"epsilon", whole->number},
                    {"begin_norm_axis", mean->example->attr("dims").ints.front()}};
  return rewriter.replace(rewriter.call(builtin_op("layer_norm"), {x}, attrs),
                          "recognised as a layer norm that was written out");
}

// Gives a layer norm the constant that follows it as its input `index`, which is the scale or the bias.
bool absorb_parameter(const Node& node, const char* pattern, size_t index, Rewriter& rewriter) {
  std::optional<Match> found = match(rewriter, node.outputs[0], pattern);
  if (!found) return false;
  auto [normalized, parameter, unused] = found->values;
  if (rewriter.edge(normalized).is_constant()) std::swap(normalized, parameter);
  const Node* norm = rewriter.producer(normalized);
  if (norm == nullptr || norm->op != &builtin_op("layer_norm") || !norm->gives_only_first_output() ||
      rewriter.uses(normalized) > 1 || norm->inputs[index] != kAbsent || norm->inputs[2] != kAbsent)
    return false;
  const Edge &x = rewriter.edge(normalized), &constant = rewriter.edge(parameter);
  const Shape shape(x.extents.begin() + norm->example->attr("begin_norm_axis").integer, x.extents.end());
  if (!constant.is_constant() || constant.extents != shape || constant.dtype != x.dtype ||
      rewriter.edge(node.outputs[0]).example != x.example)
    return false;
  std::vector<ValueId> inputs = norm->inputs;
  inputs[index] = parameter;
  return rewriter.replace(rewriter.call(*norm->op, inputs, norm->attrs),
                          "folded into a layer norm's parameters");
}

}  // namespace

bool recognise_layer_norm(const Node& node, Rewriter& rewriter) {
  return node.is_program() &&
         (recognise_normalization(node, rewriter) || absorb_parameter(node, "multiply a b", 1, rewriter) ||
          absorb_parameter(node, "add a b", 2, rewriter));
}

bool fold_batch_norm(const Node& node, Rewriter& rewriter) {
  const Call& call = *node.example;
  if (node.op != &builtin_op("batch_norm") || !uses_running_statistics(call)) return false;
  const ValueId x = node.inputs[0];
  const int64_t channels = rewriter.edge(x).extents[call.channel_axis()];
  if (channels == kUnknown) return false;
  const auto parameter = [&](size_t i, double absent) {
    return node.inputs[i] == kAbsent ? std::vector(channels, absent) : rewriter.numbers(node.inputs[i]);
  };
  const auto mean = parameter(1, 0), variance = parameter(2, 1), bias = parameter(4, 0);
  auto scale = parameter(3, 1);
  if (!mean || !variance || !scale || !bias) return false;
  Affine map{*scale, *bias};
  for (size_t c = 0; c < map.scale.size(); ++c) {
    map.scale[c] /= std::sqrt((*variance)[c] + call.attr("epsilon").real);
    map.shift[c] -= (*mean)[c] * map.scale[c];
  }
  if (!map.is_moderate()) return false;
  const Node* layer = foldable_convolution(rewriter, x);
  if (layer != nullptr && layer->example->channel_axis() == call.channel_axis() &&
      fold_into_convolution(*layer, map, rewriter))
    return true;

  // The mean is subtracted first, since it may be far larger than the deviation.
  Shape shape(call.input(0).rank() - call.channel_axis(), 1);
  shape[0] = channels;
  const auto constant = [&](const std::vector<double>& numbers) {
    return rewriter.constant(statistics_dtype(call), shape, numbers);
  };
  return rewriter.replace(
      rewriter.call(builtin_op("elementwise"), {x, constant(*mean), constant(map.scale), constant(*bias)},
                    {{"program", "(x0 - x1) * x2 + x3"}}),
      "turned into a program");
}

}  // namespace kernels::ops
