// Which kernels could take a call, in what order, and what form each needs its tensors in.
#pragma once

#include "core/src/request.hpp"

namespace kernels::core {

// What a plan is made for, apart from the call itself.
struct Target {
  const Registry& registry;
  const Backend& backend;
  Layout layout;            // the named one, or ALL_LAYOUT
  std::string_view kernel;  // the name to try first, if any
  SlotSet unaligned = 0;    // see Request
};

// The priority of the kernels that the caller names.
inline constexpr int64_t kNamedPriority = int64_t{INT32_MAX} + 1;

struct Candidate {
  const Registration* kernel;
  Layout layout;  // of its problem
  int64_t priority;
};

// Best first. A `packing` copy may also be served by the runtime's own kernel, as one from unaligned data
// must be, and ignores a named layout.
std::vector<Candidate> candidates_for(const Target& target, const ops::Call& call, bool packing);

// The strides that `candidate` gets a tensor with. They differ from the tensor's if it has to be packed.
Shape strides_for(const Candidate& candidate, const KernelsTensorSpec& spec, const ops::Value& tensor);

}  // namespace kernels::core
