// unfold and fold, and the gradients of slices. A slice itself is a view in eager mode.
#include "adapters/paddle/request.hpp"

namespace kernels::paddle {
namespace {

void fold(Request& request) {
  const Ints paddings = request.ints("paddings");
  require(paddings.size() == 4 && paddings[0] == paddings[2] && paddings[1] == paddings[3],
          "unequal padding");
  request.run();
}

void slice_grad(Request& request) {
  // Indexing gives a flag for each axis of the tensor, of which Paddle reads one for each axis that is
  // sliced.
  KernelsAttr flags = request["infer_flags"];
  flags.count = std::min(flags.count, request["axes"].count);
  request.set(flags);
  request.run("strided_slice_raw_grad");
}

constexpr std::array kFold{"output_sizes", "kernel_sizes", "strides", "paddings", "dilations"};
constexpr auto kUnfold = std::span(kFold).subspan<1>();
constexpr std::array kSlice{"axes", "starts", "ends", "infer_flags", "decrease_axis"};
constexpr std::array kStridedSlice{"axes", "starts", "ends", "strides"};

constexpr Kernel kCopyKernels[] = {
    {"unfold", "TLLLLO", kUnfold, as_it_comes},
    {"unfold_grad", "TTLLLLO", kUnfold, as_it_comes},
    {"fold", "TLLLLLO", kFold, fold},
    {"fold_grad", "TTLLLLLO", kFold, fold},
    {"slice_grad", "TTLLLLLO", kSlice, slice_grad},
    {"strided_slice_grad", "TTLLLLO", kStridedSlice, as_it_comes},
};

}  // namespace

std::span<const Kernel> copy_kernels() { return kCopyKernels; }

}  // namespace kernels::paddle
