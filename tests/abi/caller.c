/* A caller of a released ABI. Its argument is the plugin built from plugin.c. */
#include <kernels/kernels.h>
#include <kernels/plugin.h>
#include <stdio.h>

#include "fenced.h"

_Static_assert(KERNELS_ABI_MINOR <= 1, "built on the kept headers");

#define EXPECT(condition) expect(condition, #condition)

static void expect(int holds, const char* condition) {
  if (holds) return;
  printf("FAILED: %s\nThe last error: %s\n", condition, kernels_last_error());
  exit(1);
}

static DLTensor tensor(void* data, int64_t* shape) {
  return (DLTensor){
      .data = data, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

static void note_kernel(void* chosen, const KernelsExplanation* line) {
  if (line->outcome == KERNELS_STEP_CHOSEN) snprintf(chosen, 64, "%s", line->kernel);
}

/* The identity filter, on a layer that Winograd would take if garbage were read as allow_winograd. */
static void convolve(KernelsRuntime* runtime, const KernelsRunOptions* run) {
  static float x[32][16][16], filter[32][32][3][3], out[32][16][16];
  for (int c = 0; c < 32; ++c) {
    filter[c][c][1][1] = 1;
    for (int i = 0; i < 256; ++i) x[c][i / 16][i % 16] = i == 119 ? 1e8F : 1;
  }
  int64_t image_shape[] = {1, 32, 16, 16}, filter_shape[] = {32, 32, 3, 3};
  const DLTensor tensors[] = {tensor(x, image_shape), tensor(filter, filter_shape), tensor(out, image_shape)};
  const DLTensor* pointers[] = {&tensors[0], &tensors[1], &tensors[2]};
  const KernelsAttr padding = {.name = "paddings", .kind = KERNELS_ATTR_INT, .integer = 1};
  const KernelsOptions options = {.struct_size = sizeof options, .threads = 2, .constant_filter = 1};
  const KernelsCall plain = {.struct_size = sizeof plain,
                             .op = "conv2d",
                             .inputs = pointers,
                             .num_inputs = 2,
                             .outputs = pointers + 2,
                             .num_outputs = 1,
                             .attrs = &padding,
                             .num_attrs = 1,
                             .options = FENCED_GROWN(KernelsOptions, &options, 1, kernel, shared_filter)};
  const KernelsCall* call = FENCED(KernelsCall, &plain, 1, options);

  char chosen[64] = "";
  EXPECT(kernels_explain(runtime, call, note_kernel, chosen) == KERNELS_OK);
  EXPECT(strncmp(chosen, "cpu.", 4) == 0 && strcmp(chosen, "cpu.winograd") != 0);

  KernelsPlan* plan = NULL;
  EXPECT(kernels_prepare(runtime, call, &plan) == KERNELS_OK);
  for (int by_name = 0; by_name < 2; ++by_name) {
    memset(out, 0, sizeof out);
    EXPECT((by_name ? kernels_call(runtime, call, run)
                    : kernels_plan_run(plan, pointers, 2, pointers + 2, 1, run)) == KERNELS_OK);
    for (int c = 0; c < 32; ++c) {
      for (int i = 0; i < 256; ++i) EXPECT(out[c][i / 16][i % 16] == x[c][i / 16][i % 16]);
    }
  }
  kernels_plan_destroy(plan);
}

static void use_plugin(KernelsRuntime* runtime, const KernelsRunOptions* run) {
  float x[] = {1, 2}, out[2];
  int64_t shape[] = {1, 1, 1, 2};
  const DLTensor tensors[] = {tensor(x, shape), tensor(out, shape)};
  const DLTensor* pointers[] = {&tensors[0], &tensors[0], &tensors[1]};
  KernelsCall call = {.struct_size = sizeof call,
                      .op = "add",
                      .backend = "old",
                      .inputs = pointers,
                      .num_inputs = 2,
                      .outputs = pointers + 2,
                      .num_outputs = 1};
  EXPECT(kernels_call(runtime, FENCED(KernelsCall, &call, 1, options), run) == KERNELS_OK);
  EXPECT(out[0] == 2 && out[1] == 4);

  KernelsAttr attrs[] = {{.name = "factor", .kind = KERNELS_ATTR_FLOAT},
                         {.name = "random_u", .kind = KERNELS_ATTR_FLOAT}};
  call.op = "scale";
  call.num_inputs = 1;
  call.attrs = attrs;
  call.num_attrs = 2;
  for (int i = 0; i < 4; ++i) {
    const float factor = i < 2 ? 3 : 5, u = i % 2 == 0 ? 0.25F : 0.5F;
    attrs[0].real = factor;
    attrs[1].real = u;
    EXPECT(kernels_call(runtime, FENCED(KernelsCall, &call, 1, options), run) == KERNELS_OK);
    EXPECT(out[0] == factor + u && out[1] == 2 * factor + u);
  }

  call.struct_size -= sizeof call.options;
  EXPECT(kernels_call(runtime, &call, run) == KERNELS_INVALID_ARGUMENT);
}

/* An old caller steps through these arrays by its own sizes. */
static void read_schema(const KernelsRuntime* runtime) {
  const KernelsSchema* schema = NULL;
  EXPECT(kernels_schema(runtime, "conv2d_grad", &schema) == KERNELS_OK);
  EXPECT(strcmp(schema->inputs[2].name, "out_grad") == 0 &&
         strcmp(schema->outputs[2].name, "bias_grad") == 0);
  EXPECT(strcmp(schema->attrs[schema->num_attrs - 1].name, "groups") == 0);
}

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  const KernelsRuntimeOptions options = {.struct_size = sizeof options, .skip_plugin_path = 1};
  KernelsRuntime* runtime = NULL;
  EXPECT(kernels_runtime_create(FENCED_GROWN(KernelsRuntimeOptions, &options, 1, allocator, lent_threads),
                                &runtime) == KERNELS_OK);
  EXPECT(kernels_load_plugin(runtime, argv[1]) == KERNELS_OK);
  const KernelsRunOptions run = {.struct_size = sizeof run};
  convolve(runtime, FENCED_GROWN(KernelsRunOptions, &run, 1, workspace_bytes, num_attrs));
  use_plugin(runtime, FENCED_GROWN(KernelsRunOptions, &run, 1, workspace_bytes, num_attrs));
  read_schema(runtime);
  kernels_runtime_destroy(runtime);
  return 0;
}
