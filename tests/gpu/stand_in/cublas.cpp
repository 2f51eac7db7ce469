// The real cuBLASLt keeps the descriptors. Its handle, its heuristics and the product, which need a card, are
// ours.
#include <cublasLt.h>

#include <stdexcept>
#include <string_view>

#include "gpu/stand_in/convolution.hpp"
#include "gpu/stand_in/stand_in.hpp"

struct cublasLtContext {
  int device;
};

namespace kernels::gpu::stand_in {
namespace {

template <class Value, class Get, class Descriptor, class Name>
Value attribute(Get get, Descriptor descriptor, Name name) {
  Value value{};
  size_t written = 0;
  if (get(descriptor, name, &value, sizeof value, &written) != CUBLAS_STATUS_SUCCESS)
    throw std::logic_error("cuBLASLt was given a wrong descriptor");
  return value;
}

// Column-major matrices as a tensor [batch, rows, columns], after their transposition.
DescribedTensor described(cublasLtMatrixLayout_t layout, const void* data, bool is_transposed,
                          uint64_t alignment) {
  const auto wide = [&](auto name) {
    return attribute<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, name);
  };
  const auto narrow = [&](auto name) {
    return attribute<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, name);
  };
  const int32_t type = narrow(CUBLASLT_MATRIX_LAYOUT_TYPE);
  DescribedTensor tensor{
      type == CUDA_R_16F    ? CUDNN_DATA_HALF
      : type == CUDA_R_16BF ? CUDNN_DATA_BFLOAT16
      : type == CUDA_R_32F  ? CUDNN_DATA_FLOAT
                            : CUDNN_DATA_DOUBLE,
      {narrow(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), wide(CUBLASLT_MATRIX_LAYOUT_ROWS),
       wide(CUBLASLT_MATRIX_LAYOUT_COLS)},
      {wide(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), 1, wide(CUBLASLT_MATRIX_LAYOUT_LD)},
      const_cast<void*>(data)};
  if (is_transposed) {
    std::swap(tensor.shape[1], tensor.shape[2]);
    std::swap(tensor.strides[1], tensor.strides[2]);
  }
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0 || !is_on_current_device(data, tensor.bytes()))
    throw std::logic_error("cuBLASLt was given a wrong pointer");
  return tensor;
}

cublasStatus_t create_handle(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext{current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

// The algorithm remembers the alignment that it was promised.
cublasStatus_t choose_algorithm(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                cublasLtMatmulPreference_t preference, int,
                                cublasLtMatmulHeuristicResult_t* results, int* found) {
  results->algo.data[0] = attribute<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference,
                                              CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* one,
                        const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                        cublasLtMatrixLayout_t b_layout, const void*, const void*, cublasLtMatrixLayout_t,
                        void* d_data, cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm,
                        void*, size_t, cudaStream_t stream) {
  const auto setting = [&](auto name) {
    return attribute<int32_t>(cublasLtMatmulDescGetAttribute, product, name);
  };
  const DescribedTensor a =
      described(a_layout, a_data, setting(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T, algorithm->data[0]);
  const DescribedTensor b =
      described(b_layout, b_data, setting(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T, algorithm->data[0]);
  const DescribedTensor d = described(d_layout, d_data, false, algorithm->data[0]);
  const double factor = setting(CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_64F
                            ? *static_cast<const double*>(one)
                            : *static_cast<const float*>(one);
  if (handle->device != current_device() || a.shape[2] != b.shape[1] || a.shape[0] != b.shape[0] ||
      d.shape != std::vector{a.shape[0], a.shape[1], b.shape[2]})
    return CUBLAS_STATUS_INVALID_VALUE;
  const cudaError_t status = enqueue(stream, [=] {
    d.with_elements([&]<class T>(T*) {
      const auto at = [](const DescribedTensor& tensor, int64_t i, int64_t row, int64_t column) -> T& {
        return static_cast<T*>(
            tensor.data)[i * tensor.strides[0] + row * tensor.strides[1] + column * tensor.strides[2]];
      };
      for (int64_t element = 0; element < d.shape[0] * d.shape[1] * d.shape[2]; ++element) {
        const int64_t row = element % d.shape[1], column = element / d.shape[1] % d.shape[2],
                      i = element / d.shape[1] / d.shape[2];
        double sum = 0;
        for (int64_t k = 0; k < a.shape[2]; ++k)
          sum += static_cast<double>(at(a, i, row, k)) * static_cast<double>(at(b, i, k, column));
        at(d, i, row, column) = static_cast<T>(factor * sum);
      }
    });
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace

void* cublas_function(const char* name, void* real) {
  const auto is = [&](std::string_view wanted) { return name == wanted; };
  if (is("cublasLtCreate")) return reinterpret_cast<void*>(&create_handle);
  if (is("cublasLtMatmulAlgoGetHeuristic")) return reinterpret_cast<void*>(&choose_algorithm);
  return is("cublasLtMatmul") ? reinterpret_cast<void*>(&multiply) : real;
}

}  // namespace kernels::gpu::stand_in
