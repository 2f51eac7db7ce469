// The kernels that rearrange elements. Slices and transpositions are views in eager mode, so only the
// gradients of slices are here.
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

// Paddle gives the axis as a number of any type.
int64_t set_axis(Request& request) {
  const auto axis = static_cast<int64_t>(request["axis"].real);
  request.set(attr("axis", axis));
  return axis < 0 ? axis + static_cast<int64_t>(request.inputs[0].rank()) : axis;
}

void concat(Request& request) {
  set_axis(request);
  request.run();
}

// Splits an input into the outputs, whose shapes Paddle has inferred.
void split_input(Request& request, size_t input, size_t outputs) {
  const int64_t axis = set_axis(request);
  Ints sections;
  for (size_t i = 0; i < outputs && require(request.wants(i), "a part that is not wanted"); ++i)
    sections.push_back(request.shape_of(i)[axis]);
  request.set(attr("sections", sections));
  request.inputs = {request.inputs[input]};
  request.run("split");
}

void split(Request& request) { split_input(request, 0, request.argument(3).count); }
void concat_grad(Request& request) {
  split_input(request, request.argument(0).count, request.argument(3).count);
}

void pad3d(Request& request) {
  require(request.inputs[0].rank() == 5, "an image that is not of rank 5");
  if (!request.is("mode", "constant")) request.unset("pad_value");
  request.run();
}

constexpr std::array<const char*, 2> kSplit{nullptr, "axis"};
constexpr std::array kShuffle{"upscale_factor", "data_format"};
constexpr std::array kPad{"paddings", "pad_value"};
constexpr std::array kPad3d{"paddings", "mode", "pad_value", "data_format"};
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
    {"concat", "VFO", kAxis, concat, kLeastVectorized},
    {"concat_grad", "VTFW", kAxis, concat_grad, kLeastVectorized},
    {"split", "TLFW", kSplit, split, kLeastVectorized},
    {"split_with_num", "TIFW", kSplit, split, kLeastVectorized},
    {"pixel_shuffle", "TISO", kShuffle, as_it_comes, kLeastScalar},
    {"pixel_shuffle_grad", "TISO", kShuffle, as_it_comes, kLeastScalar},
    {"pad", "TLFO", kPad, as_it_comes, kLeastScalar},
    {"pad_grad", "TLFO", kPad, as_it_comes, kLeastScalar},
    {"pad3d", "TLSFSO", kPad3d, pad3d, kLeastScalar},
    {"pad3d_grad", "TTLSFSO", kPad3d, pad3d, kLeastScalar},
};

}  // namespace

std::span<const Kernel> copy_kernels() { return kCopyKernels; }

}  // namespace kernels::paddle
