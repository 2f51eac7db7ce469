// How samples and rows flow through a blueprint's operations: which of them a part of a chain needs from each
// one.
#pragma once

#include "core/graph/blueprint.hpp"

namespace kernels::graph {

// Some samples and some rows of a tensor. A tensor without such an axis counts as having an extent of 1
// there.
struct Box {
  std::array<ops::Range, 2> ranges;

  double cells() const {
    return static_cast<double>(ranges[0].size()) * static_cast<double>(ranges[1].size());
  }
  bool empty() const { return ranges[0].size() <= 0 || ranges[1].size() <= 0; }
  bool operator==(const Box&) const = default;
};
inline constexpr size_t kSamples = 0, kRows = 1;
inline constexpr int32_t kLongestChain = 48;
// Stands for a part that has as much to do as any.
inline constexpr int64_t kBusiestPart = -1;

// One operation, as a chain sees it.
struct Flow {
  struct Operand {
    size_t index;      // among the inputs
    int32_t producer;  // the operation whose result it is, or -1
    Box whole;
    double cell_bytes;
  };

  bool can_chain = false;
  // Operations in one chain have the same site, rank and axis of rows.
  std::array<size_t, 3> kind = {};
  int32_t share = 0;
  int32_t follows = -1;    // the last operation that it must not be in a chain with
  int32_t last_read = -1;  // of its result; INT32_MAX if that is needed whatever the chain
  Box whole = {};
  double cell_bytes = 0;
  double cell_terms = 0;  // the products or comparisons for one cell of its result
  double cell_elements = 0;
  double filter_bytes = 0;
  std::array<KernelsAxisRule, 2> rules = {};
  std::array<bool, 2> is_cuttable = {};
  std::vector<Operand> operands = {};

  // What some of its result reads of an operand.
  Box reads(const Operand& operand, const Box& result) const;
  // Some of a tensor that has the chain's last axes. `view` holds the box `held`.
  Value narrowed(Value view, const Box& held, const Box& wanted) const;
};

class Flows {
 public:
  Flows(const Compiled& model, const Blueprint& blueprint, const Verdicts& verdicts);

  const Flow& operator[](int32_t operation) const { return flows_[operation]; }

  // What one part of a chain does with one operation.
  struct Duty {
    int32_t operation;
    Box computed;
    Box delivered;  // what it owes to readers outside the chain; it may be empty
  };
  // Follows a part of the operations [first, end) from the last to the first, while `visit` returns true.
  void trace(int32_t first, int32_t end, const Cut& cut, int64_t part,
             const std::function<bool(const Duty&)>& visit) const;

 private:
  std::vector<Flow> flows_;
};

// Where part `index` of `count` things starts, if the parts differ by at most one and the larger ones come
// first.
constexpr int64_t part_begin(int64_t count, int64_t parts, int64_t index) {
  return count / parts * index + std::min(index, count % parts);
}

}  // namespace kernels::graph
