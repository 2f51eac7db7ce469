// The elementwise programs that the GPU's epilogue can run: activation(x + bias + residual), or any part of
// it.
#pragma once

#include <kernels/program.hpp>

namespace kernels::gpu {

// In the order of kActivationFunctions, after the identity.
enum class Activation { identity, relu, relu6, sigmoid, tanh, leaky_relu, swish, hardswish, gelu };
inline constexpr std::array<std::string_view, 8> kActivationFunctions{
    "relu", "relu6", "sigmoid", "tanh", "leaky_relu", "swish", "hardswish", "gelu"};

struct PostSteps {
  static constexpr size_t kAbsent = KERNELS_MAX_TENSORS;

  // Declines a program of another form. A problem without one has no steps.
  explicit PostSteps(const plugin::Problem& problem) {
    if (problem.program() == nullptr) return;
    const std::optional<plugin::Chain> chain = plugin::Chain::of(*problem.program());
    plugin::require(chain.has_value(), "needs a program that is one chain of functions");
    for (const auto& [function, operand] : chain->links) {
      plugin::require(activation == Activation::identity, "needs a program that ends with its activation");
      if (function == "add") {
        size_t& input = operand->kind == KERNELS_INSTRUCTION_CHANNEL ? bias : residual;
        plugin::require(input == kAbsent && operand->kind != KERNELS_INSTRUCTION_CONSTANT,
                        "adds one bias and one residual at most");
        input = operand->input;
        continue;
      }
      const auto* found = std::ranges::find(kActivationFunctions, function);
      plugin::require(found != kActivationFunctions.end(), "lacks a function of the program");
      activation = static_cast<Activation>(found - kActivationFunctions.begin() + 1);
      if (operand != nullptr) slope = operand->constant;
    }
  }

  bool has_residual() const { return residual != kAbsent; }
  bool empty() const { return bias == kAbsent && !has_residual() && activation == Activation::identity; }

  size_t bias = kAbsent;  // these two are numbers of inputs
  size_t residual = kAbsent;
  Activation activation = Activation::identity;
  double slope = 0;  // of leaky_relu
};

}  // namespace kernels::gpu
