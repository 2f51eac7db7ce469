#include "adapters/onnxruntime/provider.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "adapters/onnxruntime/reader.hpp"

namespace kernels::onnx {
namespace {

void parallel_for(void* kernel, size_t tasks, KernelsTask task, void* argument) {
  // It fails only if a task throws, which ours do not.
  const Ort::Status status(Ort::GetApi().KernelContext_ParallelFor(static_cast<OrtKernelContext*>(kernel),
                                                                   task, tasks, 0, argument));
}

// The kind of error that ONNX Runtime's own kernel gives for a wrong input.
OrtErrorCode code_of(const RunFailure& failure) {
  const bool is_of_channels =
      std::string_view(failure.what()).find("input channels") != std::string_view::npos;
  const bool is_invalid = failure.op.empty() || failure.op == "ConvTranspose" ||
                          (failure.op == "Conv" && !is_of_channels) ||
                          failure.op.ends_with("Normalization") || failure.op == "Gather";
  return failure.status() == KERNELS_INVALID_ARGUMENT && is_invalid ? ORT_INVALID_ARGUMENT : ORT_FAIL;
}

// A partition, as the node that ONNX Runtime has put in its place.
class Compiled final : public OrtNodeComputeInfo {
 public:
  Compiled(const ReadGraph& graph, const Claim& claim, Ort::ConstNode fused, const Settings& settings,
           const Compiled* sibling)
      : OrtNodeComputeInfo{ORT_API_VERSION},
        partition_(graph, claim, settings, tally(), sibling != nullptr ? &sibling->partition_ : nullptr) {
    std::unordered_map<std::string, size_t> position_of;
    for (const Ort::ConstValueInfo& input : fused.GetInputs())
      position_of.emplace(input.GetName(), position_of.size());
    for (const ValueId input : partition_.inputs())
      positions_.push_back(position_of.at(graph.values[input].name));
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
    const Ort::KernelContext context(kernel);
    std::vector<DLTensor> inputs;
    for (const size_t position : positions_) {
      const Ort::ConstValue value = context.GetInput(position);
      ONNXTensorElementDataType type{};
      const int64_t* extents = nullptr;
      size_t rank = 0;
      Ort::ThrowOnError(
          Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &extents, &rank));
      inputs.push_back({const_cast<void*>(value.GetTensorRawData()), kHost, static_cast<int32_t>(rank),
                        to_dlpack(dtype_of(type)), const_cast<int64_t*>(extents)});
    }
    const KernelsThreadPool pool{kernel, parallel_for};
    const auto allocate = [&](size_t output, DType /*dtype*/, std::span<const int64_t> shape) {
      return context.GetOutput(output, shape.data(), shape.size()).GetTensorMutableRawData();
    };
    try {
      partition_.run(inputs, allocate, &pool);
    } catch (const RunFailure& failure) {
      throw Ort::Exception(failure.what(), code_of(failure));
    }
  }

  Partition partition_;
  std::vector<size_t> positions_;  // of the partition's inputs among the fused node's
};

class Provider final : public OrtEp {
 public:
  explicit Provider(Settings settings) : OrtEp{ORT_API_VERSION}, settings_(std::move(settings)) {
    GetName = [](const OrtEp*) noexcept { return kProviderName; };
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
  void claim(const OrtGraph* original, OrtEpGraphSupportInfo* claims) {
    ReadGraph graph(original);
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      if (settings_.saves_context)
        graph.nodes[i].objection = "ep.context_enable is set, and ONNX Runtime cannot save our nodes";
      if (!Ort::ConstNode(graph.originals[i]).GetEpName().empty()) graph.nodes[i].objection = kTaken;
    }
    const Choice choice = choose(graph, settings_);
    // ONNX Runtime may ask about a graph several times, and each node is counted once.
    const std::string name = Ort::ConstGraph(original).GetName();
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const std::string& reason = choice.reasons[i];
      if (!reason.empty() && reason != kTaken &&
          declined_.emplace(name, Ort::ConstNode(graph.originals[i]).GetId()).second)
        tally().counter(graph.nodes[i].op).declined(reason).add(1, 0);
    }
    facts_.clear();
    for (const HostValue& value : graph.values) facts_.emplace(value.name, value);
    const OrtNodeFusionOptions options{ORT_API_VERSION, /*drop_constant_initializers=*/true};
    for (const Claim& claim : choice.claims) {
      std::vector<const OrtNode*> nodes;
      nodes.reserve(claim.nodes.size());
      for (const int32_t node : claim.nodes) nodes.push_back(graph.originals[node]);
      Ort::ThrowOnError(
          Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &options));
    }
  }

  void compile(const OrtGraph** graphs, const OrtNode** fused, std::span<OrtNodeComputeInfo*> compiled) {
    std::vector<std::unique_ptr<Compiled>> made;
    for (size_t i = 0; i < compiled.size(); ++i) {
      ReadGraph graph(graphs[i]);
      for (HostValue& value : graph.values) static_cast<Facts&>(value) = facts_.at(value.name);
      Claim claim{std::vector<int32_t>(graph.nodes.size())};
      std::iota(claim.nodes.begin(), claim.nodes.end(), 0);
      for (const Ort::ConstValueInfo& output : Ort::ConstNode(fused[i]).GetOutputs())
        claim.outputs.push_back(graph.value_named.at(output.GetName()));
      made.push_back(std::make_unique<Compiled>(graph, claim, Ort::ConstNode(fused[i]), settings_,
                                                made.empty() ? nullptr : made.back().get()));
    }
    std::ranges::transform(made, compiled.begin(), [](auto& each) { return each.release(); });
    facts_ = {};
  }

  static constexpr const char* kTaken = "a provider has it already";

  Settings settings_;
  std::unordered_map<std::string, Facts> facts_;  // by name, of the graph that is compiled next
  std::set<std::pair<std::string, size_t>> declined_;
};

}  // namespace

OrtEp* create_provider(const Settings& settings) { return new Provider(settings); }
void destroy_provider(OrtEp* provider) { delete static_cast<Provider*>(provider); }

Tally& tally() {
  static constinit Tally all;
  return all;
}

}  // namespace kernels::onnx
