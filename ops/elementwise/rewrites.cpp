// The rules by which a graph simplifies elementwise nodes.
#include <algorithm>

#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/patterns.hpp"

namespace kernels::ops {
namespace {

// The ways in which exporters write out the functions that backends have a loop for.
constexpr std::pair<const char*, const char*> kActivations[] = {
    {"relu", "maximum a 0"},
    {"relu", "minimum maximum a 0 inf"},
    {"relu6", "minimum maximum a 0 6"},
    {"swish", "multiply a sigmoid a"},
    {"hardswish", "multiply a minimum relu add multiply a 0.166666667 0.5 1"},
    {"hardswish", "divide multiply a relu6 add a 3 6"},
    {"hardswish", "multiply a divide relu6 add a 3 6"},
    {"gelu", "multiply 0.5 multiply a add 1 erf divide a 1.414213562"},
    {"gelu", "multiply 0.5 multiply a add 1 erf multiply a 0.707106781"},
    {"gelu", "multiply multiply 0.5 a add 1 erf divide a 1.414213562"},
    {"gelu", "multiply multiply 0.5 a add 1 erf multiply a 0.707106781"},
    {"gelu", "multiply a multiply 0.5 add 1 erf divide a 1.414213562"},
    {"gelu", "multiply a multiply 0.5 add 1 erf multiply a 0.707106781"},
};

// The numbers of a constant that is broadcast along all axes of a convolution's result but its channels.
std::optional<std::vector<double>> by_channel(Rewriter& rewriter, ValueId value, const Call& convolution) {
  const Shape& shape = rewriter.edge(value).extents;
  const size_t rank = convolution.output(0).rank(), after = convolution.channels_last ? 0 : rank - 2;
  const int64_t channels = convolution.output(0).shape[1];
  if (!rewriter.edge(value).is_constant() || shape.size() > rank) return {};
  const int64_t count = checked_product(shape);
  if (count != 1 && (count != channels || shape.size() <= after || shape.rbegin()[after] != count)) return {};
  std::optional<std::vector<double>> numbers = rewriter.numbers(value);
  if (numbers && count == 1) numbers->assign(channels, double{numbers->front()});
  return numbers;
}

// A program as an affine map of the result of `layer`, if it applies one constant after another to that.
std::optional<Affine> affine_map(const Node& node, const Node& layer, Rewriter& rewriter) {
  const Program& program = node.example->programs.main;
  const auto channels = static_cast<size_t>(layer.example->output(0).shape[1]);
  const auto constant = [&](int32_t number) -> std::optional<std::vector<double>> {
    const KernelsInstruction& operand = program.instructions[number];
    if (operand.kind == KERNELS_INSTRUCTION_CONSTANT) return std::vector(channels, operand.constant);
    if (operand.kind != KERNELS_INSTRUCTION_INPUT) return {};
    return by_channel(rewriter, node.inputs[operand.input], *layer.example);
  };
  // From the result inwards, the map of what is not yet read.
  Affine map{std::vector(channels, 1.0), std::vector(channels, 0.0)};
  const KernelsInstruction* step = &program.instructions[program.result];
  while (step->kind == KERNELS_INSTRUCTION_FUNCTION) {
    const std::string_view name = step->function;
    const bool commutes = name == "add" || name == "multiply";
    if (!commutes && name != "subtract" && name != "divide") return {};
    auto numbers = constant(step->arguments[1]);
    const bool is_swapped = !numbers && commutes;
    if (is_swapped) numbers = constant(step->arguments[0]);
    if (!numbers) return {};
    for (size_t c = 0; c < channels; ++c) {
      const double number = (*numbers)[c];
      if (name == "add" || name == "subtract") map.shift[c] += map.scale[c] * (commutes ? number : -number);
      if (name == "multiply" || name == "divide") map.scale[c] *= commutes ? number : 1 / number;
    }
    step = &program.instructions[step->arguments[is_swapped ? 1 : 0]];
  }
  const bool ends_in_layer =
      step->kind == KERNELS_INSTRUCTION_INPUT && node.inputs[step->input] == layer.outputs[0];
  return ends_in_layer ? std::optional(map) : std::nullopt;
}

// Whether a program reads all of its node's inputs. One that it does not read may still shape the result.
bool reads_all_inputs(const Node& node) {
  return std::popcount(node.example->programs.main.inputs(KERNELS_INSTRUCTION_INPUT)) ==
         std::ssize(node.inputs) - std::ranges::count(node.inputs, kAbsent);
}

}  // namespace

bool recognise_activation(const Node& node, Rewriter& rewriter) {
  if (!node.is_program() || !reads_all_inputs(node)) return false;
  for (const auto& [function, pattern] : kActivations) {
    const std::optional<Match> found = match(rewriter, node.outputs[0], pattern);
    if (!found) continue;
    const Edge &x = rewriter.edge(found->values[0]), &out = rewriter.edge(node.outputs[0]);
    if (x.example != out.example || x.dtype != out.dtype) continue;
    return rewriter.replace(rewriter.call(builtin_op(function), {found->values[0]}, {}),
                            "recognised as an activation that was written out");
  }
  return false;
}

bool fold_affine_program(const Node& node, Rewriter& rewriter) {
  if (!node.is_program() || !reads_all_inputs(node)) return false;
  for (const ValueId input : node.inputs) {
    const Node* layer = input == kAbsent ? nullptr : foldable_convolution(rewriter, input);
    if (layer == nullptr) continue;
    const std::optional<Affine> map = affine_map(node, *layer, rewriter);
    return map && fold_into_convolution(*layer, *map, rewriter);
  }
  return false;
}

bool prelu_as_program(const Node& node, Rewriter& rewriter) {
  if (node.op != &builtin_op("prelu") || !rewriter.edge(node.inputs[1]).is_constant()) return false;
  const Call& call = *node.example;
  const std::string& mode = call.attr("mode").text;
  const Edge& x = rewriter.edge(node.inputs[0]);
  // Where the channels are not known, a run must still check them against the slopes.
  if (mode == "element" || (mode == "channel" && x.extents[call.channel_axis()] == kUnknown)) return false;
  Shape shape(x.rank(), 1);
  if (mode == "channel") shape[call.channel_axis()] = -1;
  const ValueId slopes = rewriter.call(builtin_op("reshape"), {node.inputs[1]}, {{"shape", shape}});
  return rewriter.replace(
      rewriter.call(builtin_op("elementwise"), {node.inputs[0], slopes}, {{"program", "leaky_relu(x0, x1)"}}),
      "turned into a program");
}

}  // namespace kernels::ops
