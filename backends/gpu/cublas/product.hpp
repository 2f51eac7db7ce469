// The pass matrix_product on cuBLASLt.
#pragma once

#include <kernels/passes.hpp>

#include "common/launch.hpp"
#include "cublas/library.hpp"

namespace kernels::gpu::cublas {

// cuBLASLt's matrices are column-major, so it is asked for the transposed result: its first factor is our b.
class Product {
 public:
  explicit Product(const Problem& problem);

  size_t workspace_bytes() const { return std::max(usual_.workspaceSize, spare_.workspaceSize); }
  void run(const Run& run) const;

 private:
  cublasLtMatmulHeuristicResult_t choose_algorithm(uint32_t alignment, size_t workspace_limit);

  cublasLtHandle_t handle_;
  // These descriptors are plain data, which the library only reads once they are set.
  mutable cublasLtMatmulDescOpaque_t product_;
  mutable cublasLtMatrixLayoutOpaque_t first_, second_, result_;
  cublasLtMatmulHeuristicResult_t usual_;
  cublasLtMatmulHeuristicResult_t spare_;  // for a run whose tensors are not aligned to 16 bytes
};

}  // namespace kernels::gpu::cublas
