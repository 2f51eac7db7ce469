// The product of gemm.hpp for an A with many zeros, such as a ReLU leaves. It takes one row of A at a time
// and visits only the steps at which that row is not zero, while a block of B stays in the first-level cache.
// It adds the same terms in the same order as the dense microkernel, so the two give the same bits.
#pragma once

#include "microkernels/gemm.hpp"

namespace kernels::cpu {

// Which elements of A lie side by side in memory, so that one vector tests them for zeros.
struct Neighbours {
  enum class Axis { steps, rows };

  Axis axis;
  int64_t count;  // the steps or the rows come in runs of this many
};

// The elements from one panel to the next, in three of a Gemm's operands.
struct PanelStrides {
  int64_t b, c, start;
};

// A float32 product with several panels of B and C, each of `first.vectors` whole vectors. The steps must be
// evenly spaced in B, and where they are neighbours, one row of a panel apart.
struct SparseGemm {
  Gemm first;
  int64_t panels;
  PanelStrides strides;
  Neighbours neighbours;
  std::byte* partial_sums;  // with room for tuning::kSparseRows rows of all panels
};

struct SparseGemmConfig {
  int64_t most_vectors = 0;  // of all panels together; 0 if the instruction set has no such kernel
  // Needs panels of NR or NR - 1, and at most kLongestGemmRound steps.
  void (*multiply)(const SparseGemm&) = nullptr;
  // Estimates from a sample which share of A is not zero. Runs must be at least one vector long.
  double (*density)(const Gemm&, Neighbours) = nullptr;
};

SparseGemmConfig sparse_gemm_config();

}  // namespace kernels::cpu
