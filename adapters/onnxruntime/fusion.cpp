#include "adapters/onnxruntime/fusion.hpp"

#include <cmath>

namespace kernels::onnx {
namespace {

// The input of an Add or a Mul that is not `value`.
Value other_input(const Node& node, Value value) { return node.input(same(node.input(0), value) ? 1 : 0); }

// Extents that only a run tells are taken to be equal. A run copes if they are not.
bool seems_unbroadcast(const View& a, const View& b) {
  return a && b &&
         std::ranges::equal(a.shape, b.shape, [](int64_t x, int64_t y) { return (x == 1) == (y == 1); });
}

const char* clip_activation(const Node& node) {
  const auto bound = [&](size_t index, const char* name, double none) -> std::optional<double> {
    return node.input(index) == nullptr ? node.real(name, static_cast<float>(none))
                                        : scalar(node.input(index));
  };
  return bound(1, "min", -INFINITY) == 0.0 && bound(2, "max", INFINITY) == 6.0 ? "relu6" : nullptr;
}

// Our name for what a node does, or null.
const char* activation_of(const Node& node) {
  const std::string op = node.op();
  if (op == "Relu") return "relu";
  if (op == "LeakyRelu") return "leaky_relu";
  if (op == "Sigmoid") return "sigmoid";
  if (op == "Tanh") return "tanh";
  if (op == "HardSwish") return "hardswish";
  if (op == "Clip") return clip_activation(node);
  if (op == "Swish" && node.real("alpha", 1) == 1) return "swish";
  if (op == "Gelu" && node.text("approximate", "none") == "none") return "gelu";
  return nullptr;
}

// Likewise for x * gate(x), where both nodes read x.
const char* gated_activation_of(const Node& gate, const Node& product, Value x) {
  if (product.op() != "Mul" || readers(gate.output()).size() != 1 ||
      !same(other_input(product, x), gate.output()))
    return nullptr;
  if (gate.op() == "Sigmoid") return "swish";
  // Exporters write the sixth with six digits or more.
  const bool is_hard = gate.op() == "HardSigmoid" && std::abs(gate.real("alpha", 0.2F) - 1.0 / 6) < 1e-6 &&
                       gate.real("beta", 0.5F) == 0.5F;
  return is_hard ? "hardswish" : nullptr;
}

}  // namespace

Chain chain_from(const Node& head, const std::set<size_t>& taken) {
  Chain chain{{head}};
  if (head.op() != "Conv" && head.op() != "ConvTranspose") return chain;
  const auto free_readers = [&](Value value) {
    const std::vector<Node> nodes = readers(value);
    const bool all_free = std::ranges::all_of(nodes, [&](const Node& node) {
      const std::string owner = node.GetEpName();
      return !taken.contains(node.GetId()) && (owner.empty() || owner == kProviderName);
    });
    return all_free ? nodes : std::vector<Node>();
  };

  Value last = head.output();
  std::vector<Node> next = free_readers(last);
  if (next.size() == 1 && next[0].op() == "Add" &&
      seems_unbroadcast(describe(last), describe(other_input(next[0], last)))) {
    chain.residual = other_input(next[0], last);
    chain.nodes.push_back(next[0]);
    last = next[0].output();
    next = free_readers(last);
  }
  if (next.size() == 2 && next[0].op() == "Mul") std::swap(next[0], next[1]);
  const char* activation = nullptr;
  if (next.size() == 1) activation = activation_of(next[0]);
  if (next.size() == 2) activation = gated_activation_of(next[0], next[1], last);
  if (activation == nullptr) return chain;
  chain.activation = activation;
  if (next[0].op() == "LeakyRelu") chain.alpha = next[0].real("alpha", 0.01F);
  chain.nodes.insert(chain.nodes.end(), next.begin(), next.end());
  return chain;
}

}  // namespace kernels::onnx
