// The loop that measures a core's peak, for the floor of `kernelctl bench` and of the benchmark.
#pragma once

namespace kernels::peak {

// Keeps this core's widest float32 multipliers busy for a few milliseconds, and returns the FLOPs that it
// did.
double multiply_add_widest(bool allow_avx512);

}  // namespace kernels::peak
