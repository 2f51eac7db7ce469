// The translations of the ops of Paddle's programs. Most have our names. Each declines what
// docs/use/operators.md lists.
#pragma once

#include "adapters/common/graph/idioms.hpp"

namespace kernels::paddle {

using namespace adapters;

// Those that have windows, norms or resampling.
Translations layers();
Translations other_ops();

// The value of an operand that is no list.
ValueId operand(const HostNode& node, size_t index);
// The numbers of an operand that stands for an attribute: one list, or several that are joined.
Numbers numbers(Builder& builder, const HostNode& node, size_t index);
// Those of the node's attributes that have these names.
Attrs attrs_named(const HostNode& node, std::initializer_list<const char*> names);

}  // namespace kernels::paddle
