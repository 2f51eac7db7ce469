#include "gemm/panel_products.hpp"

namespace kernels::cpu {

PanelProducts::PanelProducts(const WeightPanels& panels, bool paired, PanelStrides strides)
    : panels_(panels),
      sparse_(sparse_gemm_config()),
      strides_(strides),
      sparse_panels_(paired ? 0 : panels.sparse_panels()) {
  const GemmConfig gemm = gemm_config(panels.gemm().dtype, paired);
  dense_ = panels.columns() == Columns::lanewise ? gemm.multiply_lanewise : gemm.multiply;
}

int64_t PanelProducts::buffer_bytes(int64_t rows) const {
  return panels_.gemm().bytes(std::min(rows, tuning::kSparseRows) * sparse_panels_ * panels_.nr());
}

Gemm PanelProducts::product_with(Gemm first, Range panels, int64_t panel) const {
  const int64_t bytes = panels_.gemm().bytes(panel - panels.begin);
  first.b += bytes * strides_.b;
  first.c += bytes * strides_.c / (first.rounds ? 2 : 1);
  if (first.residual != nullptr) first.residual += bytes * strides_.c;
  if (first.start != nullptr) first.start += bytes * strides_.start;
  first.vectors = panels_.vectors(panel);
  first.idle_lanes = panels_.idle_lanes(panel);
  return first;
}

void PanelProducts::multiply(const Gemm& first, Range panels, Neighbours neighbours,
                             std::byte* buffer) const {
  int64_t panel = panels.begin;
  if (sparse_panels_ > 0 && neighbours.count >= tuning::kLeastSparseRun &&
      std::ssize(first.rows) >= tuning::kLeastSparseRows &&
      std::ssize(first.steps) >= tuning::kLeastSparseRun && std::ssize(first.steps) <= kLongestGemmRound) {
    const int64_t whole = panels_.vectors(panels) / panels_.vectors(0), vectors = whole * panels_.vectors(0);
    if (vectors >= tuning::kLeastSparseVectors &&
        sparse_.density(first, neighbours) <
            tuning::most_sparse_density(vectors, neighbours.axis == Neighbours::Axis::rows)) {
      sparse_.multiply({product_with(first, panels, panel), whole, strides_, neighbours, buffer});
      panel += whole;
    }
  }
  for (; panel < panels.end; ++panel) dense_(product_with(first, panels, panel));
}

}  // namespace kernels::cpu
