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

// The passes that apply a convolution in one direction: alone, with a bias, and with all that can be fused.
struct ApplyPasses {
  const char* plain;
  const char* with_bias;
  const char* fused;
};
inline constexpr ApplyPasses kForwardPasses{"conv_forward", "conv_forward_bias", "conv_forward_add_act"};
inline constexpr ApplyPasses kAdjointPasses{"conv_input_grad", "conv_input_grad_bias",
                                            "conv_input_grad_add_act"};

// Emits the convolution of a call's first two inputs, plus its third if that is present.
void emit_convolution(const ApplyPasses& passes, const Call& call, const Value& out, const Attrs& attrs,
                      Lowering& lowering);

// `activation` and `fuse_alpha`.
AttrSpecs activation_attr_specs();

}  // namespace kernels::ops
