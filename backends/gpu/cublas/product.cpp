#include "cublas/product.hpp"

#include "common/device.hpp"
#include "common/traits.hpp"

namespace kernels::gpu::cublas {
namespace {

// NVIDIA advises this much for Hopper. An algorithm takes only what it needs of it, and most take none.
constexpr size_t kMostWorkspace = size_t{32} << 20;

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::float16) return CUDA_R_16F;
  if (dtype == DType::bfloat16) return CUDA_R_16BF;
  return dtype == DType::float32 ? CUDA_R_32F : CUDA_R_64F;
}

template <class Set, class Descriptor, class Name, class Value>
void set(Set setter, Descriptor& descriptor, Name name, const Value& value) {
  check(setter(&descriptor, name, &value, sizeof value), "setting an attribute");
}

// A row-major [batch, rows, columns] tensor, of which `count` matrices are used.
void describe(cublasLtMatrixLayoutOpaque_t& layout, const DLTensor& tensor, int64_t count) {
  const int64_t rows = tensor.shape[1], columns = tensor.shape[2];
  require(std::max({count, rows, columns}) <= INT32_MAX, "needs extents below 2^31");
  check(library().init_matrices(&layout, sizeof layout, data_type(from_dlpack(tensor.dtype)), columns, rows,
                                columns),
        "describing a matrix");
  if (count == 1) return;
  set(library().set_matrices, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(count));
  set(library().set_matrices, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      tensor.shape[0] > 1 ? rows * columns : 0);
}

}  // namespace

Product::Product(const Problem& problem) {
  const plugin::MatrixProduct product(problem);
  const bool is_double = problem.dtype() == DType::float64;
  const bool uses_tf32 = problem.dtype() == DType::float32 && problem.raw().allow_tf32 != 0;
  const cublasComputeType_t arithmetic = is_double   ? CUBLAS_COMPUTE_64F
                                         : uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
  check(library().init_product(&product_, sizeof product_, arithmetic, is_double ? CUDA_R_64F : CUDA_R_32F),
        "describing a product");
  set(library().set_product, product_, CUBLASLT_MATMUL_DESC_TRANSA,
      product.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(library().set_product, product_, CUBLASLT_MATMUL_DESC_TRANSB,
      product.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(first_, problem.input(1), product.batch);
  describe(second_, problem.input(0), product.batch);
  describe(result_, problem.output(0), product.batch);

  const DeviceScope scope(problem.raw().device.device_id);
  handle_ = handle_of(problem.raw().device.device_id);
  usual_ = choose_algorithm(kAccessBytes, std::min(problem.raw().workspace_limit, kMostWorkspace));
  spare_ = choose_algorithm(size_of(problem.dtype()), usual_.workspaceSize);
}

cublasLtMatmulHeuristicResult_t Product::choose_algorithm(uint32_t alignment, size_t workspace_limit) {
  cublasLtMatmulPreferenceOpaque_t preference;
  check(library().init_preference(&preference, sizeof preference), "describing a preference");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    set(library().set_preference, preference, name, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_limit});
  // The other schemes round the parts of a split sum to the result's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(name, alignment);
  cublasLtMatmulHeuristicResult_t chosen{};
  int found = 0;
  check(library().choose_algorithm(handle_, &product_, &first_, &second_, &result_, &result_, &preference, 1,
                                   &chosen, &found),
        "choosing an algorithm");
  require(found > 0, "cuBLASLt has no algorithm for it");
  return chosen;
}

void Product::run(const Run& run) const {
  static constexpr float kOne = 1;
  static constexpr double kWideOne = 1, kZero = 0;  // the bits of 0 serve both types
  const void* one = run.problem().dtype() == DType::float64 ? static_cast<const void*>(&kWideOne) : &kOne;
  const auto& chosen =
      alignment_of({run.input(0), run.input(1), run.output(0)}) == kAccessBytes ? usual_ : spare_;
  const DeviceScope scope(Queue::of(run).device);
  check(library().multiply(handle_, &product_, one, run.input(1), &first_, run.input(0), &second_, &kZero,
                           run.output(0), &result_, run.output(0), &result_, &chosen.algo, run.workspace(),
                           chosen.workspaceSize, static_cast<cudaStream_t>(run.stream())),
        "multiplying");
}

}  // namespace kernels::gpu::cublas
