// Multiplies A by a few neighbouring panels. A sample of A decides in each call whether the zeros in it are
// skipped, which changes no bit of the result.
#pragma once

#include "gemm/weight_panels.hpp"
#include "microkernels/sparse_gemm.hpp"

namespace kernels::cpu {

class PanelProducts {
 public:
  // The panels must outlive this.
  PanelProducts(const WeightPanels& panels, bool paired, PanelStrides strides);

  // The panels that one call should be given.
  int64_t at_once() const { return std::max<int64_t>(sparse_panels_, 1); }
  // The size of a worker's buffer, for products of at most this many rows.
  int64_t buffer_bytes(int64_t rows) const;
  // `first` is the product with the first of the panels, and need not have its `vectors`.
  void multiply(const Gemm& first, Range panels, Neighbours neighbours, std::byte* buffer) const;
  Gemm product_with(Gemm first, Range panels, int64_t panel) const;
  GemmFunction dense() const { return dense_; }

 private:
  const WeightPanels& panels_;
  GemmFunction dense_;
  SparseGemmConfig sparse_;
  PanelStrides strides_;
  int64_t sparse_panels_;
};

}  // namespace kernels::cpu
