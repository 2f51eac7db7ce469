// Programs of one function on dense tensors, which most elementwise ops and their gradients are. Each step of
// the interpreter takes a dozen instructions for an element, and 16-bit numbers arrive faster than that.
#pragma once

#include "program/code.hpp"
#include "program/streams.hpp"

namespace kernels::gpu {

// The result is operation(x, y), where y is a second tensor or a constant, and may then be multiplied by the
// second tensor. `choose` stands for select(x, second tensor, constant).
struct OneFunction {
  // Nothing if the program has another form, or the streams are not all dense in one dtype of at most 32
  // bits.
  static std::optional<OneFunction> of(const Code& code, std::span<const Stream> streams, int64_t positions);

  // The tensors are those of the streams. Returns false, and does nothing, unless all are aligned.
  bool operator()(const Queue& queue, std::span<const void* const> data) const;

  DType dtype;
  int32_t positions;
  Operation operation;
  bool takes_constant = false;
  bool multiplies = false;
  float constant = 0;
  uint8_t first;  // the stream of x
};

}  // namespace kernels::gpu
