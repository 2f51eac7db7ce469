#include "adapters/onnxruntime/node.hpp"

namespace kernels::onnx {
namespace {

Value at(const std::vector<Value>& values, size_t index) {
  return index < values.size() ? values[index] : Value(nullptr);
}

template <class T>
T attribute(const Node& node, const char* name, T value) {
  Ort::ConstOpAttr attr;
  if (!node.GetAttributeByName(name, attr).IsOK() || attr == nullptr) return value;
  if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
    Ort::ThrowOnError(attr.GetValueArray(value));
  } else {
    Ort::ThrowOnError(attr.GetValue(value));
  }
  return value;
}

}  // namespace

std::string Node::op() const {
  const std::string domain = GetDomain();
  return domain.empty() || domain == "ai.onnx" || is_channels_last() ? GetOperatorType()
                                                                     : domain + "." + GetOperatorType();
}

Value Node::input(size_t index) const { return at(GetInputs(), index); }
Value Node::output(size_t index) const { return at(GetOutputs(), index); }

int64_t Node::integer(const char* name, int64_t fallback) const { return attribute(*this, name, fallback); }
float Node::real(const char* name, float fallback) const { return attribute(*this, name, fallback); }
std::string Node::text(const char* name, const char* fallback) const {
  return attribute<std::string>(*this, name, fallback);
}
Ints Node::integers(const char* name, const Ints& fallback) const {
  const auto values = attribute<std::vector<int64_t>>(*this, name, {});
  return values.empty() ? fallback : Ints(std::span(values));
}

View describe(Value value) {
  if (value == nullptr) return {};
  const Ort::ConstTypeInfo type = value.TypeInfo();
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return {};
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const std::vector<int64_t> shape = tensor.GetShape();
  if (!tensor.HasShape() || shape.size() > Ints::kCapacity) return {};
  return {.dtype = dtype_of(tensor.GetElementType()), .shape = Ints(std::span(shape))};
}

std::optional<double> scalar(Value value) {
  Ort::ConstValue constant;
  const View view = describe(value);
  if (!view || view.shape.product() != 1 || !value.IsConstantInitializer() ||
      !value.GetInitializer(constant).IsOK() || constant == nullptr) {
    return std::nullopt;
  }
  switch (view.dtype) {
    case DType::float64:
      return *constant.GetTensorData<double>();
    case DType::float16:
      return constant.GetTensorData<Ort::Float16_t>()->ToFloat();
    case DType::bfloat16:
      return constant.GetTensorData<Ort::BFloat16_t>()->ToFloat();
    default:
      return *constant.GetTensorData<float>();
  }
}

std::string writer_type(Value value) {
  const Ort::ConstNode node = value.GetProducerNode().node;
  return node == nullptr ? "" : node.GetOperatorType();
}

std::vector<Node> readers(Value value) {
  std::vector<Node> nodes;
  if (value.IsGraphOutput()) return nodes;
  for (const auto& consumer : value.GetConsumers()) nodes.emplace_back(consumer.node);
  return nodes;
}

bool same(Value a, Value b) { return a != nullptr && b != nullptr && a.GetName() == b.GetName(); }

}  // namespace kernels::onnx
