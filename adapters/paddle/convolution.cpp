// The convolutions and their gradients.
#include "adapters/paddle/request.hpp"

namespace kernels::paddle {
namespace {

void convolve(Request& request) {
  // With "SAME", Paddle resets the dilation.
  if (request.is("padding_algorithm", "SAME")) request.set(attr("dilations", int64_t{1}));
  request.run();
}

void convolve_transposed(Request& request) {
  require(!request.is("data_format", "NDHWC"), "Paddle reads \"NDHWC\" as channels first here");
  const Ints extra = request.ints("output_padding"), strides = request.ints("strides");
  for (size_t axis = 0; axis < std::min(extra.size(), strides.size()); ++axis) {
    require(extra[axis] < strides[axis], "an output_padding of a stride or more");
  }
  convolve(request);
}

constexpr Kernel kConvolutionKernels[] = {
    {"conv2d", "TTLLSLISO", kConv2dAttrs, convolve},
    {"conv2d_grad", "TTTLLSLISOO", kConv2dAttrs, convolve},
    {"conv2d_double_grad", "TTTttLLSLISOOO", kConv2dAttrs, convolve},
    {"conv3d", "TTLLSILSO", kConvAttrs, convolve},
    {"conv3d_grad", "TTTLLSILSOO", kConvAttrs, convolve},
    {"conv3d_double_grad", "TTTttLLSILSOOO", kConvAttrs, convolve},
    {"depthwise_conv2d", "TTLLSILSO", kConvAttrs, convolve},
    {"depthwise_conv2d_grad", "TTTLLSILSOO", kConvAttrs, convolve},
    {"conv2d_transpose", "TTLLLLSILSO", kTransposedAttrs, convolve_transposed},
    {"conv2d_transpose_grad", "TTTLLLLSILSOO", kTransposedAttrs, convolve_transposed},
    {"conv3d_transpose", "TTLLLLSILSO", kTransposedAttrs, convolve_transposed},
    {"conv3d_transpose_grad", "TTTLLLLSILSOO", kTransposedAttrs, convolve_transposed},
    {"depthwise_conv2d_transpose", "TTLLLLSILSO", kTransposedAttrs, convolve_transposed},
    {"depthwise_conv2d_transpose_grad", "TTTLLLLSILSOO", kTransposedAttrs, convolve_transposed},
};

}  // namespace

std::span<const Kernel> convolution_kernels() { return kConvolutionKernels; }

}  // namespace kernels::paddle
