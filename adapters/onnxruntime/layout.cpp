// Channels last suits our kernels, but gains less than a pair of ONNX Runtime's transposes costs. Its
// transformer cannot carry the layout through a reshape or Swish, and has no such form of a group norm.
#include "adapters/onnxruntime/layout.hpp"

#include "adapters/onnxruntime/fusion.hpp"

namespace kernels::onnx {
namespace {

// If more than one in so many results would be transposed back, the whole graph stays channels first.
constexpr int kResultsPerTranspose = 4;

// A channel shuffle reshapes a concatenation.
bool is_transposed_back(Value value, bool looks_past_concat = true) {
  return std::ranges::any_of(readers(value), [&](const Node& reader) {
    const std::string op = reader.op();
    return op == "Reshape" || op == "GroupNormalization" ||
           (op == "Concat" && looks_past_concat && is_transposed_back(reader.output(), false));
  });
}

bool stays_channels_first(const Node& node) {
  // PyTorch writes its group norm as an instance norm between two reshapes.
  if (node.op() == "InstanceNormalization") return writer_type(node.input(0)) == "Reshape";
  // The transformer needs the rank, and fails on some values of output_shape.
  return !describe(node.input(0)) || !node.integers("output_shape").empty() ||
         node.op() == "GroupNormalization" || chain_from(node).nodes.back().op() == "Swish";
}

}  // namespace

std::vector<Node> choose_channels_last(std::vector<Node> heads) {
  std::erase_if(heads, stays_channels_first);
  const int64_t transposes = std::ranges::count_if(
      heads, [](const Node& head) { return is_transposed_back(chain_from(head).nodes.back().output()); });
  return kResultsPerTranspose * transposes > std::ssize(heads) ? std::vector<Node>() : heads;
}

}  // namespace kernels::onnx
