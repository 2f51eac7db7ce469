/* A plugin in plain C. It takes over global average pooling from the `cpu` backend, for float32 in NCHW. */
#include <kernels/plugin.h>
#include <string.h>

static const KernelsAttr* attribute(const KernelsProblem* problem, const char* name) {
  for (size_t i = 0; i < problem->num_attrs; ++i) {
    if (strcmp(problem->attrs[i].name, name) == 0) return &problem->attrs[i];
  }
  return NULL;
}

/* Called once per plan. What it declines goes to the next kernel. */
static KernelsStatus prepare(const KernelsProblem* problem, KernelsPrepared* prepared, KernelsMessage* why) {
  (void)prepared; /* needs no state and no workspace */
  if (strcmp(attribute(problem, "window")->text, "sliding") != 0) {
    return kernels_fail(why, KERNELS_DECLINED, "needs a sliding window");
  }
  const KernelsAttr* input_size = attribute(problem, "input_size");
  const int64_t* paddings = attribute(problem, "paddings")->ints;
  for (size_t axis = 0; axis < input_size->count; ++axis) {
    if (paddings[2 * axis] != 0 || paddings[2 * axis + 1] != 0) {
      return kernels_fail(why, KERNELS_DECLINED, "needs no padding");
    }
    if (attribute(problem, "kernel_size")->ints[axis] != input_size->ints[axis] ||
        attribute(problem, "dilations")->ints[axis] != 1) {
      return kernels_fail(why, KERNELS_DECLINED, "needs one window over the whole image");
    }
  }
  return KERNELS_OK;
}

/* The tensors are checked, dense and not empty. */
static KernelsStatus run(const void* state, const KernelsRun* call, KernelsMessage* why) {
  (void)state, (void)why;
  const DLTensor* image = call->problem->inputs[0];
  const float* x = kernels_address(call->inputs[0]);
  float* out = kernels_address(call->outputs[0]);
  int64_t plane = 1;
  for (int axis = 2; axis < image->ndim; ++axis) plane *= image->shape[axis];
  for (int64_t channel = 0; channel < image->shape[0] * image->shape[1]; ++channel) {
    double sum = 0;
    for (int64_t i = 0; i < plane; ++i) sum += x[channel * plane + i];
    out[channel] = (float)(sum / (double)plane);
  }
  return KERNELS_OK;
}

static const KernelsKernel kernel = {
    .struct_size = sizeof(KernelsKernel),
    .name = "example.global_average",
    .op = "pool_avg",
    .backend = "cpu",
    .layout = KERNELS_NCHW,
    .dtypes = KERNELS_DTYPE_BIT(KERNELS_FLOAT32),
    .priority = 10, /* the bundled kernels have negative ones */
    .prepare = prepare,
    .run = run,
};

const KernelsPlugin* kernels_plugin(void) {
  static const KernelsPlugin table = {
      .struct_size = sizeof(KernelsPlugin),
      .abi_major = KERNELS_ABI_MAJOR,
      .abi_minor = KERNELS_ABI_MINOR,
      .name = "global_average",
      .version = "1.0",
      .kernels = &kernel,
      .num_kernels = 1,
  };
  return &table;
}
