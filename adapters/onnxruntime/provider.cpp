#include "adapters/onnxruntime/provider.hpp"

#include "adapters/onnxruntime/layer.hpp"
#include "adapters/onnxruntime/layout.hpp"

namespace kernels::onnx {
namespace {

struct Op {
  const char* name;
  decltype(&make_convolution) make = nullptr;  // null for one that is only fused
  mutable Counter counter = {};
};

constinit const Op kOps[] = {{"Conv", make_convolution},
                             {"ConvTranspose", make_convolution},
                             {"MaxPool", make_pooling},
                             {"AveragePool", make_pooling},
                             {"LpPool", make_pooling},
                             {"GlobalMaxPool", make_pooling},
                             {"GlobalAveragePool", make_pooling},
                             {"GlobalLpPool", make_pooling},
                             {"BatchNormalization", make_norm},
                             {"InstanceNormalization", make_norm},
                             {"GroupNormalization", make_norm},
                             {"Add"},
                             {"Mul"},
                             {"Relu"},
                             {"LeakyRelu"},
                             {"Clip"},
                             {"Sigmoid"},
                             {"HardSigmoid"},
                             {"Tanh"},
                             {"Swish"},
                             {"HardSwish"},
                             {"Gelu"}};

const Op* find_op(const Node& node) {
  const Op* op = std::ranges::find(kOps, node.op(), &Op::name);
  return op == std::end(kOps) ? nullptr : op;
}

// The nodes that a chain can start with.
std::vector<Node> heads_of(const OrtGraph* graph) {
  std::vector<Node> heads;
  for (const Ort::ConstNode& each : Ort::ConstGraph(graph).GetNodes()) {
    const Node node(each);
    const std::string owner = node.GetEpName();
    const Op* op = find_op(node);
    if (op != nullptr && op->make != nullptr && (owner.empty() || owner == kProviderName))
      heads.push_back(node);
  }
  return heads;
}

// The rank of a node's image, which a filter tells too.
size_t rank_of(const Node& node) {
  const View image = describe(node.input(0));
  return (image || !node.op().starts_with("Conv") ? image : describe(node.input(1))).rank();
}

std::unique_ptr<Layer> make_layer(const Chain& chain) {
  const size_t rank = rank_of(chain.head());
  if (!require(rank >= 3 && rank <= 5, "not known to be a float tensor with one to three spatial axes"))
    return {};
  return find_op(chain.head())->make(chain, rank - 2);
}

// Plans a node, with likely extents for the unknown ones. Declines it if we cannot run it.
void try_out(const Settings& settings, const Node& node) {
  constexpr int64_t kLikelyExtent = 256;
  require(writer_type(node.input(0)) != "DequantizeLinear", "a quantised layer, which may run in integers");
  require(!settings.saves_context, "ep.context_enable is set, and ONNX Runtime cannot save our nodes");
  const std::unique_ptr<Layer> layer = make_layer({{node}});
  Inputs inputs;
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (node.input(i) == nullptr) continue;
    inputs[i] = describe(node.input(i));
    require(inputs[i] && std::ranges::count(inputs[i].shape, -1) == 0, "a parameter's shape is not known");
    inputs[i].strides = dense_strides(inputs[i].shape);
  }
  View& x = inputs[0] = describe(node.input(0));
  if (!x) x = {.dtype = inputs[1].dtype, .shape = Ints::repeated(-1, rank_of(node))};
  require(x.dtype != DType::float16, "float16, which ONNX Runtime keeps in float32 between nodes");
  require(node.integers("output_shape").empty() || std::ranges::count(x.shape.from(2), -1) == 0,
          "output_shape, on an image of unknown size");
  if (is_declined()) return;
  if (x.shape[0] < 0) x.shape[0] = 1;
  if (x.shape[1] < 0) x.shape[1] = layer->usual_channels(inputs);
  for (size_t axis = 2; axis < x.rank(); ++axis) {
    if (x.shape[axis] < 0) x.shape[axis] = std::max(kLikelyExtent, layer->window_span(x.rank() - 1 - axis));
  }
  try {
    layer->run(Context(settings, nullptr, false, x.rank()), inputs);
  } catch (const Ort::Exception& error) {
    decline(error.what());
  }
}

// A chain, as the node that ONNX Runtime has put in its place.
class Compiled final : public OrtNodeComputeInfo {
 public:
  Compiled(const Settings& settings, const Chain& chain, const Node& fused)
      : OrtNodeComputeInfo{ORT_API_VERSION},
        settings_(settings),
        layer_(make_layer(chain)),
        channels_last_(chain.head().is_channels_last()),
        rank_(rank_of(chain.head())) {
    const std::vector<Value> given = fused.GetInputs();
    for (size_t i = 0; i < kMostInputs; ++i) {
      const Value value = i == kResidual ? chain.residual : chain.head().input(i);
      if (value != nullptr)
        positions_[i] =
            std::ranges::find_if(given, [&](Value each) { return same(each, value); }) - given.begin();
    }
    for (const Node& node : chain.nodes) counters_.push_back(&find_op(node)->counter);
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* kernel) {
      return guard([&] { static_cast<Compiled*>(self)->run(kernel); });
    };
  }

 private:
  void run(OrtKernelContext* kernel) const {
    if (Ort::KernelContext(kernel).GetOutputCount() == 0) return;  // nothing reads the chain's result
    Inputs inputs;
    for (size_t i = 0; i < kMostInputs; ++i) {
      if (!positions_[i]) continue;
      const Ort::ConstValue value = Ort::KernelContext(kernel).GetInput(*positions_[i]);
      ONNXTensorElementDataType type{};
      const int64_t* extents = nullptr;
      size_t rank = 0;
      Ort::ThrowOnError(
          Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &extents, &rank));
      const Ints shape(std::span(extents, rank));
      inputs[i] = {const_cast<void*>(value.GetTensorRawData()), kHost, dtype_of(type), shape,
                   dense_strides(shape)};
    }
    layer_->run(Context(settings_, kernel, channels_last_, rank_), inputs);
    for (Counter* counter : counters_) counter->count_run();
  }

  Settings settings_;
  std::unique_ptr<Layer> layer_;
  bool channels_last_;
  size_t rank_;
  std::array<std::optional<size_t>, kMostInputs> positions_;  // among the fused node's inputs
  std::vector<Counter*> counters_;
};

// ONNX Runtime asks twice what we take of a graph. It moves what we name first to channels last, pushes the
// transposes to the edges, and gives us what we name then.
class Provider final : public OrtEp {
 public:
  explicit Provider(const Settings& settings) : OrtEp{ORT_API_VERSION}, settings_(settings) {
    GetName = [](const OrtEp*) noexcept { return kProviderName; };
    GetPreferredDataLayout = [](OrtEp*, OrtEpDataLayout* layout) noexcept -> OrtStatus* {
      *layout = OrtEpDataLayout_NHWC;
      return nullptr;
    };
    ShouldConvertDataLayoutForOp = [](OrtEp* self, const char*, const char*, OrtEpDataLayout,
                                      int* verdict) noexcept -> OrtStatus* {
      *verdict = static_cast<Provider*>(self)->converts_ ? -1 : 0;
      return nullptr;
    };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
      return guard([&] { static_cast<Provider*>(self)->claim(graph, claims); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
      return guard([&] { static_cast<Provider*>(self)->compile(graphs, fused, {compiled, count}); });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
      for (OrtNodeComputeInfo* each : std::span(compiled, count)) delete static_cast<Compiled*>(each);
    };
  }

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) {
    std::vector<Node> heads = heads_of(graph);
    const auto is_ours = [](const Node& node) {
      return node.GetEpName() == kProviderName || node.is_channels_last();
    };
    const bool is_final = std::ranges::any_of(heads, is_ours);
    std::erase_if(heads, [&](const Node& node) { return !is_ours(node) && declines(node); });
    if (!is_final) {
      const std::vector<Node> chosen = choose_channels_last(graph, heads);
      converts_ = !chosen.empty();
      if (converts_) heads = chosen;
    }
    std::set<size_t> taken;
    for (const Node& head : heads) {
      std::vector<const OrtNode*> nodes;
      for (const Node& node : is_final ? chain_from(head, taken).nodes : std::vector{head}) {
        nodes.push_back(node);
        taken.insert(node.GetId());
      }
      Ort::ThrowOnError(
          Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), nullptr));
    }
  }

  // Counts a node once, however often we are asked about it.
  bool declines(const Node& node) {
    const Attempt attempt;
    try_out(settings_, node);
    if (is_declined() && declined_.emplace(node.GetGraph().GetName(), node.GetId()).second)
      find_op(node)->counter.count_decline(attempt.objection());
    return is_declined();
  }

  void compile(const OrtGraph** graphs, const OrtNode** fused,
               std::span<OrtNodeComputeInfo*> compiled) const {
    std::vector<std::unique_ptr<Compiled>> made;
    made.reserve(compiled.size());
    for (size_t i = 0; i < compiled.size(); ++i) {
      made.push_back(std::make_unique<Compiled>(settings_, chain_from(heads_of(graphs[i]).at(0)),
                                                Node(Ort::ConstNode(fused[i]))));
    }
    std::ranges::transform(made, compiled.begin(), [](auto& each) { return each.release(); });
  }

  Settings settings_;
  bool converts_ = false;  // whether the nodes that we named first go to channels last
  std::set<std::pair<std::string, size_t>> declined_;
};

}  // namespace

OrtEp* create_provider(const Settings& settings) { return new Provider(settings); }
void destroy_provider(OrtEp* provider) { delete static_cast<Provider*>(provider); }

void for_each_counter(const std::function<void(const char* op, const Counter&)>& visit) {
  for (const Op& op : kOps) visit(op.name, op.counter);
}

}  // namespace kernels::onnx
