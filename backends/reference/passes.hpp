// The reference backend: each pass as one plain function, written to be read. It takes any view, sums in
// double, rounds once, and spends time and memory freely.
#pragma once

#include <kernels/passes.hpp>

namespace kernels::reference {

using plugin::Run;

void elementwise(const Run& run);
void convert(const Run& run);

// It also serves its fused pass.
void reduce(const Run& run);
void softmax_forward(const Run& run);
void softmax_backward(const Run& run);
void matrix_product(const Run& run);

void resample(const Run& run);
void resample_grad(const Run& run);
void pad_copy(const Run& run);
void pad_fold(const Run& run);

// These three also serve their fused passes.
void conv_forward(const Run& run);
void conv_input_grad(const Run& run);
void conv_filter_grad(const Run& run);

void normalize(const Run& run);
void normalize_grad(const Run& run);

void pool_max(const Run& run);
void pool_max_grad(const Run& run);
void pool_mask_grad(const Run& run);
void pool_avg(const Run& run);
void pool_avg_grad(const Run& run);
void pool_lp(const Run& run);
void pool_lp_grad(const Run& run);

void image_to_columns(const Run& run);
void columns_to_image(const Run& run);

void index_scatter(const Run& run);
void index_gather(const Run& run);
void strided_copy(const Run& run);

}  // namespace kernels::reference
