// The translations of ONNX's ops. Each declines a node on which we would differ from ONNX Runtime.
#pragma once

#include "adapters/common/graph/idioms.hpp"

namespace kernels::onnx {

using namespace adapters;

Translations convolutions();
Translations elementwise_ops();
Translations norms_and_sums();
Translations poolings();
Translations rearranging_ops();
Translations resizing_ops();

// Null for an op that we lack.
Translator translator_of(const HostNode& node);

// From the number that ONNX gives a type of element. It is `any` for one that we lack.
DType dtype_of(int64_t type);
// A list that later opsets take as an input, and earlier ones as an attribute.
Numbers input_or_attribute(Builder& builder, const HostNode& node, size_t input, const char* attribute);

}  // namespace kernels::onnx
