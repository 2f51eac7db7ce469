/* Puts a kernel that always declines ahead of the others, so that loading it changes plans but no result. */
#include <kernels/plugin.h>

static KernelsStatus decline(const KernelsProblem* problem, KernelsPrepared* prepared, KernelsMessage* why) {
  (void)problem, (void)prepared;
  return kernels_fail(why, KERNELS_DECLINED, "it takes nothing");
}

static KernelsStatus never_run(const void* state, const KernelsRun* run, KernelsMessage* why) {
  (void)state, (void)run;
  return kernels_fail(why, KERNELS_FAILED, "it has declined");
}

static const KernelsKernel kKernel = {.struct_size = sizeof(KernelsKernel),
                                      .name = "late",
                                      .op = "pool_max",
                                      .backend = "reference",
                                      .dtypes = KERNELS_DTYPE_BIT(KERNELS_FLOAT32),
                                      .priority = PRIORITY,
                                      .prepare = decline,
                                      .run = never_run};

static const KernelsPlugin kTable = {.struct_size = sizeof(KernelsPlugin),
                                     .abi_major = KERNELS_ABI_MAJOR,
                                     .abi_minor = KERNELS_ABI_MINOR,
                                     .name = "late",
                                     .kernels = &kKernel,
                                     .num_kernels = 1};

const KernelsPlugin* kernels_plugin(void) { return &kTable; }
