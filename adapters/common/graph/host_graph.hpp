// A host's network, as its adapter has read it. The nodes still have the host's ops and attributes.
#pragma once

#include <kernels/graph.h>

#include <kernels/attr.hpp>
#include <kernels/types.hpp>
#include <optional>

namespace kernels::adapters {

using Extents = std::vector<int64_t>;
inline constexpr int64_t kUnknown = KERNELS_UNKNOWN_EXTENT;

// The index of a value in its graph.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// What holds for a value in every run.
struct Facts {
  DType dtype = DType::any;        // `any` also for what is no tensor
  std::optional<Extents> extents;  // absent if even the rank is unknown
  bool is_measure = false;         // it is a short list of numbers that are computed from extents
};

struct HostValue : Facts {
  std::string name;
  const void* data = nullptr;  // of a constant, which is dense and row-major
  bool is_constant = false;
  bool is_output = false;
  int32_t writer = -1;  // the index of a node
};

struct HostNode {
  std::string op;
  std::string name;
  int version = 0;
  std::vector<ValueId> inputs, outputs;
  Attrs attrs;
  std::string objection = {};               // why it has to stay with the host, whatever its op is
  bool is_barrier = false;                  // it stays with the host, and no node may move past it
  std::vector<size_t> operand_starts = {};  // where each operand begins among the inputs, if some are lists

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
  ValueId output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : kNoValue; }

  std::vector<ValueId> operand(size_t index) const;

  // Null if the node has no such attribute.
  const Attr* attr(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback) const;
  double real(std::string_view key, double fallback) const;
  std::string text(std::string_view key, const char* fallback) const;
  // An empty list counts as absent.
  Extents integers(std::string_view key, const Extents& fallback = {}) const;
};

struct HostGraph {
  std::vector<HostValue> values;
  std::vector<HostNode> nodes;  // each after those that it reads

  // Appends a node, and makes it the writer of its outputs.
  void add(HostNode node);
  // Objects to the ops whose names end in this way, and to the nodes that read their results.
  void leave_quantised(std::string_view ending);
};

}  // namespace kernels::adapters
