// How a batch of products C = A B is computed, and cut into tiles of C and blocks of the inner axis.
#pragma once

#include <kernels/passes.hpp>

#include "gemm/weight_panels.hpp"

namespace kernels::cpu::matmul {

enum class Method {
  panels,  // B is packed for the GEMM microkernel
  dots,    // these two are the thin products
  rows,
};

struct Plan {
  using Strides = plugin::MatrixProduct::Strides;

  // The most blocks that add to one total. More go through further levels of totals, for accuracy.
  static constexpr int64_t kMostBlocks = 32;

  explicit Plan(const plugin::Problem& problem);

  int64_t tile_elements() const { return rows.size * columns.size; }
  std::string description() const;

  // A thin product whose short side is the right one is computed transposed, with the inputs exchanged.
  bool exchanges;
  int64_t batch;
  Strides a, b, c;
  Method method;
  bool paired;
  WeightPanels panels;
  Tiling rows, columns, depth;
  int64_t group_rows;     // of A, which are multiplied together
  bool packs_a, packs_b;  // in each run
  // Whether a tile is summed in the workspace, where threads may share its blocks, and then stored.
  bool is_staged;
  int64_t levels = 0;  // of further totals
  double cost;         // in the units of ParallelLoop

 private:
  Plan(const plugin::Problem& problem, const plugin::MatrixProduct& product);
  void cut_tiles(int threads, int64_t most_rows, int64_t most_columns, int64_t granule);
};

}  // namespace kernels::cpu::matmul
