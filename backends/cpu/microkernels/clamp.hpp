// The commonest epilogue, which the convolutions' microkernels apply while their sums are in registers.
#pragma once

namespace kernels::cpu {

// A NaN stays what it is.
struct Clamp {
  double least, most;
};

}  // namespace kernels::cpu
