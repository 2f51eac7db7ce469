// What passes between the adapter and the glue about a predictor's program. Like boundary.hpp, it needs the
// headers of neither side.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "boundary.hpp"

namespace kernels::paddle {

// Nodes name their values by index, and an absent one by -1.
struct Program {
  struct Value {
    Element element = Element::other;  // also of what is no dense tensor
    std::vector<int64_t> shape;
    const void* data = nullptr;  // of a constant
  };
  struct Attribute {
    std::string name;
    Kind kind;  // a number of any kind is in both lists
    std::vector<int64_t> ints;
    std::vector<double> reals;
    std::string text;
  };
  struct Node {
    std::string op;                          // without its dialect
    std::vector<std::vector<int>> operands;  // each is one value, none, or a list
    std::vector<int> outputs;
    std::vector<Attribute> attributes;
    bool is_barrier = false;  // it may change a value in place, so no node may move past it
  };

  std::vector<Value> values;
  std::vector<Node> nodes;
};

// Some nodes, and what runs in their place.
struct Piece {
  std::vector<int> nodes, inputs, outputs;
  std::shared_ptr<const void> partition;
};

struct Division {
  std::vector<Piece> pieces;
  std::vector<int> order;  // of all nodes, such that a piece can run where its first one is
};

struct PieceRun {
  const void* partition;
  const Argument* inputs;
  void* const* outputs;  // each is a phi::DenseTensor
  const void* context;
  decltype(Invocation::allocate) allocate;
};

}  // namespace kernels::paddle
