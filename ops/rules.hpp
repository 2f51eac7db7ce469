// What a schema's rules say of an op's tensors and attributes.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

// Refuses a rule that does not fit the op, and lists the run-time attributes.
void read_rules(Op& op);

// The dtypes that a tensor may have, where DType::any is the call's. None if no rule says.
DTypeSet own_dtypes(const Op& op, const KernelsTensorSpec& spec);
// The same for a call, and never none.
DTypeSet allowed_dtypes(const Call& call, const KernelsTensorSpec& spec);

bool may_alias(const Op& op, size_t output, size_t input);

// The schema's own copy of the name, or null if the op has no run-time attribute of that name.
const char* run_time_attr(const Op& op, const char* name);

// What the call uses that a kernel of this revision cannot know of; empty if there is nothing.
std::string feature_newer_than(const Call& call, uint32_t revision);

}  // namespace kernels::ops
