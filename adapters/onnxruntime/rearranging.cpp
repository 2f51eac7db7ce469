// The ops that only move elements, of tensors or of lists of extents.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "adapters/onnxruntime/ops.hpp"

namespace kernels::onnx {
namespace {

using Real = Number::Real;

void shape(Builder& builder, const HostNode& node) {
  const Numbers all = builder.shape(node.input(0));
  if (node.op == "Size") return builder.set(node.output(), Measure{{product(all)}, DType::int64, true});
  builder.set(node.output(), Measure{all});
  slice(builder, node.output(), node.output(), {0}, {node.integer("start", 0)},
        {node.integer("end", INT64_MAX)}, {1});
}

// PyTorch exports a group norm as an instance norm between two reshapes, each of which would copy an image
// that is channels last.
bool as_group_norm(Builder& builder, const HostNode& node, const Numbers& target) {
  const HostNode* norm = builder.writer(node.input(0));
  if (norm == nullptr || norm->op != "InstanceNormalization" || !builder.is_computed(norm->output()))
    return false;
  const HostNode* grouping = builder.writer(norm->input(0));
  if (grouping == nullptr || grouping->op != "Reshape" || !builder.is_computed(grouping->output()))
    return false;
  const ValueId x = grouping->input(0);
  const Numbers image = builder.shape(x), sets = builder.numbers(grouping->input(1));
  if (target != image || image.size() < 3 || image.size() > 5 || sets.size() != 3 ||
      (sets[0] != 0 && sets[0] != image[0]) || !are_known({image[1], sets[1]}) || sets[1].integer() < 1 ||
      image[1].integer() % sets[1].integer() != 0)
    return false;
  // Each group's parameter is repeated for its channels.
  const int64_t groups = sets[1].integer();
  const auto by_channel = [&](ValueId parameter) {
    const Tensor row = builder.reshape(builder.tensor(parameter), {1, 1, groups});
    return builder.reshape(builder.call("resample", {row},
                                        {{"input_size", {groups}},
                                         {"output_size", {image[1].integer()}},
                                         {"divisors", std::vector{static_cast<double>(image[1].integer()) /
                                                                  static_cast<double>(groups)}}}),
                           {image[1]});
  };
  builder.set(
      node.output(),
      builder.call("group_norm", {builder.either(x), by_channel(norm->input(1)), by_channel(norm->input(2))},
                   {{"groups", groups}, {"epsilon", norm->real("epsilon", 1e-5F)}}));
  return true;
}

void reshape_node(Builder& builder, const HostNode& node) {
  const Numbers target = builder.measure(node.input(1)).numbers;
  if (!as_group_norm(builder, node, target))
    reshape(builder, node.output(), node.input(0), target, node.integer("allowzero", 0) == 0);
}

void flatten(Builder& builder, const HostNode& node) {
  const Numbers all = builder.shape(node.input(0));
  const int64_t given = node.integer("axis", 1),
                axis = given == std::ssize(all) ? given : checked_axis(given, all.size());
  reshape(builder, node.output(), node.input(0),
          {product(std::span(all).first(axis)), product(std::span(all).subspan(axis))}, false);
}

template <auto kChange>
void with_axes(Builder& builder, const HostNode& node) {
  const Extents axes = integers_of(input_or_attribute(builder, node, 1, "axes"));
  require(!axes.empty() || node.input(1) == kNoValue,
          "an empty list of axes, on which ONNX Runtime's releases differ");
  kChange(builder, node.output(), node.input(0), axes);
}

void transpose(Builder& builder, const HostNode& node) {
  const Tensor x = builder.tensor(node.input(0));
  Extents reversed(x.rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  builder.set(node.output(), builder.call("transpose", {x}, {{"axis", node.integers("perm", reversed)}}));
}

void split_node(Builder& builder, const HostNode& node) {
  const Numbers all = builder.shape(node.input(0));
  const int64_t axis = checked_axis(node.integer("axis", 0), all.size());
  Numbers sections = input_or_attribute(builder, node, 1, "split");
  require(std::ranges::none_of(sections, [](const Number& it) { return it.is_known() && it.real() < 0; }),
          "an attribute is out of range");
  if (sections.empty()) {
    // Only `num_outputs` allows a last part that is smaller.
    const size_t count = node.outputs.size();
    sections.assign(count, Number::of([](Real a, Real b) { return std::ceil(a / b); }, all[axis], count));
    if (node.attr("num_outputs") != nullptr)
      sections.back() = maximum(all[axis] - sections[0] * (count - 1), 1);
  }
  split(builder, node.outputs, node.input(0), axis, sections);
}

void slice_node(Builder& builder, const HostNode& node) {
  const ValueId x = node.input(0);
  Numbers starts = input_or_attribute(builder, node, 1, "starts"),
          ends = input_or_attribute(builder, node, 2, "ends");
  Extents axes = integers_of(input_or_attribute(builder, node, 3, "axes")),
          steps = integers_of(builder.numbers(node.input(4)));
  for (int64_t axis = 0, count = axes.empty() ? std::ssize(starts) : 0; axis < count; ++axis)
    axes.push_back(axis);
  if (steps.empty()) steps.assign(axes.size(), 1);
  // Going backwards, ONNX Runtime never starts before the first element, and takes the largest integers for
  // "through the first".
  for (size_t i = 0; i < std::min({axes.size(), starts.size(), ends.size(), steps.size()}); ++i) {
    if (steps[i] > 0) continue;
    const Numbers all = shape_of(builder, x);
    if (!starts[i].is_known() || starts[i].real() < -1)
      starts[i] = maximum(starts[i], Number(0) - all[checked_axis(axes[i], all.size())]);
    if (ends[i] == INT32_MAX || ends[i] == INT64_MAX) ends[i] = INT64_MIN;
  }
  slice(builder, node.output(), x, axes, starts, ends, steps);
}

void gather(Builder& builder, const HostNode& node) {
  const ValueId x = node.input(0);
  require(builder.is_measure(node.input(1)), "indices that are many, or depend on the data");
  const Measure indices = builder.measure(node.input(1));
  if (indices.is_scalar) return pick(builder, node.output(), x, node.integer("axis", 0), indices.numbers[0]);
  require(are_measures(builder, {&x, 1}), "a list of indices");
  Measure all = builder.measure(x), picked{{}, all.dtype};
  for (const int64_t index : integers_of(indices.numbers))
    picked.numbers.push_back(all.numbers[checked_axis(index, all.numbers.size())]);
  builder.set(node.output(), picked);
}

void pad(Builder& builder, const HostNode& node) {
  const ValueId out = node.output();
  ValueId x = node.input(0);
  const std::string mode = node.text("mode", "constant");
  const std::optional<double> filler =
      node.input(2) == kNoValue ? node.real("value", 0) : builder.scalar(node.input(2));
  require(filler.has_value(), "a value of the padding that is no constant");
  const size_t rank = builder.rank(x);
  const Numbers pads = input_or_attribute(builder, node, 1, "pads");
  Extents axes = integers_of(builder.numbers(node.input(3)));
  for (size_t axis = 0, count = axes.empty() ? rank : 0; axis < count; ++axis)
    axes.push_back(static_cast<int64_t>(axis));
  require(pads.size() == 2 * axes.size(), "an attribute has the wrong length");

  // Negative padding crops the tensor, before the rest is added.
  const Numbers before(pads.begin(), pads.begin() + std::ssize(axes)),
      after(pads.begin() + std::ssize(axes), pads.end());
  if (std::ranges::any_of(pads, [](const Number& it) { return !it.is_known() || it.real() < 0; })) {
    require(mode == "constant" || mode == "edge" || !are_known(pads), "cropping together with a reflection");
    Numbers starts, ends;
    for (size_t i = 0; i < axes.size(); ++i) {
      starts.push_back(maximum(Number(0) - before[i], 0));
      ends.push_back(Number::of([](Real a, Real) { return a < 0 ? a : Real{INT64_MAX}; }, after[i]));
    }
    slice(builder, x = out, node.input(0), axes, starts, ends, Extents(axes.size(), 1));
  }
  const Tensor tensor = builder.either(x);
  Formula formula{Numbers(2 * tensor.rank(), 0), 0};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = tensor.axis_for(axes[i]);
    formula.arguments[2 * axis] = maximum(before[i], 0);
    formula.arguments[2 * axis + 1] = maximum(after[i], 0);
    formula.varying_axes |= are_known({before[i], after[i]}) ? 0 : 1U << axis;
  }
  if (mode == "constant") {
    formula.attrs = [filler](const Extents& widths) {
      return Attrs{{"paddings", widths}, {"pad_value", *filler}};
    };
    return builder.set(out, builder.call("pad", {tensor}, formula));
  }
  require(rank > 2 && std::count(formula.arguments.begin(), formula.arguments.begin() + 4, 0) == 4,
          "padding of the batch or the channels that is not constant");
  require(mode != "wrap", "the mode wrap, on which ONNX Runtime's releases differ");
  formula.attrs = [mode](const Extents& widths) {
    Extents from_last;
    for (size_t i = widths.size(); i > 4; i -= 2)
      from_last.insert(from_last.end(), {widths[i - 2], widths[i - 1]});
    return Attrs{{"paddings", from_last}, {"mode", mode == "edge" ? "replicate" : mode}};
  };
  builder.set(out, builder.call("pad3d", {tensor}, formula));
}

// DepthToSpace and SpaceToDepth.
void move_blocks(Builder& builder, const HostNode& node) {
  const Tensor x = builder.tensor(node.input(0));
  const int64_t size = node.integer("blocksize", 0);
  require(x.rank() == 4 && size > 0 && size <= INT16_MAX, "an attribute is out of range");
  const bool is_channel_major = node.text("mode", "DCR") == "CRD";
  if (node.op == "DepthToSpace" && is_channel_major)
    return builder.set(node.output(), builder.call("pixel_shuffle", {x}, {{"upscale_factor", size}}));
  const auto over = [](const Number& a, int64_t b) {
    return Number::of([](Real x, Real y) { return std::floor(x / y); }, a, b);
  };
  const auto moved = [&](const Numbers& blocks, const Extents& order, const Numbers& result) {
    builder.set(
        node.output(),
        builder.reshape(builder.call("transpose", {builder.reshape(x, blocks)}, {{"axis", order}}), result));
  };
  const Numbers all = x.shape();
  if (node.op == "DepthToSpace") {
    const Number channels = over(all[1], size * size);
    return moved({all[0], size, size, channels, all[2], all[3]}, {0, 3, 4, 1, 5, 2},
                 {all[0], channels, all[2] * size, all[3] * size});
  }
  const Number height = over(all[2], size), width = over(all[3], size);
  moved({all[0], all[1], height, size, width, size},
        is_channel_major ? Extents{0, 1, 3, 5, 2, 4} : Extents{0, 3, 5, 1, 2, 4},
        {all[0], all[1] * (size * size), height, width});
}

constexpr Translation kRearrangingRows[] = {{"Concat",
                                             [](Builder& builder, const HostNode& node) {
                                               concat(builder, node.output(), node.inputs,
                                                      node.integer("axis", 0));
                                             }},
                                            {"DepthToSpace", move_blocks},
                                            {"Flatten", flatten},
                                            {"Gather", gather},
                                            {"Pad", pad},
                                            {"Reshape", reshape_node},
                                            {"Shape", shape},
                                            {"Size", shape},
                                            {"Slice", slice_node},
                                            {"SpaceToDepth", move_blocks},
                                            {"Split", split_node},
                                            {"Squeeze", with_axes<squeeze>},
                                            {"Transpose", transpose},
                                            {"Unsqueeze", with_axes<unsqueeze>}};

}  // namespace

Translations rearranging_ops() { return kRearrangingRows; }

}  // namespace kernels::onnx
