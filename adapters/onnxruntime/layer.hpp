// A chain of nodes, translated to our ops.
#pragma once

#include "adapters/onnxruntime/context.hpp"
#include "adapters/onnxruntime/fusion.hpp"

namespace kernels::onnx {

// A layer's inputs, as ONNX Runtime holds them: those of its first node, and then a convolution's residual.
inline constexpr size_t kResidual = 5, kMostInputs = kResidual + 1;
using Inputs = std::array<View, kMostInputs>;

class Layer {
 public:
  virtual ~Layer() = default;
  // Several threads may call it at once.
  virtual void run(const Context& context, const Inputs& inputs) = 0;
  // For a trial with an image whose channels the graph does not tell.
  virtual int64_t usual_channels(const Inputs& /*inputs*/) const { return 1; }
  // For a trial with an image of unknown size: what the window covers on an axis, counted from the last.
  virtual int64_t window_span(size_t /*axis*/) const { return 1; }
};

// Each declines attributes on which we would differ from ONNX Runtime. The head's first input has
// this many spatial axes, from 1 to 3.
std::unique_ptr<Layer> make_convolution(const Chain& chain, size_t axes);
std::unique_ptr<Layer> make_pooling(const Chain& chain, size_t axes);
std::unique_ptr<Layer> make_norm(const Chain& chain, size_t axes);

}  // namespace kernels::onnx
