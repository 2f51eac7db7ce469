#include "ops/reshaper.hpp"

namespace kernels::ops {

Value row_major_temporary(Lowering& lowering, const Shape& shape, DType dtype) {
  return *lowering.temporary({dtype, {checked_product(shape)}, {1}}, dtype).reshaped(shape);
}

MaybeValue Reshaper::input(const MaybeValue& tensor, const Shape& shape) {
  if (!tensor) return {};
  if (MaybeValue view = tensor->reshaped(shape)) return view;
  const Value copy = row_major_temporary(lowering_, tensor->shape, tensor->dtype);
  lowering_.emit("strided_copy", {tensor}, {copy}, {});
  return copy.reshaped(shape);
}

MaybeValue Reshaper::output(const MaybeValue& tensor, const Shape& shape) {
  if (!tensor) return {};
  if (MaybeValue view = tensor->reshaped(shape)) return view;
  return staged_.emplace_back(row_major_temporary(lowering_, tensor->shape, tensor->dtype), *tensor)
      .first.reshaped(shape);
}

void Reshaper::finish() {
  for (const auto& [copy, output] : staged_) lowering_.emit("strided_copy", {copy}, {output}, {});
  staged_.clear();
}

}  // namespace kernels::ops
