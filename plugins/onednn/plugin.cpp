// Adds oneDNN's convolutions to the backend `cpu`, which runs everything without them too.
#include <kernels/plugin.hpp>

#include "onednn/convolution.hpp"

namespace {

using namespace kernels;

// oneDNN has only OpenMP's threads, so it gets one where threads are lent.
constexpr KernelsKernel entry(const char* op, int32_t priority, uint32_t flags) {
  return plugin::kernel<cpu::Made<cpu::make_onednn_conv>>(
      "cpu.onednn", op, "cpu", Layout::ALL_LAYOUT, kFloats, priority,
      flags | KERNELS_ANY_FILTER_ORDER | KERNELS_DECLINES_ALIKE);
}

// These come just ahead of cpu.direct. They see an image's gaps and decline it, since cpu.direct needs no
// copy of it.
constexpr KernelsKernel first(const char* op, int32_t priority = -55) {
  return entry(op, priority, KERNELS_OUTER_STRIDES);
}
// These take such a copy, for the caller who names the kernel.
constexpr KernelsKernel last(const char* op) { return entry(op, -61, 0); }

constexpr std::array kKernels{first("conv_forward"),    first("conv_forward_bias"),
                              first("conv_input_grad"), first("conv_forward_add_act", -51),
                              last("conv_forward"),     last("conv_forward_bias"),
                              last("conv_input_grad"),  last("conv_forward_add_act")};
constexpr KernelsPlugin kTable = plugin::table("onednn", KERNELS_VERSION_TEXT, kKernels);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kTable; }
