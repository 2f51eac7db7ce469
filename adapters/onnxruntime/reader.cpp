#include "adapters/onnxruntime/reader.hpp"

#include <algorithm>

namespace kernels::onnx {
namespace {

Facts facts_of(Ort::ConstValueInfo info) {
  const Ort::ConstTypeInfo type = info.TypeInfo();
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return {};
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  Facts facts{dtype_of(tensor.GetElementType())};
  if (!tensor.HasShape()) return facts;
  for (int64_t& extent : facts.extents.emplace(tensor.GetShape())) extent = std::max(extent, kUnknown);
  return facts;
}

template <class T>
T single(Ort::ConstOpAttr attr) {
  T value{};
  Ort::ThrowOnError(attr.GetValue(value));
  return value;
}

template <class T>
std::vector<T> list(Ort::ConstOpAttr attr) {
  std::vector<T> values;
  Ort::ThrowOnError(attr.GetValueArray(values));
  return values;
}

// The ops that we take have no attributes of other types.
Attrs attrs_of(Ort::ConstNode node) {
  Attrs attrs;
  for (const Ort::ConstOpAttr& attr : node.GetAttributes()) {
    const OrtOpAttrType type = attr.GetType();
    if (type == ORT_OP_ATTR_INT) attrs.emplace_back(attr.GetName(), single<int64_t>(attr));
    if (type == ORT_OP_ATTR_FLOAT) attrs.emplace_back(attr.GetName(), single<float>(attr));
    if (type == ORT_OP_ATTR_STRING) attrs.emplace_back(attr.GetName(), single<std::string>(attr));
    if (type == ORT_OP_ATTR_INTS) attrs.emplace_back(attr.GetName(), list<int64_t>(attr));
    if (type == ORT_OP_ATTR_FLOATS) attrs.emplace_back(attr.GetName(), list<float>(attr));
  }
  return attrs;
}

}  // namespace

ReadGraph::ReadGraph(const OrtGraph* graph) {
  for (const Ort::ConstValueInfo& input : Ort::ConstGraph(graph).GetInputs()) {
    const std::optional<Extents>& extents = values[value(input)].extents;
    believes_extents_ &= extents && std::ranges::count(*extents, kUnknown) == 0;
  }
  for (const Ort::ConstNode& original : Ort::ConstGraph(graph).GetNodes()) {
    const std::string domain = original.GetDomain();
    HostNode node{domain.empty() || domain == "ai.onnx" ? original.GetOperatorType()
                                                        : domain + "." + original.GetOperatorType(),
                  original.GetName(), original.GetSinceVersion()};
    for (const Ort::ConstValueInfo& input : original.GetInputs()) node.inputs.push_back(value(input));
    for (const Ort::ConstValueInfo& input : original.GetImplicitInputs()) node.inputs.push_back(value(input));
    if (translator_of(node) != nullptr) node.attrs = attrs_of(original);
    // ONNX Runtime's pooling can give other extents than its own inference has stated.
    if (node.op.ends_with("Pool") &&
        (node.integer("ceil_mode", 0) != 0 || node.text("auto_pad", "").starts_with("SAME")))
      believes_extents_ = false;
    for (const Ort::ConstValueInfo& output : original.GetOutputs()) node.outputs.push_back(value(output));
    add(std::move(node));
    originals.push_back(original);
  }
  leave_quantised("uantizeLinear");  // with or without "De"
}

ValueId ReadGraph::value(Ort::ConstValueInfo info) {
  if (info == nullptr) return kNoValue;
  const auto [known, is_new] = value_named.try_emplace(info.GetName(), values.size());
  if (!is_new) return known->second;
  HostValue& read = values.emplace_back(HostValue{facts_of(info), known->first});
  read.is_output = info.IsGraphOutput();
  Ort::ConstValue constant;
  if (read.dtype != DType::any && info.IsConstantInitializer() && info.GetInitializer(constant).IsOK() &&
      constant != nullptr) {
    read.extents = constant.GetTensorTypeAndShapeInfo().GetShape();
    read.data = constant.GetTensorRawData();
    read.is_constant = true;
  } else if (read.extents && !believes_extents_ && !info.IsRequiredGraphInput() &&
             !info.IsOptionalGraphInput()) {
    // A model whose inputs were made dynamic after its export still states the old extents of its inner
    // values. Only the channels of an image are safe to believe.
    for (size_t axis = 0; axis < read.extents->size(); ++axis) {
      if (axis != 1 || read.extents->size() < 4) (*read.extents)[axis] = kUnknown;
    }
  }
  return known->second;
}

}  // namespace kernels::onnx
