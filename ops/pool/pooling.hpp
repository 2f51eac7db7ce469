// Shared by the pooling ops and their passes.
#pragma once

#include "ops/window.hpp"

namespace kernels::ops {

inline constexpr KernelsAttrSpec kExclusive =
    attr_spec("exclusive", KERNELS_ATTR_BOOL, "true", "An average leaves the padding out of its divisor.");
inline constexpr KernelsAttrSpec kNormType =
    attr_spec("norm_type", KERNELS_ATTR_FLOAT, "2", "The p of the Lp norm.");
inline constexpr KernelsAttrSpec kRandomU =
    attr_spec("random_u", KERNELS_ATTR_FLOAT, "0",
              "Places the fractional windows; in [0, 1), where 0 draws one per run.");

inline constexpr KernelsTensorSpec kPoolInput = tensor_spec("x", "[N, C, spatial...]", kImage);
inline constexpr KernelsTensorSpec kPooled = tensor_spec("out", "One value per window.", kImage);
inline constexpr KernelsTensorSpec kMask =
    tensor_spec("mask", "int32 or int64: each maximum's flat position in its plane.", kImage | kIndex);
inline constexpr std::array kMaskRules{plugin::dtypes_rule("mask", {DType::int32}),
                                       plugin::dtypes_rule("mask", {DType::int64}, 1)};
inline constexpr KernelsTensorSpec kPooledGrad = tensor_spec("out_grad", "The gradient of out.", kImage);
inline constexpr KernelsTensorSpec kPoolInputGrad = tensor_spec("x_grad", "The gradient of x.", kImage);
inline constexpr KernelsTensorSpec kShapeOfInput =
    tensor_spec("x", "[N, C, spatial...]", kImage | kShapeOnly);

// Every tensor of a pooling call has one of two shapes, each named by a letter.
struct PoolingShapes {
  Shape x;  // 'x'
  Shape y;  // 'y'; 'm' is a mask of that shape

  // Checks the call's inputs against one letter each, and gives the shapes of the outputs' letters.
  Results match(const Call& call, std::string_view inputs, std::string_view outputs) const;
};

// Refuses axes that a window of this kind cannot have: "sliding", "adaptive" or "fractional".
void check_window(std::string_view window, const Axes& axes);
void check_norm_type(const Call& call);

}  // namespace kernels::ops
