// Matching a caller's attributes to a schema.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

inline constexpr size_t kLongestList = 1024;

// Nothing for a required attribute. Refuses text that is no value of the attribute's kind.
std::optional<Attr> parse_default(const KernelsAttrSpec& spec);

// Fills call.attrs and call.scalars.
void bind_attrs(Call& call, std::span<const KernelsAttr> given);

// Copies of a plugin's attributes for a call of `op`, as they were given.
Attrs read_attrs(const Op& op, std::span<const KernelsAttr> given);

bool same_value(const Attr& a, const Attr& b);

}  // namespace kernels::ops
