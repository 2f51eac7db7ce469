// cuBLASLt, which multiplies matrices.
#pragma once

#include <cublasLt.h>

#include <string>

namespace kernels::gpu::cublas {

struct Library {
  decltype(&cublasLtGetStatusString) status_text;
  decltype(&cublasLtCreate) create_handle;
  decltype(&cublasLtMatmulDescInit_internal) init_product;
  decltype(&cublasLtMatmulDescSetAttribute) set_product;
  decltype(&cublasLtMatrixLayoutInit_internal) init_matrices;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_matrices;
  decltype(&cublasLtMatmulPreferenceInit_internal) init_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) choose_algorithm;
  decltype(&cublasLtMatmul) multiply;
};

// Throws KERNELS_DECLINED, with the reason, unless it is there.
const Library& library();

// That reason, for the backend's description; empty if it is there.
std::string describe_absence();

// The current device's handle, which any thread may use. It lasts as long as the process.
cublasLtHandle_t handle_of(int32_t device);

// Throws unless the status is success: KERNELS_DECLINED for "not supported".
void check(cublasStatus_t status, const char* action);

}  // namespace kernels::gpu::cublas
