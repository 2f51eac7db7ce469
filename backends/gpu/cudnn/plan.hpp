// One convolution as a cuDNN graph, and the choice of its engine.
#pragma once

#include <kernels/passes.hpp>

#include "cudnn/arithmetic.hpp"
#include "cudnn/session.hpp"

namespace kernels::gpu::cudnn {

using plugin::Direction;

// All three tensors are dense in the convolution's layout, the filter too.
struct Request {
  plugin::Convolution convolution;
  Direction direction;
  int64_t image_alignment;
  int64_t filter_alignment;
  Allowed allowed;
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

// The pointers of one run, named by their roles in the forward convolution.
Descriptor bind(const void* input, const void* filter, const void* output, void* workspace);

}  // namespace kernels::gpu::cudnn
