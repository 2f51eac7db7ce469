/* A plugin of a released ABI: the backend "old", with a kernel for the pass `add` and an op of its own. */
#include <kernels/plugin.h>

#include "fenced.h"

static int64_t count_of(const DLTensor* tensor) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) count *= tensor->shape[axis];
  return count;
}

static KernelsStatus run_add(const void* state, const KernelsRun* run, KernelsMessage* why) {
  (void)state, (void)why;
  const float *a = kernels_address(run->inputs[0]), *b = kernels_address(run->inputs[1]);
  float* out = kernels_address(run->outputs[0]);
  for (int64_t i = 0; i < count_of(run->problem->outputs[0]); ++i) out[i] = a[i] + b[i];
  return KERNELS_OK;
}

/* out = x * factor + random_u */
static KernelsStatus run_scale(const void* state, const KernelsRun* run, KernelsMessage* why) {
  (void)state, (void)why;
  const float* x = kernels_address(run->inputs[0]);
  float* out = kernels_address(run->outputs[0]);
  for (int64_t i = 0; i < count_of(run->problem->outputs[0]); ++i) {
    out[i] = x[i] * (float)run->problem->attrs[0].real + run->random_u;
  }
  return KERNELS_OK;
}

static KernelsStatus infer_scale(const KernelsProblem* problem, KernelsShape* outputs, KernelsMessage* why) {
  (void)why;
  outputs[0].rank = problem->inputs[0]->ndim;
  memcpy(outputs[0].extents, problem->inputs[0]->shape, (size_t)outputs[0].rank * sizeof(int64_t));
  return KERNELS_OK;
}

const KernelsPlugin* kernels_plugin(void) {
  const KernelsTensorSpec x = {.struct_size = sizeof x, .name = "x"};
  const KernelsTensorSpec out = {.struct_size = sizeof out, .name = "out"};
  const KernelsAttrSpec attrs[] = {
      {.struct_size = sizeof *attrs, .name = "factor", .kind = KERNELS_ATTR_FLOAT, .default_value = "1"},
      {.struct_size = sizeof *attrs, .name = "random_u", .kind = KERNELS_ATTR_FLOAT, .default_value = "0"}};
  const KernelsSchema schema = {.struct_size = sizeof schema,
                                .name = "scale",
                                .inputs = FENCED(KernelsTensorSpec, &x, 1, like),
                                .num_inputs = 1,
                                .outputs = FENCED(KernelsTensorSpec, &out, 1, like),
                                .num_outputs = 1,
                                .attrs = FENCED(KernelsAttrSpec, attrs, 2, since_revision),
                                .num_attrs = 2};
  const KernelsOp op = {sizeof op, FENCED_GROWN(KernelsSchema, &schema, 1, flags, num_rules), infer_scale};
  const KernelsBackend backend = {.struct_size = sizeof backend, .name = "old", .device_type = kDLCPU};
  const KernelsDTypeSet float32 = KERNELS_DTYPE_BIT(KERNELS_FLOAT32);
  const KernelsKernel kernels[] = {
      {sizeof *kernels, "old.add", "add", "old", KERNELS_NCHW, float32, .run = run_add},
      {sizeof *kernels, "old.scale", "scale", "old", KERNELS_ALL_LAYOUT, float32, .run = run_scale}};
  const KernelsPlugin table = {
      .struct_size = sizeof table,
      .abi_major = KERNELS_ABI_MAJOR,
      .abi_minor = KERNELS_ABI_MINOR,
      .name = "old",
      .kernels = FENCED(KernelsKernel, kernels, 2, revision),
      .num_kernels = 2,
      .backends = FENCED_GROWN(KernelsBackend, &backend, 1, destroy_stream, parallel_for),
      .num_backends = 1,
      .ops = FENCED_GROWN(KernelsOp, &op, 1, infer, parts),
      .num_ops = 1};
  return FENCED(KernelsPlugin, &table, 1, start);
}
