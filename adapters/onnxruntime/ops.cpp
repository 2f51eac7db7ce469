#include "adapters/onnxruntime/ops.hpp"

#include <array>

namespace kernels::onnx {

Translator translator_of(const HostNode& node) {
  return find_translator(
      {convolutions(), elementwise_ops(), norms_and_sums(), poolings(), rearranging_ops(), resizing_ops()},
      node.op);
}

DType dtype_of(int64_t type) {
  using enum DType;
  constexpr std::array kDTypes{any,   float32, uint8,   int8, any, int16, int32, int64,   any,
                               bool_, float16, float64, any,  any, any,   any,   bfloat16};
  return type >= 0 && type < std::ssize(kDTypes) ? kDTypes[type] : any;
}

Numbers input_or_attribute(Builder& builder, const HostNode& node, size_t input, const char* attribute) {
  const Extents given = node.integers(attribute);
  return given.empty() ? builder.numbers(node.input(input)) : Numbers(given.begin(), given.end());
}

}  // namespace kernels::onnx
