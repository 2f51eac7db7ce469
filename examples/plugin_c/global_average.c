/* A plugin in plain C. It takes over global average pooling from the `cpu` backend, for float32 in NCHW, and
 * brings a device of its own with the same kernel. */
#include <kernels/plugin.h>

#include "device.h"

/* Called once per plan. What it declines goes to the next kernel. */
static KernelsStatus prepare(const KernelsProblem* problem, KernelsPrepared* prepared, KernelsMessage* why) {
  (void)prepared; /* needs no state and no workspace */
  if (strcmp(kernels_find_attr(problem, "window")->text, "sliding") != 0) {
    return kernels_fail(why, KERNELS_DECLINED, "needs a sliding window");
  }
  const KernelsAttr* input_size = kernels_find_attr(problem, "input_size");
  const int64_t* paddings = kernels_find_attr(problem, "paddings")->ints;
  for (size_t axis = 0; axis < input_size->count; ++axis) {
    if (paddings[2 * axis] != 0 || paddings[2 * axis + 1] != 0) {
      return kernels_fail(why, KERNELS_DECLINED, "needs no padding");
    }
    if (kernels_find_attr(problem, "kernel_size")->ints[axis] != input_size->ints[axis] ||
        kernels_find_attr(problem, "dilations")->ints[axis] != 1) {
      return kernels_fail(why, KERNELS_DECLINED, "needs one window over the whole image");
    }
  }
  return KERNELS_OK;
}

/* One task: a plane of the image. The tensors are checked, dense and not empty. */
static void average_plane(void* argument, size_t index) {
  const KernelsRun* call = argument;
  const DLTensor* image = call->problem->inputs[0];
  size_t plane = 1;
  for (int axis = 2; axis < image->ndim; ++axis) plane *= (size_t)image->shape[axis];
  const float* x = kernels_address(call->inputs[0]);
  float* out = kernels_address(call->outputs[0]);
  double sum = 0;
  for (size_t i = 0; i < plane; ++i) sum += x[index * plane + i];
  out[index] = (float)(sum / (double)plane);
}

static KernelsStatus run(const void* state, const KernelsRun* call, KernelsMessage* why) {
  (void)state, (void)why;
  const int64_t* shape = call->problem->inputs[0]->shape;
  kernels_parallel_for(call, (size_t)(shape[0] * shape[1]), average_plane, (void*)call);
  return KERNELS_OK;
}

/* The bundled kernels have negative priorities. */
#define KERNEL_ON(backend_name)                  \
  {.struct_size = sizeof(KernelsKernel),         \
   .name = "example.global_average",             \
   .op = "pool_avg",                             \
   .backend = (backend_name),                    \
   .layout = KERNELS_NCHW,                       \
   .dtypes = KERNELS_DTYPE_BIT(KERNELS_FLOAT32), \
   .priority = 10,                               \
   .flags = KERNELS_USES_THREAD_POOL,            \
   .prepare = prepare,                           \
   .run = run}

static const KernelsKernel kernels[] = {KERNEL_ON("cpu"), KERNEL_ON("example")};

const KernelsPlugin* kernels_plugin(void) {
  static const KernelsPlugin table = {
      .struct_size = sizeof(KernelsPlugin),
      .abi_major = KERNELS_ABI_MAJOR,
      .abi_minor = KERNELS_ABI_MINOR,
      .name = "global_average",
      .version = "1.0",
      .kernels = kernels,
      .num_kernels = 2,
      .backends = &example_backend,
      .num_backends = 1,
  };
  return &table;
}
