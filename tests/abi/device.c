/* A device plugin of a released ABI: the backend "old_device", whose handles are no addresses. It has plain
 * convolution, its bias and `add`, only for dense NCHW tensors, and it cannot copy views. */
#include <kernels/plugin.h>
#include <stdlib.h>
#include <string.h>

static const KernelsAttr* attribute(const KernelsProblem* problem, const char* name) {
  const KernelsAttr* attr = problem->attrs;
  while (strcmp(attr->name, name) != 0) ++attr;
  return attr;
}

/* A handle is an address with its bits inverted, so a host that follows one crashes. */
static float* memory_of(KernelsBuffer buffer) {
  return (float*)(~(uintptr_t)buffer.data + buffer.byte_offset);
}

static KernelsStatus allocate(int32_t device, size_t bytes, void* stream, void** data, KernelsMessage* why) {
  (void)device, (void)stream;
  void* memory = malloc(bytes);
  *data = (void*)~(uintptr_t)memory;
  return memory != NULL ? KERNELS_OK : kernels_fail(why, KERNELS_OUT_OF_MEMORY, "full");
}

static void deallocate(int32_t device, void* data, void* stream) {
  (void)device, (void)stream;
  free(memory_of((KernelsBuffer){data, 0}));
}

static KernelsStatus copy(int32_t device, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from,
                          size_t bytes, void* stream, KernelsMessage* why) {
  (void)device, (void)stream, (void)why;
  memcpy(kind == KERNELS_DEVICE_TO_HOST ? kernels_address(to) : memory_of(to),
         kind == KERNELS_HOST_TO_DEVICE ? kernels_address(from) : memory_of(from), bytes);
  return KERNELS_OK;
}

static KernelsStatus fill_zero(int32_t device, KernelsBuffer to, size_t bytes, void* stream,
                               KernelsMessage* why) {
  (void)device, (void)stream, (void)why;
  memset(memory_of(to), 0, bytes);
  return KERNELS_OK;
}

static KernelsStatus synchronize(int32_t device, void* stream, KernelsMessage* why) {
  (void)device, (void)stream, (void)why;
  return KERNELS_OK;
}

static KernelsStatus prepare_plain(const KernelsProblem* problem, KernelsPrepared* prepared,
                                   KernelsMessage* why) {
  (void)prepared;
  const int64_t* dilations = attribute(problem, "dilations")->ints;
  const int is_plain = problem->inputs[0]->ndim == 4 && attribute(problem, "groups")->integer == 1 &&
                       dilations[0] * dilations[1] == 1;
  return is_plain ? KERNELS_OK
                  : kernels_fail(why, KERNELS_DECLINED, "needs one group and no dilation, in 2-D");
}

static KernelsStatus convolve(const void* state, const KernelsRun* run, KernelsMessage* why) {
  (void)state, (void)why;
  const int64_t *in = run->problem->inputs[0]->shape, *filter = run->problem->inputs[1]->shape,
                *out = run->problem->outputs[0]->shape;
  const int64_t *strides = attribute(run->problem, "strides")->ints,
                *paddings = attribute(run->problem, "paddings")->ints;
  const int64_t terms = filter[1] * filter[2] * filter[3];
  for (int64_t i = 0; i < out[0] * out[1] * out[2] * out[3]; ++i) {
    const int64_t plane = i / out[3] / out[2];
    float sum = 0;
    for (int64_t k = 0; k < terms; ++k) {
      const int64_t row = i / out[3] % out[2] * strides[0] + k / filter[3] % filter[2] - paddings[0];
      const int64_t column = i % out[3] * strides[1] + k % filter[3] - paddings[2];
      if (row < 0 || row >= in[2] || column < 0 || column >= in[3]) continue;
      sum +=
          memory_of(
              run->inputs[0])[((plane / out[1] * in[1] + k / filter[3] / filter[2]) * in[2] + row) * in[3] +
                              column] *
          memory_of(run->inputs[1])[plane % out[1] * terms + k];
    }
    memory_of(run->outputs[0])[i] = sum;
  }
  return KERNELS_OK;
}

/* The second input is a bias, or has the shape of the first. */
static KernelsStatus add(const void* state, const KernelsRun* run, KernelsMessage* why) {
  (void)state, (void)why;
  const DLTensor* x = run->problem->inputs[0];
  for (int64_t i = 0; i < x->shape[0] * x->strides[0]; ++i) {
    const int64_t other = run->problem->inputs[1]->ndim == 1 ? i / x->strides[1] % x->shape[1] : i;
    memory_of(run->outputs[0])[i] = memory_of(run->inputs[0])[i] + memory_of(run->inputs[1])[other];
  }
  return KERNELS_OK;
}

const KernelsPlugin* kernels_plugin(void) {
  enum { kFloat32 = KERNELS_DTYPE_BIT(KERNELS_FLOAT32) };
  static const KernelsBackend backend = {sizeof backend,
                                         "old_device",
                                         kDLExtDev,
                                         .allocate = allocate,
                                         .deallocate = deallocate,
                                         .copy = copy,
                                         .fill_zero = fill_zero,
                                         .synchronize = synchronize};
  static const KernelsKernel kernels[] = {
      {sizeof *kernels, "old.conv", "conv_forward", "old_device", KERNELS_NCHW, kFloat32,
       .prepare = prepare_plain, .run = convolve},
      {sizeof *kernels, "old.bias", "bias_add", "old_device", KERNELS_NCHW, kFloat32, .run = add},
      {sizeof *kernels, "old.add", "add", "old_device", KERNELS_NCHW, kFloat32, .run = add}};
  static const KernelsPlugin table = {
      sizeof table, KERNELS_ABI_MAJOR, KERNELS_ABI_MINOR, "old_device", "1", kernels, 3, &backend, 1};
  return &table;
}
