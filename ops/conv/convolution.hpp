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

// The passes that apply a convolution in one direction: alone, with a bias, with a residual and an activation
// too, and with programs.
struct ApplyPasses {
  const char* plain;
  const char* with_bias;
  const char* fused;
  const char* with_programs;
};
inline constexpr ApplyPasses kForwardPasses{"conv_forward", "conv_forward_bias", "conv_forward_add_act",
                                            "conv_forward_program"};
inline constexpr ApplyPasses kAdjointPasses{"conv_input_grad", "conv_input_grad_bias",
                                            "conv_input_grad_add_act", "conv_input_grad_program"};

// Emits the convolution of a call's first two inputs, plus its third if that is present.
void emit_convolution(const ApplyPasses& passes, const Call& call, const Value& out, const Attrs& attrs,
                      Lowering& lowering);

inline constexpr auto kPassInput = tensor_spec("input", "[N, in_channels, input_size...]", kImage);
inline constexpr auto kPassOut = tensor_spec("out", "[N, out_channels, output_size...]", kImage);
inline constexpr auto kPassFilter =
    tensor_spec("filter", "[out_channels, in_channels / groups, kernel_size...]", kFilter);
inline constexpr auto kPassBias = tensor_spec("bias", "One value per channel of the output.");
inline constexpr auto kPassOutGrad = tensor_spec("out_grad", kPassOut.doc, kImage);
inline constexpr auto kPassInputGrad = tensor_spec("input_grad", kPassInput.doc, kImage);
inline constexpr auto kPassFilterGrad = tensor_spec("filter_grad", kPassFilter.doc, kFilter, 1);

// The shapes that a pass's attributes describe.
ConvolutionShapes pass_shapes(Call& call);
// Adds a pass, after giving it the attributes of a convolution's geometry before its own.
void add_convolution_pass(OpTable& table, plugin::Direction direction, Op op);
void add_program_passes(OpTable& table);

}  // namespace kernels::ops
