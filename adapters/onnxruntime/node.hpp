// What a graph tells about its nodes and values, before any run.
#pragma once

#include <optional>

#include "adapters/onnxruntime/ort.hpp"

namespace kernels::onnx {

using Value = Ort::ConstValueInfo;

class Node : public Ort::ConstNode {
 public:
  explicit Node(Ort::ConstNode node) : Ort::ConstNode(node) {}

  // ONNX Runtime's layout transformer moves a node to a domain of its own, and transposes its first input
  // and output.
  bool is_channels_last() const { return GetDomain() == "com.ms.internal.nhwc"; }
  // Its type, with the domain before it unless that is ONNX's.
  std::string op() const;

  // Null if it is absent.
  Value input(size_t index) const;
  Value output(size_t index = 0) const;

  // Attributes.
  int64_t integer(const char* name, int64_t fallback) const;
  float real(const char* name, float fallback) const;
  std::string text(const char* name, const char* fallback) const;
  Ints integers(const char* name, const Ints& fallback = {}) const;
};

// A value without data, in which an unknown extent is -1. Absent unless it is a float tensor of known rank.
View describe(Value value);
// The value of a float constant of one element.
std::optional<double> scalar(Value value);
// The type of the node that writes a value, if there is one.
std::string writer_type(Value value);
// The nodes that read a value, once for each input that it is. None if it leaves the graph.
std::vector<Node> readers(Value value);
bool same(Value a, Value b);

}  // namespace kernels::onnx
