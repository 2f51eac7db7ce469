// Adds oneDNN's convolutions to the backend `cpu`, which runs everything without them too.
#include <kernels/plugin.hpp>

#include "onednn/convolution.hpp"

namespace {

using namespace kernels;

// Just ahead of cpu.direct. oneDNN has only OpenMP's threads, so it gets one where threads are lent.
constexpr KernelsKernel entry(const char* op, int32_t priority = -55) {
  return plugin::kernel<cpu::Made<cpu::make_onednn_conv>>("cpu.onednn", op, "cpu", Layout::ALL_LAYOUT,
                                                          kFloats, priority,
                                                          KERNELS_ANY_FILTER_ORDER | KERNELS_DECLINES_ALIKE);
}

constexpr std::array kKernels{entry("conv_forward"), entry("conv_forward_bias"), entry("conv_input_grad"),
                              entry("conv_forward_add_act", -51)};
constexpr KernelsPlugin kTable = plugin::table("onednn", KERNELS_VERSION_TEXT, kKernels);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kTable; }
