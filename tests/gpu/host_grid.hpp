// Runs a grid of kernels that were compiled for the host.
#pragma once

#include <atomic>
#include <numeric>

#include "common/launch.hpp"

namespace kernels::gpu {

// Runs the last `blocks_to_run` blocks. Their warps and threads run in an order that changes with each
// launch, so a result that depends on it does not repeat.
inline void run_grid(const HostKernel& kernel, const void* functor, int64_t items, uint32_t blocks,
                     uint32_t blocks_to_run) {
  const int64_t teams_per_block = kernel.teams_per_block;
  static std::atomic<uint32_t> launches{0};
  const uint32_t seed = ++launches * 2654435761U;
  const uint64_t count = blocks_to_run * teams_per_block;
  uint64_t step = seed % count + 1;
  while (std::gcd(step, count) != 1) ++step;
  for (uint64_t i = 0; i < count; ++i) {
    const int64_t team = blocks * teams_per_block - 1 - static_cast<int64_t>((seed + i * step) % count);
    kernel.run_team(functor, team, items, seed);
  }
}

}  // namespace kernels::gpu
