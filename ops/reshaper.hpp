// Gives a lowering its tensors under other shapes: as views where their strides allow, and otherwise through
// row-major copies in the workspace.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

Value row_major_temporary(Lowering& lowering, const Shape& shape, DType dtype);

class Reshaper {
 public:
  explicit Reshaper(Lowering& lowering) : lowering_(lowering) {}

  // Both keep an absent tensor absent.
  MaybeValue input(const MaybeValue& tensor, const Shape& shape);
  MaybeValue output(const MaybeValue& tensor, const Shape& shape);
  // Copies the results that went to the workspace into their outputs.
  void finish();

 private:
  Lowering& lowering_;
  std::vector<std::pair<Value, Value>> staged_;  // each copy, and its output
};

}  // namespace kernels::ops
