// Nearest and linear resampling. Paddle's kernels take x, three ways to give the size as tensors, and for a
// gradient out_grad.
#include "adapters/paddle/request.hpp"

namespace kernels::paddle {
namespace {

constexpr std::array kSizes{"out_d", "out_h", "out_w"};

void resample(Request& request, bool is_gradient) {
  require(request.argument(1).tensor == nullptr && request.argument(2).count == 0 &&
              request.argument(3).tensor == nullptr,
          "a size that is given as a tensor");
  request.inputs = {request.inputs[0], is_gradient ? request.inputs[3] : kAbsent};
  const Ints in = request.inputs[0].shape, out = is_gradient ? request.inputs[1].shape : request.shape_of(0);
  require(in != out, "an image whose extents stay");
  const size_t first_axis = std::string_view(request["data_format"].text).ends_with('C') ? 1 : 2;
  for (size_t axis = first_axis; axis + 2 < first_axis + in.size(); ++axis)
    require(out[axis] > 1, "an extent of 1");
  // A scale wins over the sizes, and a size of an axis that the image lacks means nothing.
  for (size_t i = 0; i < kSizes.size(); ++i) {
    if (request["scale"].count > 0 || i + in.size() < 5) request.unset(kSizes[i]);
  }
  request.run();
}

void forward(Request& request) { resample(request, false); }
void gradient(Request& request) { resample(request, true); }

constexpr std::array<const char*, 8> kAttrs{"data_format", "out_d", "out_h",         "out_w",
                                            "scale",       nullptr, "align_corners", "align_mode"};

constexpr Kernel kResamplingKernels[] = {
    {"nearest_interp", "TtVtSIIIRSBIO", kAttrs, forward, kLeastScalar},
    {"nearest_interp_grad", "TtVtTSIIIRSBIO", kAttrs, gradient, kLeastScalar},
    {"linear_interp", "TtVtSIIIRSBIO", kAttrs, forward, kLeastScalar},
    {"linear_interp_grad", "TtVtTSIIIRSBIO", kAttrs, gradient, kLeastScalar},
    {"bilinear_interp", "TtVtSIIIRSBIO", kAttrs, forward, kLeastScalar},
    {"bilinear_interp_grad", "TtVtTSIIIRSBIO", kAttrs, gradient, kLeastScalar},
    {"trilinear_interp", "TtVtSIIIRSBIO", kAttrs, forward, kLeastScalar},
    {"trilinear_interp_grad", "TtVtTSIIIRSBIO", kAttrs, gradient, kLeastScalar},
};

}  // namespace

std::span<const Kernel> resampling_kernels() { return kResamplingKernels; }

}  // namespace kernels::paddle
