// Channels last suits our kernels, but gains less than a pair of ONNX Runtime's transposes costs. Its
// transformer cannot carry the layout through a reshape or Swish, and has no such form of a group norm.
#include "adapters/onnxruntime/layout.hpp"

#include "adapters/onnxruntime/fusion.hpp"

namespace kernels::onnx {
namespace {

// If more than one in this many results would be transposed back, the whole graph stays channels first.
constexpr int kResultsPerTranspose = 4;

// ONNX Runtime pushes our transposes through other nodes, and gets some of those wrong. These it either
// leaves alone or gets right, as tests/python/onnx_provider/test_node_cases.py shows on ONNX's own cases.
constexpr std::string_view kProvedOps =
    " Abs Add And AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv"
    " ConvTranspose Cos CumSum Div Dropout Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements"
    " GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual"
    " GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu"
    " Less LessOrEqual Log LogSoftmax LpPool MatMul Max MaxPool Min Mul Neg NonZero Not Or Pow PRelu"
    " RandomNormalLike Range Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape ScatterND Selu Shape"
    " Sigmoid Sin Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum Swish Tanh Tile Transpose"
    " Unsqueeze Where ";

// Channels last, ONNX Runtime can interpolate only the two spatial axes of an image, and only linearly.
bool is_proved_resize(const Node& node) {
  if (!node.integers("axes").empty() || node.integer("antialias", 0) != 0 ||
      node.text("keep_aspect_ratio_policy", "stretch") != "stretch" ||
      node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    return false;
  }
  const std::string mode = node.text("mode", "nearest");
  const View x = describe(node.input(0)), y = describe(node.output());
  return mode == "nearest" || (mode == "linear" && x.rank() == 4 && y.rank() == 4 &&
                               x.shape[0] == y.shape[0] && x.shape[1] > 0 && x.shape[1] == y.shape[1]);
}

bool is_proved(const Node& node) {
  const std::string op = node.op();
  if (op == "Resize") return is_proved_resize(node);
  if (op == "Pad") return node.input(3) == nullptr;  // without `axes`
  return kProvedOps.find(" " + op + " ") != std::string_view::npos;
}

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

std::vector<Node> choose_channels_last(const OrtGraph* graph, std::vector<Node> heads) {
  for (const Ort::ConstNode& node : Ort::ConstGraph(graph).GetNodes()) {
    if (!is_proved(Node(node))) return {};
  }
  std::erase_if(heads, stays_channels_first);
  const int64_t transposes = std::ranges::count_if(
      heads, [](const Node& head) { return is_transposed_back(chain_from(head).nodes.back().output()); });
  return kResultsPerTranspose * transposes > std::ssize(heads) ? std::vector<Node>() : heads;
}

}  // namespace kernels::onnx
