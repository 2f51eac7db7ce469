// The backend "reference". It claims no device, so it runs only when it is named.
#include "reference/passes.hpp"

namespace kernels::reference {
namespace {

template <void (*function)(const Run&)>
struct Plain {
  explicit Plain(const plugin::Problem&) {}
  void run(const Run& run) const { function(run); }
};

template <void (*function)(const Run&)>
constexpr KernelsKernel pass(const char* name, const char* op, DTypeSet dtypes = kFloats,
                             uint32_t revision = 0) {
  return plugin::kernel<Plain<function>>(name, op, "reference", Layout::ALL_LAYOUT, dtypes, -100,
                                         KERNELS_ANY_STRIDES, revision);
}

constexpr std::array kKernels{
    pass<conv_forward>("reference.convolution", "conv_forward"),
    pass<conv_input_grad>("reference.convolution", "conv_input_grad"),
    pass<conv_filter_grad>("reference.convolution", "conv_filter_grad"),
    pass<conv_forward>("reference.convolution", "conv_forward_add_act"),
    pass<conv_input_grad>("reference.convolution", "conv_input_grad_add_act"),
    pass<conv_forward>("reference.convolution", "conv_forward_program"),
    pass<conv_input_grad>("reference.convolution", "conv_input_grad_program"),
    pass<conv_filter_grad>("reference.convolution", "conv_filter_grad_program"),
    pass<elementwise>("reference.elementwise", "elementwise"),
    pass<convert>("reference.convert", "convert", kFloats | kIntegers),
    pass<reduce>("reference.reduce", "reduce"),
    pass<reduce>("reference.reduce", "reduce_program"),
    pass<softmax_forward>("reference.softmax", "softmax_forward"),
    pass<softmax_backward>("reference.softmax", "softmax_backward"),
    pass<matrix_product>("reference.product", "matrix_product"),
    pass<resample>("reference.resample", "resample"),
    pass<resample_grad>("reference.resample", "resample_grad"),
    pass<pad_copy>("reference.pad", "pad_copy", kFloats | kComplexes | kIntegers),
    pass<pad_fold>("reference.pad", "pad_fold"),
    pass<normalize>("reference.norm", "normalize"),
    pass<normalize_grad>("reference.norm", "normalize_grad"),
    pass<pool_max>("reference.max", "pool_max", kFloats, 1),
    pass<pool_max_grad>("reference.max", "pool_max_grad"),
    pass<pool_mask_grad>("reference.max", "pool_mask_grad", kFloats, 1),
    pass<pool_avg>("reference.average", "pool_avg"),
    pass<pool_avg_grad>("reference.average", "pool_avg_grad"),
    pass<pool_lp>("reference.lp", "pool_lp"),
    pass<pool_lp_grad>("reference.lp", "pool_lp_grad"),
    pass<index_scatter>("reference.index", "index_scatter"),
    pass<index_gather>("reference.index", "index_gather"),
    pass<image_to_columns>("reference.patches", "image_to_columns", kFloats | kComplexes),
    pass<columns_to_image>("reference.patches", "columns_to_image", kFloats | kComplexes),
    pass<strided_copy>("reference.copy", "strided_copy", kFloats | kComplexes | kIntegers),
};

constexpr std::array kBackends{plugin::backend("reference")};
constexpr KernelsPlugin kPlugin = plugin::table("reference", KERNELS_VERSION, kKernels, kBackends);

}  // namespace
}  // namespace kernels::reference

const KernelsPlugin* kernels_plugin() { return &kernels::reference::kPlugin; }
