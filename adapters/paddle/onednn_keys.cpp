// The convolutions of a graph that runs on oneDNN, as predictors do by default. Paddle's passes have folded
// batch norm into them, and fused bias, residual and activation.
#include <cmath>

#include "adapters/paddle/constant_filters.hpp"
#include "adapters/paddle/request.hpp"

namespace kernels::paddle {
namespace {

void convolve(Request& request, const char* op) {
  require(request.is("data_format", "NCHW") || request.is("data_format", "NCDHW"), "another data_format");
  require(!request.is("padding_algorithm", "SAME") || request.ints("dilations").product() == 1,
          "\"SAME\" with a dilation");
  if (View& bias = request.inputs[2]) {
    require(bias.is_dense(Layout::NCHW), "a bias that is a view");
    bias = {bias.data, kHost, bias.dtype, {bias.shape.product()}, {1}};
  }
  request.run_channels_last(op, plans_of(request.argument(1)).get());
}

// Our name for an activation of oneDNN's with these parameters.
const char* activation_of(std::string_view name, double alpha, double beta) {
  if (name.empty()) return "identity";
  if (name == "relu" || name == "leaky_relu") return alpha == 0 ? "relu" : "leaky_relu";
  if ((name == "relu6" || name == "clip") && alpha == 0 && beta == 6) return "relu6";
  if (name == "hard_swish" && std::abs(6 * alpha - 1) < 1e-6 && beta == 0.5) return "hardswish";
  if (name == "swish" && alpha == 1) return "swish";
  if (name == "gelu" || name == "gelu_erf") return "gelu";
  require(name == "sigmoid" || name == "tanh", "an activation that we lack");
  return name == "tanh" ? "tanh" : "sigmoid";
}

void fused(Request& request) {
  constexpr size_t kDataType = 10, kHasResidual = 12, kAlpha = 15, kBeta = 16;
  require(request.argument(kDataType).text == std::string_view("float32"), "oneDNN is to convert the dtype");
  if (request.argument(kHasResidual).integer == 0) request.inputs[3] = {};
  const double alpha = request.argument(kAlpha).real;
  request.set(
      attr("activation", activation_of(request["activation"].text, alpha, request.argument(kBeta).real)));
  request.set(attr("fuse_alpha", alpha));
  convolve(request, request.inputs[0].rank() == 5 ? "fused_conv3d_add_act" : "fused_conv2d_add_act");
}

// These also serve training under FLAGS_use_onednn.
void plain(Request& request) { convolve(request, request.inputs[0].rank() == 5 ? "conv3d" : "conv2d"); }
void transposed(Request& request) { convolve(request, "conv2d_transpose"); }

constexpr std::array<const char*, 10> kFused{
    "strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format", nullptr, "activation"};

constexpr Kernel kOnednnKernels[] = {
    {"fused_conv2d", "TTttLLSLISSSBBO", kFused, fused},
    {"fused_conv3d", "TTttLLSLISSSBBO", kFused, fused},
    {"conv2d", "TTLLSLISO", kConv2dAttrs, plain},
    {"conv3d", "TTLLSILSO", kConvAttrs, plain},
    {"depthwise_conv2d", "TTLLSILSO", kConvAttrs, plain},
    {"conv2d_transpose", "TTLLLLSILSO", kTransposedAttrs, transposed},
    {"conv2d_transpose_bias", "TTtLLLLSILSO", kTransposedAttrs, transposed},
};

}  // namespace

std::span<const Kernel> onednn_kernels() { return kOnednnKernels; }

}  // namespace kernels::paddle
