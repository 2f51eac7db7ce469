// All three passes one tap at a time, with vectors along the rows of each channel's plane.
#pragma once

#include "conv/layer.hpp"
#include "gemm/grid.hpp"

namespace kernels::cpu::dense {

// A task is a box of targets in one group.
struct RowwiseBlocking {
  Grid grid;
  double cycles;  // of all tasks of one group
  double scratch_bytes;
};

RowwiseBlocking choose_rowwise_blocking(const Layer& layer);
KernelPtr make_rowwise(const Layer& layer, const RowwiseBlocking& blocking);

}  // namespace kernels::cpu::dense
