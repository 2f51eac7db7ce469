#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// pool_max, pool_avg, pool_lp, pool_avg_grad and pool_lp_grad.
KernelPtr make_pool(const Problem& problem);
// Those five and pool_max_grad, for 3x3 windows.
KernelPtr make_pool_square(const Problem& problem);
KernelPtr make_global_average_grad(const Problem& problem);
// pool_avg_grad and pool_max_grad, for windows that hold each input once.
KernelPtr make_pool_spread(const Problem& problem);
KernelPtr make_pool_max_grad(const Problem& problem);
KernelPtr make_pool_mask_grad(const Problem& problem);
KernelPtr make_index_scatter(const Problem& problem);
KernelPtr make_index_gather(const Problem& problem);

// What `make` gives for pool_max or pool_mask_grad with an int32 mask, adapted to the problem's int64 one.
KernelPtr with_wide_mask(const Problem& problem, KernelPtr (*make)(const Problem&));

}  // namespace kernels::cpu
