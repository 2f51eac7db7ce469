// Applies rewrites to a network, and keeps count of who reads each value and of what becomes of each node.
#pragma once

#include <map>

#include "core/graph/targets.hpp"

namespace kernels::graph {

class Editor final : public ops::Rewriter {
 public:
  // It takes its own copies of the nodes, and drops those that no output needs.
  Editor(Network& network, const Targets& targets);

  const Edge& edge(ValueId value) const override { return network_.edges[value]; }
  const Node* producer(ValueId value) const override { return producers_[value]; }
  int32_t uses(ValueId value) const override { return uses_[value]; }
  bool backend_has(const Node& node, std::string_view op) const override;
  void sweep(const std::function<void(const Node&)>& visit) override;
  ValueId call(const ops::Op& op, std::vector<ValueId> inputs, Attrs attrs, int32_t share = 0,
               uint32_t wanted = 1) override;
  ValueId constant(DType dtype, const Shape& shape, std::span<const double> numbers) override;
  bool replace(ValueId value, const char* why) override;

  // As `replace`, for a node with any outputs. Each of them takes the place of its entry of `results`, and
  // the nodes that computed those go. `repeated` is a node that stays, but whose work the new one does too.
  bool replace_all(ValueId value, const std::vector<ValueId>& results, const char* why,
                   const Node* repeated = nullptr);
  // Replaces the visited node by one whose first result is its input `passing`, unchanged. Later nodes read
  // that result, so that the input has no other reader.
  void pass_through(ValueId value, ValueId passing, const std::vector<ValueId>& results);
  // Whether a node before the visited one reads it.
  bool is_read(ValueId value) const { return std::cmp_less(value, is_read_.size()) && is_read_[value]; }

  // The node that is visited, or its latest replacement.
  const Node& visited() const { return *visited_; }
  // Computes the visited node now, if all its inputs are constants. Returns whether it did.
  bool fold_visited();
  // From now on, a replacement keeps the nodes that it replaces as its parts.
  void start_fusing() { is_fusing_ = true; }

 private:
  void list(const std::shared_ptr<Node>& node);
  bool fold(const Node& node);
  // Drops a node, and then those that only it needed. Returns them all, the last first.
  std::vector<Node*> drop(Node& node);
  void drop_unused();
  void forget_unused_outputs(Node& node);
  void note(const Node& node, const char* why);

  Network& network_;
  const Targets& targets_;
  std::vector<Node*> producers_;  // null also for the outputs of a node that is dropped
  std::vector<int32_t> uses_;
  // The set of the backends that have an op in a dtype, and whether the first has a kernel under its name.
  std::map<std::pair<const ops::Op*, DType>, std::pair<uint32_t, bool>> support_;
  std::vector<bool> is_read_;   // by value
  std::vector<bool> is_split_;  // by source: shares do its work
  Node* visited_ = nullptr;
  bool is_fusing_ = false;
};

// The stages that are run once. Each is described where it is defined.
void simplify(Editor& editor);
void fuse(Editor& editor);

}  // namespace kernels::graph
