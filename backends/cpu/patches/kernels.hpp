#pragma once

#include <kernels/passes.hpp>

#include "platform/kernel.hpp"

namespace kernels::cpu {

KernelPtr make_image_to_columns(const Problem& problem);
KernelPtr make_columns_to_image(const Problem& problem);
// Its part for patches that abut. Null for any others.
KernelPtr make_place_patches(const plugin::Patches& patches, int threads);
// Their part for small planes with few patches to a row. Null for any others, and for a fold that has sums.
KernelPtr make_patch_lookup(const plugin::Patches& patches, bool folds, int threads);

}  // namespace kernels::cpu
