// The registrations of the CPU backend. Priorities are negative, so that a user's kernel goes first by
// default.
#include <kernels/plugin.hpp>

#include "conv/bias.hpp"
#include "conv/dense/dense.hpp"
#include "conv/depthwise/depthwise.hpp"
#include "copy/kernels.hpp"
#include "norm/kernels.hpp"
#include "patches/kernels.hpp"
#include "platform/cpu_quota.hpp"
#include "platform/default_threads.hpp"
#include "platform/fork.hpp"
#include "platform/isa.hpp"
#include "platform/kernel.hpp"
#include "pool/kernels.hpp"

namespace kernels::cpu {
namespace {

template <auto make>
constexpr KernelsKernel entry(const char* name, const char* op, int32_t priority = -10,
                              DTypeSet dtypes = kFloats, Layout layout = Layout::ALL_LAYOUT,
                              uint32_t flags = 0) {
  return plugin::kernel<Made<make>>(name, op, "cpu", layout, dtypes, priority,
                                    flags | KERNELS_USES_THREAD_POOL);
}

// A filter with one input channel lies the same way in either order.
constexpr KernelsKernel depthwise_entry(const char* op) {
  return entry<make_depthwise>("cpu.depthwise", op, -15, kFloats, Layout::ALL_LAYOUT,
                               KERNELS_ANY_FILTER_ORDER | KERNELS_DECLINES_ALIKE);
}

template <auto make>
constexpr KernelsKernel dense_entry(const char* name, const char* op, int32_t priority) {
  return entry<make>(name, op, priority, kFloats, Layout::ALL_LAYOUT,
                     KERNELS_ANY_FILTER_ORDER | KERNELS_DECLINES_ALIKE);
}

constexpr KernelsKernel with_int64_masks(KernelsKernel kernel) {
  kernel.revision = 1;
  return kernel;
}

const std::initializer_list<KernelsKernel> kKernels = {
    // Dense convolution.
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_forward", -30),
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_forward_bias", -30),
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_input_grad", -30),
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_input_grad_bias", -30),
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_forward_add_act", -30),
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_input_grad_add_act", -30),
    dense_entry<make_winograd_conv>("cpu.winograd", "conv_filter_grad", -30),
    dense_entry<make_pointwise_conv>("cpu.pointwise", "conv_forward", -35),
    dense_entry<make_pointwise_conv>("cpu.pointwise", "conv_forward_bias", -35),
    dense_entry<make_pointwise_conv>("cpu.pointwise", "conv_input_grad", -35),
    dense_entry<make_pointwise_conv>("cpu.pointwise", "conv_input_grad_bias", -35),
    dense_entry<make_pointwise_conv>("cpu.pointwise", "conv_forward_add_act", -35),
    dense_entry<make_pointwise_conv>("cpu.pointwise", "conv_input_grad_add_act", -35),
    dense_entry<make_tapwise_conv>("cpu.tapwise", "conv_forward", -38),
    dense_entry<make_tapwise_conv>("cpu.tapwise", "conv_forward_bias", -38),
    dense_entry<make_tapwise_conv>("cpu.tapwise", "conv_input_grad", -38),
    dense_entry<make_tapwise_conv>("cpu.tapwise", "conv_input_grad_bias", -38),
    dense_entry<make_tapwise_conv>("cpu.tapwise", "conv_forward_add_act", -38),
    dense_entry<make_tapwise_conv>("cpu.tapwise", "conv_input_grad_add_act", -38),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_forward", -40),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_forward_bias", -40),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_input_grad", -40),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_input_grad_bias", -40),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_forward_add_act", -40),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_input_grad_add_act", -40),
    dense_entry<make_grouped_conv>("cpu.grouped", "conv_filter_grad", -40),
    dense_entry<make_thin_conv>("cpu.thin", "conv_forward", -50),
    dense_entry<make_thin_conv>("cpu.thin", "conv_forward_bias", -50),
    dense_entry<make_thin_conv>("cpu.thin", "conv_input_grad", -50),
    dense_entry<make_thin_conv>("cpu.thin", "conv_input_grad_bias", -50),
    dense_entry<make_thin_conv>("cpu.thin", "conv_forward_add_act", -50),
    dense_entry<make_thin_conv>("cpu.thin", "conv_input_grad_add_act", -50),
    dense_entry<make_thin_conv>("cpu.thin", "conv_filter_grad", -50),
    dense_entry<make_direct_conv>("cpu.direct", "conv_forward", -60),
    dense_entry<make_direct_conv>("cpu.direct", "conv_forward_bias", -60),
    dense_entry<make_direct_conv>("cpu.direct", "conv_input_grad", -60),
    // A fused pass gives way to a main part of higher priority, so these outrank oneDNN's plain passes.
    dense_entry<make_direct_conv>("cpu.direct", "conv_input_grad_bias", -52),
    dense_entry<make_direct_conv>("cpu.direct", "conv_forward_add_act", -52),
    dense_entry<make_direct_conv>("cpu.direct", "conv_input_grad_add_act", -52),
    dense_entry<make_direct_conv>("cpu.direct", "conv_filter_grad", -60),

    // Depthwise convolution, bias and sums.
    depthwise_entry("conv_forward"),
    depthwise_entry("conv_forward_bias"),
    depthwise_entry("conv_input_grad"),
    depthwise_entry("conv_input_grad_bias"),
    depthwise_entry("conv_forward_add_act"),
    depthwise_entry("conv_input_grad_add_act"),
    depthwise_entry("conv_filter_grad"),
    depthwise_entry("conv_backward"),
    depthwise_entry("conv_transpose_backward"),
    entry<make_bias_add>("cpu.bias_add", "bias_add", -95),
    entry<make_bias_grad>("cpu.bias_grad", "bias_grad", -95),
    entry<make_add>("cpu.add", "add", -95),
    entry<make_activation>("cpu.activation", "activation", -95),

    entry<make_norm>("cpu.norm", "normalize"),
    entry<make_norm>("cpu.norm", "normalize_grad"),

    // Pooling, patches and copies.
    with_int64_masks(entry<make_pool>("cpu.pool", "pool_max")),
    entry<make_pool>("cpu.pool", "pool_avg"),
    entry<make_pool>("cpu.pool", "pool_avg_grad"),
    entry<make_pool>("cpu.pool", "pool_lp"),
    entry<make_pool>("cpu.pool", "pool_lp_grad"),
    entry<make_pool_max_grad>("cpu.pool_max_grad", "pool_max_grad"),
    with_int64_masks(entry<make_pool_mask_grad>("cpu.pool_mask_grad", "pool_mask_grad")),
    entry<make_index_scatter>("cpu.index_scatter", "index_scatter"),
    entry<make_index_gather>("cpu.index_gather", "index_gather"),
    entry<make_image_to_columns>("cpu.unfold", "image_to_columns", -10, kFloats | kComplexes),
    entry<make_columns_to_image>("cpu.fold", "columns_to_image", -10, kFloats | kComplexes),
    entry<make_strided_copy>("cpu.strided_copy", "strided_copy", -10, kFloats | kComplexes | kIntegers,
                             Layout::ALL_LAYOUT, KERNELS_ANY_STRIDES),
    entry<make_strided_scatter>("cpu.strided_scatter", "strided_scatter", -10,
                                kFloats | kComplexes | kIntegers),
};

KernelsStatus probe(KernelsMessage* message) {
  return plugin::guarded(message, [&] { kernels_fail(message, KERNELS_OK, name_of(chosen_isa())); });
}

DefaultThreads default_threads;

KernelsStatus start(const KernelsHost* /*host*/, KernelsMessage* why) {
  return plugin::guarded(why, [] {
    default_threads = DefaultThreads(cpu_quota());
    make_fork_safe();
  });
}

constexpr std::array kBackends{[] {
  KernelsBackend backend = plugin::backend("cpu", KERNELS_CLAIMS_DEVICE);
  backend.probe = probe;
  backend.default_threads = [] { return default_threads.get(); };
  backend.parallel_for = openmp_parallel_for;
  return backend;
}()};

}  // namespace
}  // namespace kernels::cpu

const KernelsPlugin* kernels_plugin() {
  using namespace kernels::cpu;
  static const KernelsPlugin table =
      kernels::plugin::table("cpu", KERNELS_VERSION_TEXT, kKernels, kBackends, {}, start);
  return &table;
}
