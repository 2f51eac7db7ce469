// The factories of the pooling kernels.
#pragma once

#include "platform/kernel.hpp"

namespace kernels::cpu {

// Every forward pass, and the gradients of the average and of Lp.
KernelPtr make_pool(const Problem& problem);
Offer make_pool_spread(const Problem& problem);
Offer make_pool_max_grad(const Problem& problem);
KernelPtr make_pool_mask_grad(const Problem& problem);
KernelPtr make_index_scatter(const Problem& problem);
KernelPtr make_index_gather(const Problem& problem);

}  // namespace kernels::cpu
