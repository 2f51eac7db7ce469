// Shared by the convolution ops and their passes.
#pragma once

#include "ops/network.hpp"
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
[[gnu::cold]] void add_convolution_pass(OpTable& table, plugin::Direction direction, Op op);
[[gnu::cold]] void add_program_passes(OpTable& table);
// Gives an op with the tensors of conv_backward the operands, the sums and the programs of
// conv_backward_program.
[[gnu::cold]] void add_backward_programs(Op& op);
// With three tensors of the convolution's own, the operands of those passes fill KERNELS_MAX_TENSORS.
inline constexpr size_t kPrologueOperands = 6;
inline constexpr size_t kEpilogueOperands = 7;

// Lets a graph give the calls of a public convolution op a prologue and an epilogue.
[[gnu::cold]] void offer_attachments(Op& plain);
// Likewise for a gradient op, with a prologue for each of its two images.
[[gnu::cold]] void offer_gradient_attachments(Op& plain);
// Makes `attached` the op that the nodes of `plain` become. No registry lists it.
[[gnu::cold]] void add_attached_op(Op& plain, Op attached);
// Whether a node is a convolution with nothing but a bias.
bool is_plain_convolution(const Node& node);

// The map from x to x * scale + shift, with an entry for each channel.
struct Affine {
  std::vector<double> scale, shift;

  // Whether all entries are finite, and far from overflowing.
  bool is_moderate() const;
};

// The node that computes a value, if that is a convolution whose filter and bias could take a map.
const Node* foldable_convolution(const Rewriter& rewriter, ValueId value);
// Replaces the visited node, which applies `map` to the result of such a layer. Returns whether it could.
bool fold_into_convolution(const Node& layer, const Affine& map, Rewriter& rewriter);

}  // namespace kernels::ops
