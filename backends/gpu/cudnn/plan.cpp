#include "cudnn/plan.hpp"

namespace kernels::gpu::cudnn {
namespace {

constexpr std::array<int64_t, 3> kTensorIds{'x', 'w', 'y'};

// What each direction calls its operation and that operation's attributes.
struct Names {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t input, filter, output, convolution, alpha, beta;
};

constexpr std::array<Names, 3> kNames{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::float16) return CUDNN_DATA_HALF;
  if (dtype == DType::bfloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

// Appends one field of each spatial axis.
std::vector<int64_t> per_axis(const plugin::Convolution& convolution, int64_t plugin::Axis::* field,
                              std::vector<int64_t> values = {}) {
  for (const plugin::Axis& axis : std::span(convolution.axes).last(convolution.spatial_rank)) {
    values.push_back(axis.*field);
  }
  return values;
}

// Strides come from the shape, since cuDNN reads meaning even into those of axes of extent 1.
Descriptor describe_tensor(const plugin::Convolution& convolution, int64_t id,
                           const std::vector<int64_t>& shape, int64_t alignment) {
  const bool channels_last = convolution.layout == Layout::NHWC;
  std::vector<int64_t> strides(shape.size());
  int64_t next = channels_last ? shape[1] : 1;
  for (size_t i = shape.size() - 1; i >= 2; --i) {
    strides[i] = next;
    next *= shape[i];
  }
  strides[1] = channels_last ? 1 : next;
  strides[0] = channels_last ? next : next * shape[1];
  const cudnnDataType_t type = data_type(convolution.dtype);
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
      .finalize("describing a tensor");
}

Descriptor describe_window(const plugin::Convolution& convolution) {
  const cudnnDataType_t sums = convolution.dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &sums)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, static_cast<int64_t>(convolution.spatial_rank))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis(convolution, &plugin::Axis::pad_before))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, per_axis(convolution, &plugin::Axis::pad_after))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis(convolution, &plugin::Axis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, per_axis(convolution, &plugin::Axis::stride))
      .finalize("describing a convolution");
}

Descriptor describe_graph(const Session& session, const Request& request) {
  const plugin::Convolution& convolution = request.convolution;
  const auto input = per_axis(convolution, &plugin::Axis::in, {convolution.batch, convolution.in_channels});
  const auto filter =
      per_axis(convolution, &plugin::Axis::kernel, {convolution.out_channels, convolution.group_in()});
  const auto output =
      per_axis(convolution, &plugin::Axis::out, {convolution.batch, convolution.out_channels});
  const Names& names = kNames.at(static_cast<size_t>(request.direction) - KERNELS_FORWARD);
  Descriptor operation(names.operation);
  operation.set(names.input, describe_tensor(convolution, kTensorIds[0], input, request.image_alignment))
      .set(names.filter, describe_tensor(convolution, kTensorIds[1], filter, request.filter_alignment))
      .set(names.output, describe_tensor(convolution, kTensorIds[2], output, request.image_alignment))
      .set(names.convolution, describe_window(convolution));
  const auto overwrite = [&](cudnnBackendAttributeType_t type, auto one, auto zero) {
    operation.set(names.alpha, type, &one).set(names.beta, type, &zero);
  };
  if (convolution.dtype == DType::float64) {
    overwrite(CUDNN_TYPE_DOUBLE, 1.0, 0.0);
  } else {
    overwrite(CUDNN_TYPE_FLOAT, 1.0F, 0.0F);
  }

  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize("describing an operation"));
  session.attach(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  return graph.finalize("describing a graph");
}

// Engine configurations, best first.
std::vector<Descriptor> suggest(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  heuristics.finalize("asking for engines");

  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw(
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0));
  if (raw.empty()) return {};
  for (cudnnBackendDescriptor_t& slot : raw) {
    configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).keep(heuristics);
    slot = configurations.back().raw();
  }
  // The first count was only a bound.
  const size_t count =
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw.data(), raw.size());
  while (configurations.size() > count) configurations.pop_back();
  return configurations;
}

// Names the configuration's engine, unless the request rules it out.
std::optional<std::string> admit(const Descriptor& configuration, const Request& request) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.raw();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &raw, 1);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const size_t count =
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), notes.size());

  const auto arithmetic = describe_arithmetic(std::span(notes).first(std::min(count, notes.size())),
                                              request.convolution.dtype, request.allowed);
  if (!arithmetic) return {};
  std::string name = "engine " + std::to_string(engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)) + *arithmetic;
  if (std::ranges::count(request.failed_engines, name) > 0) return {};
  return name;
}

// Runs one step of the search. If cuDNN refuses it, for any reason but a lack of memory, the search goes on.
template <class Step>
void attempt(std::string& refusal, const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.status() == KERNELS_OUT_OF_MEMORY) throw;
    refusal = error.what();
  }
}

}  // namespace

Plan make_plan(Session& session, const Request& request) {
  const Session::Use use(session);
  std::string refusal = "cuDNN has no engine with the precision, determinism and workspace asked for";
  std::optional<Descriptor> graph;
  attempt(refusal, [&] { graph = describe_graph(session, request); });
  if (!graph) throw Error(KERNELS_DECLINED, refusal);

  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Descriptor> configurations;
    attempt(refusal, [&] { configurations = suggest(*graph, mode); });
    for (const Descriptor& configuration : configurations) {
      std::optional<Plan> found;
      attempt(refusal, [&] {
        const std::optional<std::string> engine = admit(configuration, request);
        if (!engine) return;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        session.attach(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).finalize("making a plan");
        const auto bytes = static_cast<size_t>(plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
        if (bytes <= request.workspace_limit) found = Plan{plan, bytes, *engine};
      });
      if (found) return *found;
    }
  }
  throw Error(KERNELS_DECLINED, refusal);
}

Descriptor bind(const void* input, const void* filter, const void* output, void* workspace) {
  const std::array<const void*, 3> pointers{input, filter, output};
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.data(), pointers.size())
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace)
      .finalize("binding a run's pointers");
}

}  // namespace kernels::gpu::cudnn
