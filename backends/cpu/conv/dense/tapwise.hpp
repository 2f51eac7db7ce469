// The forward pass and the input gradient, one tap at a time.
#pragma once

#include "conv/layer.hpp"

namespace kernels::cpu::dense {

// For one group.
struct TapwiseWork {
  double rows;                             // of all products together
  double products;                         // that have any row
  double longest_sum;                      // the most products that add to one target
  std::array<double, 3> row_lengths = {};  // the mean count of a product's positions along each axis
};

TapwiseWork tapwise_work(const Layer& layer, Columns columns);

// Columns::runs needs an input gradient that is not dilated along the width.
KernelPtr make_tapwise(const Layer& layer, Columns columns);

}  // namespace kernels::cpu::dense
