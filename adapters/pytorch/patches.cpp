// im2col and col2im. Each is the other's backward.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

// The arguments kernel_size, dilation, padding and stride are the last four.
template <bool ToImage>
Results rearrange(const Settings& settings, const Arguments& arguments) {
  const View given = arguments.tensor(0);
  const bool batched = given.rank() == (ToImage ? 3 : 4);
  const View x = batched ? given : given.unsqueezed(0);

  static constexpr std::array kNames{"output_sizes", "kernel_sizes", "dilations", "paddings", "strides"};
  constexpr size_t kCount = kNames.size() - (ToImage ? 0 : 1);
  std::array<Ints, kCount> lists;
  std::array<KernelsAttr, kCount> attrs;
  for (size_t i = 0; i < kCount; ++i) {
    lists[i] = arguments.ints(1 + i);
    require(lists[i].size() == 2, "a list of the wrong length");
    attrs[i] = attr(kNames[kNames.size() - kCount + i], lists[i]);
  }

  Call call(settings, ToImage ? "fold" : "unfold", {x}, attrs);
  Results results{Tensor(x, call.output_shape().from(batched ? 0 : 1))};
  const View out = batched ? View(results[0]) : results[0].unsqueezed(0);
  call.run({out});
  return results;
}

constexpr Op kPatchOps[] = {{"im2col", kSignature<"TLLLL">, rearrange<false>},
                            {"col2im", kSignature<"TLLLLL">, rearrange<true>}};

}  // namespace

std::vector<Entry*> patch_ops() { return entries_of<kPatchOps>(); }

}  // namespace kernels::pytorch
