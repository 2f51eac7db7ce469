// Overrides kernels of the CPU backend with one that does nothing, so that all of a call's cost is dispatch.
#include <kernels/plugin.hpp>

extern "C" KernelsStatus idle_kernel(const void*, const KernelsRun*, KernelsMessage*) { return KERNELS_OK; }

namespace {

constexpr KernelsKernel idle(const char* pass) {
  return {.struct_size = sizeof(KernelsKernel),
          .name = "idle",
          .op = pass,
          .backend = "cpu",
          .dtypes = kernels::kFloats.bits,
          .run = idle_kernel};
}

constexpr std::array kKernels{idle("pool_max"), idle("conv_forward"), idle("conv_backward")};
constexpr KernelsPlugin kTable = kernels::plugin::table("idle", "1", kKernels);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kTable; }
