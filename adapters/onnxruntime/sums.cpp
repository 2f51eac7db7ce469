// The ops that sum along axes: norms, reductions, softmax and matrix products.
#include <algorithm>

#include "adapters/onnxruntime/ops.hpp"

namespace kernels::onnx {
namespace {

Attr epsilon_of(const HostNode& node) { return {"epsilon", node.real("epsilon", 1e-5F)}; }

void batch_norm(Builder& builder, const HostNode& node) {
  require(node.integer("training_mode", 0) == 0 && node.outputs.size() == 1, "training mode");
  require(node.integer("spatial", 1) == 1, "statistics for each position");
  normalize(builder, node.output(), "batch_norm", node.input(0),
            {node.input(3), node.input(4), node.input(1), node.input(2)},
            {epsilon_of(node), {"is_test", true}});
}

void instance_norm(Builder& builder, const HostNode& node) {
  require(builder.rank(node.input(0)) > 2, "an image without spatial axes");
  normalize(builder, node.output(), "instance_norm", node.input(0), {node.input(1), node.input(2)},
            {epsilon_of(node)});
}

void group_norm(Builder& builder, const HostNode& node) {
  require(node.version >= 21, "a scale for each group, as before opset 21");
  normalize(builder, node.output(), "group_norm", node.input(0), {node.input(1), node.input(2)},
            {epsilon_of(node), {"groups", node.integer("num_groups", 1)}});
}

void layer_norm(Builder& builder, const HostNode& node) {
  require(node.output(1) == kNoValue && node.output(2) == kNoValue, "the outputs Mean and InvStdDev");
  const Tensor x = builder.tensor(node.input(0));
  const int64_t axis = checked_axis(node.integer("axis", -1), x.rank());
  const Tensor scale = builder.tensor(node.input(1)), bias = builder.tensor(node.input(2));
  // Parameters may also be broadcast, which an extent of 1 may turn out to be.
  const auto is_whole = [&](const Tensor& parameter) {
    return parameter.value == 0 ||
           (parameter.rank() + axis == x.rank() && std::ranges::min(parameter.extents) > 1);
  };
  require(is_whole(scale) && is_whole(bias), "a scale or a bias that may be broadcast");
  builder.set(node.output(),
              builder.call("layer_norm", {x, scale, bias}, {epsilon_of(node), {"begin_norm_axis", axis}}));
}

void reduction(Builder& builder, const HostNode& node) {
  const ValueId out = node.output();
  ValueId x = node.input(0);
  const Extents axes = integers_of(input_or_attribute(builder, node, 1, "axes"));
  require(!axes.empty() || node.integer("noop_with_empty_axes", 0) == 0, "no axes to reduce");
  const Numbers shape = builder.shape(x);
  const bool is_squared = node.op == "ReduceL2" || node.op == "ReduceSumSquare";
  if (is_squared) map(builder, x = out, "multiply", {node.input(0), node.input(0)});
  require(node.op != "ReduceMean" || std::ranges::count(shape, Number(0)) == 0, "the mean of nothing");
  reduce(builder, out,
         node.op == "ReduceMean"  ? "mean"
         : node.op == "ReduceMax" ? "max"
                                  : "sum",
         x, axes, node.integer("keepdims", 1) != 0);
  if (node.op == "ReduceL2") map(builder, out, "sqrt", {out});
}

// Before opset 13, it works on all axes from the given one on.
void softmax(Builder& builder, const HostNode& node) {
  const Numbers shape = builder.shape(node.input(0));
  const int64_t axis = checked_axis(node.integer("axis", node.version >= 13 ? -1 : 1), shape.size());
  const Tensor x = builder.tensor(node.input(0));
  if (node.version >= 13 || axis + 1 == std::ssize(shape))
    return builder.set(node.output(), builder.call("softmax", {x}, {{"axis", axis}}));
  const Tensor rows =
      builder.reshape(x, {product(std::span(shape).first(axis)), product(std::span(shape).subspan(axis))});
  builder.set(node.output(), builder.reshape(builder.call("softmax", {rows}), shape));
}

void matmul(Builder& builder, const HostNode& node) {
  const Tensor a = builder.tensor(node.input(0)), b = builder.tensor(node.input(1));
  builder.set(node.output(), builder.call("matmul", {a, b},
                                          {{"transpose_x", node.integer("transA", 0) != 0},
                                           {"transpose_y", node.integer("transB", 0) != 0}}));
}

void gemm(Builder& builder, const HostNode& node) {
  require(builder.rank(node.input(0)) == 2 && builder.rank(node.input(1)) == 2,
          "an operand that is no matrix");
  const ValueId out = node.output();
  const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  matmul(builder, node);
  if (alpha != 1) compute(builder, out, "x0 * " + literal(alpha), {out});
  if (node.input(2) != kNoValue && beta != 0)
    compute(builder, out, beta == 1 ? "x0 + x1" : "x0 + x1 * " + literal(beta), {out, node.input(2)});
}

constexpr Translation kSumsRows[] = {{"BatchNormalization", batch_norm},
                                     {"Gemm", gemm},
                                     {"GroupNormalization", group_norm},
                                     {"InstanceNormalization", instance_norm},
                                     {"LayerNormalization", layer_norm},
                                     {"MatMul", matmul},
                                     {"ReduceL2", reduction},
                                     {"ReduceMax", reduction},
                                     {"ReduceMean", reduction},
                                     {"ReduceSum", reduction},
                                     {"ReduceSumSquare", reduction},
                                     {"Softmax", softmax}};

}  // namespace

Translations norms_and_sums() { return kSumsRows; }

}  // namespace kernels::onnx
