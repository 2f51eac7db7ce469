#include "cudnn/graph.hpp"

namespace kernels::gpu::cudnn {
namespace {

// The tensors that have memory, in the order of Pointers. Those that only join two operations come after
// them.
enum TensorId : int64_t { kInput = 1, kFilter, kOutput, kBias, kResidual, kFirstVirtual };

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
  const bool is_virtual = id >= kFirstVirtual;
  const cudnnDataType_t type = is_virtual ? CUDNN_DATA_FLOAT : data_type(convolution.dtype);
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, &is_virtual)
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

Descriptor describe_convolution(const Graph& graph, const Descriptor& output) {
  const plugin::Convolution& convolution = graph.convolution;
  const auto input = per_axis(convolution, &plugin::Axis::in, {convolution.batch, convolution.in_channels});
  const auto filter =
      per_axis(convolution, &plugin::Axis::kernel, {convolution.out_channels, convolution.group_in()});
  const Names& names = kNames.at(static_cast<size_t>(graph.direction) - KERNELS_FORWARD);
  Descriptor operation(names.operation);
  operation.set(names.input, describe_tensor(convolution, kInput, input, graph.image_alignment))
      .set(names.filter, describe_tensor(convolution, kFilter, filter, graph.filter_alignment))
      .set(names.output, output)
      .set(names.convolution, describe_window(convolution));
  const auto overwrite = [&](cudnnBackendAttributeType_t type, auto one, auto zero) {
    operation.set(names.alpha, type, &one).set(names.beta, type, &zero);
  };
  if (convolution.dtype == DType::float64) {
    overwrite(CUDNN_TYPE_DOUBLE, 1.0, 0.0);
  } else {
    overwrite(CUDNN_TYPE_FLOAT, 1.0F, 0.0F);
  }
  return operation.finalize("describing an operation");
}

// to = from + addend or, without an addend, relu(from).
Descriptor describe_pointwise(const Descriptor& from, const std::optional<Descriptor>& addend,
                              const Descriptor& to) {
  const cudnnPointwiseMode_t mode = addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD;
  const cudnnDataType_t precision = CUDNN_DATA_FLOAT;
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, &mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, &precision);
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize("describing a function"))
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, from)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to);
  if (addend) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *addend);
  return operation.finalize("describing an operation");
}

}  // namespace

Descriptor describe(const Session& session, const Graph& graph) {
  const plugin::Convolution& convolution = graph.convolution;
  const auto shape = per_axis(convolution, &plugin::Axis::out, {convolution.batch, convolution.out_channels});
  const auto like_output = [&](int64_t id) {
    return describe_tensor(convolution, id, shape, graph.image_alignment);
  };

  // The addend of each operation after the convolution. The engines know them only in this order.
  std::vector<std::optional<Descriptor>> addends;
  if (graph.fusion) {
    std::vector<int64_t> bias(shape.size(), 1);
    bias[1] = shape[1];
    if (graph.fusion->residual) addends.emplace_back(like_output(kResidual));
    addends.emplace_back(describe_tensor(convolution, kBias, bias, graph.image_alignment));
    if (graph.fusion->relu) addends.emplace_back();
  }
  std::vector<Descriptor> results;
  results.reserve(addends.size() + 1);
  for (int64_t i = 0; i < std::ssize(addends); ++i) results.push_back(like_output(kFirstVirtual + i));
  results.push_back(like_output(kOutput));
  std::vector operations{describe_convolution(graph, results[0])};
  for (size_t i = 0; i < addends.size(); ++i) {
    operations.push_back(describe_pointwise(results[i], addends[i], results[i + 1]));
  }

  Descriptor described(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  described.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  session.attach(described, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  return described.finalize("describing a graph");
}

Descriptor bind(const Pointers& pointers) {
  static constexpr std::array<int64_t, 5> kIds{kInput, kFilter, kOutput, kBias, kResidual};
  const std::array addresses{pointers.input, pointers.filter, pointers.output, pointers.bias,
                             pointers.residual};
  // The absent ones come last, since a residual comes only with a bias.
  const auto count = static_cast<size_t>(std::ranges::find(addresses, nullptr) - addresses.begin());
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.data(), count)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, std::span(kIds).first(count))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &pointers.workspace)
      .finalize("binding a run's pointers");
}

}  // namespace kernels::gpu::cudnn
