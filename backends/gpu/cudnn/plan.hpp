// The choice of an engine for a cuDNN graph.
#pragma once

#include "cudnn/arithmetic.hpp"
#include "cudnn/graph.hpp"

namespace kernels::gpu::cudnn {

struct Request {
  Graph graph;
  Allowed allowed;
  bool may_compile;  // an engine that compiles its kernel takes seconds to plan
  size_t workspace_limit;
  std::vector<std::string> failed_engines;  // as plans name them
};

struct Plan {
  Descriptor descriptor;
  size_t workspace_bytes;
  std::string engine;  // its number, and what it notes about its arithmetic
};

// The best engine, by cuDNN's heuristics, whose arithmetic the request allows. Nothing is timed, so the same
// request always gets the same one. Throws KERNELS_DECLINED if there is none.
Plan make_plan(Session& session, const Request& request);
// The same, but without an engine it returns nothing.
std::optional<Plan> try_plan(Session& session, const Request& request);

}  // namespace kernels::gpu::cudnn
