// Finds a formula that is written out in several elementwise nodes of a graph.
#pragma once

#include "ops/network.hpp"

namespace kernels::ops {

// What the letters of a pattern stand for: a to c for values, and k for a number.
struct Match {
  std::array<ValueId, 3> values{kAbsent, kAbsent, kAbsent};
  double number = 0;
};

// Whether `value` is computed as the pattern says. A pattern is in prefix form, such as "multiply a sigmoid
// a" or "add k 0.5". The arguments of add and multiply may come in either order, and a number may be a
// constant of one element that agrees to the precision of float32.
std::optional<Match> match(Rewriter& rewriter, ValueId value, std::string_view pattern);

}  // namespace kernels::ops
