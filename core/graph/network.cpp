#include "core/graph/network.hpp"

#include "core/graph/examples.hpp"
#include "core/src/run_attrs.hpp"

namespace kernels::graph {
namespace {

std::string label(const char* kind, size_t number, const std::string& name) {
  return cat(kind, number, name.empty() ? "" : " " + quote(name));
}

// Text for a label in quotes, where a backslash would otherwise start an escape.
std::string for_graphviz(std::string_view text) {
  std::string safe;
  for (const char letter : text)
    safe += letter == '"' || letter == '\\' ? std::string{'\\', letter}
            : letter == '&'                 ? "&amp;"
                                            : std::string{letter};
  return safe;
}

}  // namespace

ValueId Network::add(Edge edge) {
  edges.push_back(std::move(edge));
  return static_cast<ValueId>(edges.size() - 1);
}

std::shared_ptr<Node> Network::make_node(const ops::Op& op, std::vector<ValueId> node_inputs, Attrs attrs,
                                         uint32_t wanted) {
  node_inputs.resize(op.inputs.size(), kAbsent);
  std::vector<const Edge*> read;
  read.reserve(node_inputs.size());
  for (const ValueId input : node_inputs) read.push_back(input == kAbsent ? nullptr : &edges[input]);
  Example example = find_example(op, read, attrs, wanted);
  auto node = std::make_shared<Node>(
      Node{&op, std::move(node_inputs), {}, std::move(attrs), example.call->dtype, example.call});
  for (std::optional<Edge>& output : example.outputs)
    node->outputs.push_back(output ? add(std::move(*output)) : kAbsent);
  return node;
}

std::shared_ptr<Node> Network::make_node(const ops::Op& op, std::vector<ValueId> node_inputs,
                                         ops::LateAttrs late, uint32_t wanted) {
  std::vector<Shape> examples;
  examples.reserve(late.measured.size());
  for (const ValueId value : late.measured) examples.push_back(edges[value].example);
  const std::shared_ptr<Node> node = make_node(op, std::move(node_inputs), late.compute(examples), wanted);
  for (const ValueId output : node->outputs) {
    for (size_t axis = 0; output != kAbsent && axis < edges[output].rank(); ++axis) {
      if ((late.varying_axes >> axis & 1U) != 0) edges[output].extents[axis] = kUnknown;
    }
  }
  node->late = std::make_shared<const ops::LateAttrs>(std::move(late));
  return node;
}

std::string Network::node_label(int32_t source) const { return label("node ", source, sources[source].name); }
std::string Network::input_label(size_t index) const { return label("input ", index, input_names[index]); }

std::string describe(DType dtype, const Shape& extents) {
  ops::Names parts;
  for (const int64_t extent : extents) parts.push_back(extent == kUnknown ? "?" : cat(extent));
  return cat(dtype, "[", ops::join(parts, ","), "]");
}

std::string describe(const ops::Op& op, const ops::Names& inputs) {
  return cat(op.name, "(", ops::join(inputs), ")");
}

ops::Call infer_call(const ops::Op& op, std::vector<MaybeValue> inputs, const Attrs& attrs, uint32_t wanted,
                     std::vector<KernelsRunAttr>* run_attrs) {
  ops::Call call = ops::bind(op, std::move(inputs), raw_attrs(attrs));
  std::vector<KernelsRunAttr> taken = core::take_run_attrs(call);
  if (run_attrs != nullptr) *run_attrs = std::move(taken);
  core::infer_outputs(call, wanted);
  return call;
}

// A constant is written inside the node that reads it, since a box for each would hide the network.
std::string draw(const Network& network) {
  std::string text = "digraph {\n  node [shape=box];\n";
  std::vector<std::string> makers(network.edges.size());
  const auto shown = [&](ValueId value) {
    return describe(network.edges[value].dtype, network.edges[value].extents);
  };
  for (size_t i = 0; i < network.inputs.size(); ++i) {
    makers[network.inputs[i]] = cat("input", i);
    text += cat("  input", i, " [shape=ellipse, label=\"", for_graphviz(network.input_label(i)), "\"];\n");
  }
  for (const auto& node : network.nodes) {
    const std::string id = cat("node", node->source);
    std::string lines = for_graphviz(cat(network.node_label(node->source), ": ", node->op->name)), arrows;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const ValueId input = node->inputs[i];
      if (input == kAbsent) continue;
      if (network.edges[input].is_constant()) {
        lines += cat("\\n", for_graphviz(node->op->inputs[i].name), " ", shown(input));
      } else {
        arrows += cat("  ", makers[input], " -> ", id, " [label=\"", shown(input), "\"];\n");
      }
    }
    text += cat("  ", id, " [label=\"", lines, "\"];\n", arrows);
    for (const ValueId output : node->outputs) {
      if (output != kAbsent) makers[output] = id;
    }
  }
  return text + "}\n";
}

}  // namespace kernels::graph
