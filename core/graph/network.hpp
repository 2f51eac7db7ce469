// A graph's nodes and values. Compiling rewrites a copy of them.
#pragma once

#include "core/src/request.hpp"
#include "core/src/status.hpp"
#include "ops/network.hpp"

namespace kernels::graph {

using core::cat;
using core::fail;
using core::in_context;
using core::quote;
using core::refuse;
using ops::Edge;
using ops::kAbsent;
using ops::kUnknown;
using ops::MaybeValue;
using ops::Node;
using ops::Value;
using ops::ValueId;

// A node as the caller added it, and what compiling has done to it.
struct Source {
  std::string name;
  const ops::Op* op;
  int32_t merged_into = -1;  // the source of the node that now does its work
  std::vector<const char*> notes = {};
};

struct Network {
  std::deque<Edge> edges;                    // a deque, since rules hold on to edges while they add others
  std::vector<std::shared_ptr<Node>> nodes;  // each after those that it reads
  std::vector<ValueId> inputs, outputs;
  ops::Names input_names;
  std::vector<Source> sources;

  ValueId add(Edge edge);
  // Checks a call, and adds its outputs as values. The node is not listed yet. `wanted` is KernelsCall's.
  std::shared_ptr<Node> make_node(const ops::Op& op, std::vector<ValueId> node_inputs, Attrs attrs,
                                  uint32_t wanted);

  // The same for a node with late attributes.
  std::shared_ptr<Node> make_node(const ops::Op& op, std::vector<ValueId> node_inputs, ops::LateAttrs late,
                                  uint32_t wanted);

  // `node 3` or `node 3 "stem"`, and likewise of an input.
  std::string node_label(int32_t source) const;
  std::string input_label(size_t index) const;
};

// "float32[?,3,224,224]"
std::string describe(DType dtype, const Shape& extents);
// "conv2d(float32[?,3,?,?], float32[8,3,3,3])", from the inputs that are present.
std::string describe(const ops::Op& op, const ops::Names& inputs);

// Binds and infers a call, with its outputs laid out. Its run-time attributes go to `run_attrs`, if that is
// given.
ops::Call infer_call(const ops::Op& op, std::vector<MaybeValue> inputs, const Attrs& attrs, uint32_t wanted,
                     std::vector<KernelsRunAttr>* run_attrs = nullptr);

std::string draw(const Network& network);

}  // namespace kernels::graph
