// Shared by the convolution ops and their passes.
#pragma once

#include "ops/window.hpp"

namespace kernels::ops {

// Every tensor of a convolution call has one of five shapes, each named by a letter.
struct ConvolutionShapes {
  Shape x;  // 'x'; 'a' is a bias on it
  Shape w;  // 'w'
  Shape y;  // 'y'; 'b' is a bias on it

  // Checks the call's inputs against one letter each, and gives the shapes of the outputs' letters.
  Results match(const Call& call, std::string_view inputs, std::string_view outputs) const;
};

}  // namespace kernels::ops
