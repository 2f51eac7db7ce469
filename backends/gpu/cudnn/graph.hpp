// One convolution as a cuDNN graph, and the pointers of its runs.
#pragma once

#include <kernels/passes.hpp>
#include <optional>

#include "cudnn/session.hpp"

namespace kernels::gpu::cudnn {

using plugin::Direction;

// The alignment, in bytes, that cuDNN's fast engines need.
inline constexpr int64_t kFastAlignment = 16;

// What cuDNN's precompiled engines can do after a forward convolution. They always add a bias.
struct Fusion {
  bool residual;
  bool relu;
};

// All tensors are dense in the convolution's layout, the filter too.
struct Graph {
  plugin::Convolution convolution;
  Direction direction;
  int64_t image_alignment;  // which the bias has too
  int64_t filter_alignment;
  std::optional<Fusion> fusion;
};

Descriptor describe(const Session& session, const Graph& graph);

// The memory of one run, named by its role in the forward convolution. A tensor that the graph lacks is null.
struct Pointers {
  const void* input;
  const void* filter;
  const void* output;
  const void* bias;
  const void* residual;
  void* workspace;
};

Descriptor bind(const Pointers& pointers);

}  // namespace kernels::gpu::cudnn
