// The nodes and values of a graph, as the rules that rewrite it see them. The graph itself is in core/graph/,
// and knows no op by name: each family keeps its own rules, and says the rest in Op::graph.
#pragma once

#include <memory>

#include "ops/op.hpp"

namespace kernels::ops {

using ValueId = int32_t;
inline constexpr ValueId kAbsent = -1;
inline constexpr int64_t kUnknown = KERNELS_UNKNOWN_EXTENT;

// What is known of a value before any run.
struct Edge {
  DType dtype = DType::any;
  Shape extents;  // kUnknown where only a run can tell
  Shape example;  // the extents of one possible run, which guide choices but prove nothing
  // The elements of a constant, dense and row-major in host memory. It is null for any other value.
  std::shared_ptr<const void> data = nullptr;
  bool is_borrowed = false;  // the data is the caller's, and lasts only until the graph is compiled

  bool is_constant() const { return data != nullptr; }
  size_t rank() const { return extents.size(); }
  Value view() const { return {dtype, example, dense_strides(example)}; }
};

// Attributes that depend on the extents of some values.
struct LateAttrs {
  std::vector<ValueId> measured;
  uint32_t varying_axes;
  std::function<Attrs(const std::vector<Shape>& extents)> compute;
};

struct Node {
  const Op* op = nullptr;
  std::vector<ValueId> inputs, outputs;  // in schema order
  Attrs attrs;                           // as they were given; if they are late, for the example
  DType dtype = DType::any;              // of the call
  std::shared_ptr<const Call> example;   // the call on example extents, after inference; only while compiling
  int32_t source = 0;                    // which of the caller's nodes it stands for
  uint32_t backends = 0;                 // the set of the model's backends that have it
  bool has_own_kernel = false;           // its backend has one under the op's public name
  std::shared_ptr<const LateAttrs> late = nullptr;
  // If not 0, it belongs to this share of some wide layers' channels. Different shares can run side by side.
  int32_t share = 0;
  // Nodes with the same signature, if it is not 0, can share their kernels wherever their tensors have the
  // same forms.
  int32_t signature = 0;
  // Of a part of a fused node: it hands an operand on, so its result has that operand's shape at every size.
  bool is_passing = false;
  // Of a fused node: the nodes that it was made from, in order. They run at a size that it cannot take.
  std::vector<std::shared_ptr<const Node>> parts = {};

  // No rule may take its work away, or rely on its attributes.
  bool is_pinned() const { return has_own_kernel || late != nullptr; }
  // Its inputs, and the values that it only measures.
  std::vector<ValueId> reads() const { return late ? concat(inputs, late->measured) : inputs; }
  // Whether its op is one elementwise program with one result, whose operands are broadcast as in NumPy.
  bool is_program() const;
  // Likewise, but it may have sums, with the result or in its place.
  bool is_program_or_sums() const;
  // The set of the outputs that it computes.
  uint32_t wanted() const;
  bool gives_only_first_output() const;
};

// A program for a node to run on the way: on an image that it reads, or on its first result. The program's
// VALUE is that element, and its INPUT instructions count among `operands`.
struct Attachment {
  Program program;
  std::vector<ValueId> operands;
  // Of a prologue: the value that the node reads instead, and which of its inputs that is.
  ValueId input = kAbsent;
  size_t index = 0;
};

// What a rule is written against.
class Rewriter {
 public:
  virtual const Edge& edge(ValueId value) const = 0;
  // Null for an input or a constant.
  virtual const Node* producer(ValueId value) const = 0;
  // How often nodes read it, and how often it is an output of the graph.
  virtual int32_t uses(ValueId value) const = 0;
  // Whether the backend that would run `node` has another op in that node's dtype.
  virtual bool backend_has(const Node& node, std::string_view op) const = 0;

  // Visits each node in order. The nodes that a visit adds go before the visited one. If one of them is
  // refused, the visit ends and the node stays.
  virtual void sweep(const std::function<void(const Node&)>& visit) = 0;
  // Adds a node that computes a set of its op's outputs, and returns the first of them. With only constant
  // inputs the result is a constant too, if a backend on the host can compute it.
  virtual ValueId call(const Op& op, std::vector<ValueId> inputs, Attrs attrs, int32_t share = 0,
                       uint32_t wanted = 1) = 0;
  // The dtype is float32 or float64.
  virtual ValueId constant(DType dtype, const Shape& shape, std::span<const double> numbers) = 0;
  // Makes the node that computes `value` take the visited node's place, and drops what is then unused. It
  // does not if that would move work to a later backend, and returns whether it did.
  virtual bool replace(ValueId value, const char* why) = 0;

  // The elements of a constant of floats.
  std::optional<std::vector<double>> numbers(ValueId value);

 protected:
  ~Rewriter() = default;
};

// The op of this name that the library defines, even where a plugin has taken the name.
const Op& builtin_op(std::string_view name);

// The attributes with `changed` in place of any of its name.
Attrs with_attr(Attrs attrs, Attr changed);

// The set of the outputs that a program's sums are, in an op whose last outputs are sums.
uint32_t outputs_of_sums(const Program& program, const Op& op);
// Adds the node that runs a program on operands, of which the first has the result's dtype.
ValueId call_program(Rewriter& rewriter, const Program& program, const std::vector<ValueId>& operands,
                     int32_t share);
inline constexpr size_t kMostProgramOperands = 12;
// A layer's own inputs come before the operands of its programs.
inline constexpr size_t kLayerInputs = 3;

// Tries the rules of all families on the visited node, until one has replaced it.
void simplify(const Node& node, Rewriter& rewriter);
// Each returns whether it has replaced the node.
bool fold_batch_norm(const Node& node, Rewriter& rewriter);
bool recognise_layer_norm(const Node& node, Rewriter& rewriter);
bool recognise_activation(const Node& node, Rewriter& rewriter);
bool fold_affine_program(const Node& node, Rewriter& rewriter);
bool prelu_as_program(const Node& node, Rewriter& rewriter);
bool fold_upsampling(const Node& node, Rewriter& rewriter);
bool matmul_as_convolution(const Node& node, Rewriter& rewriter);

// These two sweep the whole graph themselves.
void nest_concatenations(Rewriter& rewriter);
// Splits the channels of wide layers on small planes into shares that threads can take side by side.
void share_channels(Rewriter& rewriter, int32_t threads);

}  // namespace kernels::ops
