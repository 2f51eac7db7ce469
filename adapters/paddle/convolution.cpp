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

constexpr std::array kPlain2d{"strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format"};
constexpr std::array kPlain{"strides", "paddings", "padding_algorithm", "groups", "dilations", "data_format"};
constexpr std::array kTransposed{"strides",           "paddings", "output_padding", "output_size",
                                 "padding_algorithm", "groups",   "dilations",      "data_format"};

constexpr Kernel kKernels[] = {
    {"conv2d", "TTLLSLISO", kPlain2d, convolve},
    {"conv2d_grad", "TTTLLSLISOO", kPlain2d, convolve},
    {"conv2d_double_grad", "TTTttLLSLISOOO", kPlain2d, convolve},
    {"conv3d", "TTLLSILSO", kPlain, convolve},
    {"conv3d_grad", "TTTLLSILSOO", kPlain, convolve},
    {"conv3d_double_grad", "TTTttLLSILSOOO", kPlain, convolve},
    {"depthwise_conv2d", "TTLLSILSO", kPlain, convolve},
    {"depthwise_conv2d_grad", "TTTLLSILSOO", kPlain, convolve},
    {"conv2d_transpose", "TTLLLLSILSO", kTransposed, convolve_transposed},
    {"conv2d_transpose_grad", "TTTLLLLSILSOO", kTransposed, convolve_transposed},
    {"conv3d_transpose", "TTLLLLSILSO", kTransposed, convolve_transposed},
    {"conv3d_transpose_grad", "TTTLLLLSILSOO", kTransposed, convolve_transposed},
    {"depthwise_conv2d_transpose", "TTLLLLSILSO", kTransposed, convolve_transposed},
    {"depthwise_conv2d_transpose_grad", "TTTLLLLSILSOO", kTransposed, convolve_transposed},
};

}  // namespace

std::span<const Kernel> convolution_kernels() { return kKernels; }

}  // namespace kernels::paddle
