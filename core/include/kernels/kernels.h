/* The C API of libkernels. Every function may be called from any thread. One that does not return KERNELS_OK
 * leaves its reason in kernels_last_error(). Names of backends, dtypes and layouts are read in any letter
 * case. */
#ifndef KERNELS_KERNELS_H
#define KERNELS_KERNELS_H

#include <kernels/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KernelsRuntime KernelsRuntime;
typedef struct KernelsPlan KernelsPlan;
typedef struct KernelsSharedFilter KernelsSharedFilter;

KERNELS_EXPORT const char* kernels_version(void);
/* The message of this thread's latest failure; valid until its next one. */
KERNELS_EXPORT const char* kernels_last_error(void);
KERNELS_EXPORT KernelsStatus kernels_parse_dtype(const char* name, KernelsDType* dtype);
KERNELS_EXPORT KernelsStatus kernels_parse_layout(const char* name, KernelsLayout* layout);

/* ---- The runtime ---- */

/* Serves outputs, workspaces and packed filters, on every device. `allocate` returns memory aligned to 64
 * bytes, or NULL. It must outlive every plan and tensor of the runtime. */
typedef struct KernelsAllocator {
  void* context;
  void* (*allocate)(void* context, DLDevice device, size_t bytes, void* stream);
  void (*deallocate)(void* context, DLDevice device, void* data, void* stream);
} KernelsAllocator;

typedef struct KernelsRuntimeOptions {
  size_t struct_size;
  int32_t skip_bundled_plugins; /* those in kernels/plugins/ beside libkernels.so */
  int32_t skip_plugin_path;     /* those in KERNELS_PLUGIN_PATH */
  const KernelsAllocator* allocator;
  /* Since ABI 1.1. */
  /* Optional: 0 leaves a device's memory to its backend. It gets the allocator's context, and must always
   * give the same answer for a device. */
  int32_t (*allocator_serves)(void* context, DLDevice device);
  /* With `lent_threads`, the pool of every plan and run that brings none. It is copied, and its context must
   * outlive the plans. */
  const KernelsThreadPool* thread_pool;
  int32_t lent_threads; /* that of every call that gives none; see KernelsOptions */
} KernelsRuntimeOptions;

/* Finds and loads the plugins. A refused one is listed with its reason, and is no failure. NULL: the
 * defaults. */
KERNELS_EXPORT KernelsStatus kernels_runtime_create(const KernelsRuntimeOptions* options,
                                                    KernelsRuntime** runtime);
/* Plans and tensors stay usable afterwards. */
KERNELS_EXPORT void kernels_runtime_destroy(KernelsRuntime* runtime);
/* Publishes all of a plugin or none of it. Loading a file again does nothing. */
KERNELS_EXPORT KernelsStatus kernels_load_plugin(KernelsRuntime* runtime, const char* path);
/* The thread count of plans that ask for none. 0 leaves it to the backend. */
KERNELS_EXPORT KernelsStatus kernels_set_threads(KernelsRuntime* runtime, int32_t threads);
/* Seeds the generator that a random attribute, such as fractional pooling's `random_u`, is drawn from. */
KERNELS_EXPORT KernelsStatus kernels_set_seed(KernelsRuntime* runtime, uint64_t seed);

typedef struct KernelsTrace {
  size_t struct_size;
  const char* op;
  const char* backend;
  const char* call;    /* "conv2d(float32[8,3,32,32] NCHW, float32[4,3,3,3])" */
  const char* kernels; /* what ran, in order, packing included */
  double seconds;      /* on a device, the time to queue the work */
  KernelsStatus status;
} KernelsTrace;

/* Calls `trace` after every run, on the thread that ran it. NULL stops it; runs under way may still report.
 */
KERNELS_EXPORT KernelsStatus kernels_set_trace(KernelsRuntime* runtime,
                                               void (*trace)(void* context, const KernelsTrace* event),
                                               void* context);

typedef struct KernelsCacheInfo {
  size_t limit_bytes;
  size_t bytes;
  size_t plans;
  uint64_t hits;
  uint64_t misses;
} KernelsCacheInfo;

/* Calls by name keep their plans and host workspaces in one cache per process, which drops the least recently
 * used. The limit binds what it holds for the host. Plans for devices have a bound of their own, which is 16
 * times that, and the info's other fields count both kinds. 0 turns the cache off. */
KERNELS_EXPORT void kernels_set_cache_limit(size_t bytes);
KERNELS_EXPORT KernelsCacheInfo kernels_cache_info(void);

/* ---- Queries. What a visitor is shown is valid during the visit; a schema, for the runtime's life. ---- */

typedef struct KernelsBackendInfo {
  size_t struct_size;
  const char* name;
  const char* plugin;
  int32_t device_type;
  uint32_t flags; /* those of plugin.h's KernelsBackend */
} KernelsBackendInfo;

typedef struct KernelsKernelInfo {
  size_t struct_size;
  const char* name;
  const char* op;
  const char* backend;
  const char* plugin;
  KernelsLayout layout;
  KernelsDTypeSet dtypes;
  int32_t priority;
} KernelsKernelInfo;

typedef struct KernelsPluginInfo {
  size_t struct_size;
  const char* path;
  const char* name;    /* empty if the file gave none */
  const char* version; /* likewise */
  const char* refusal; /* NULL if it is loaded */
} KernelsPluginInfo;

/* Public ops and passes, by name. */
KERNELS_EXPORT KernelsStatus kernels_list_ops(const KernelsRuntime* runtime,
                                              void (*visit)(void* context, const KernelsSchema*),
                                              void* context);
KERNELS_EXPORT KernelsStatus kernels_list_backends(const KernelsRuntime* runtime,
                                                   void (*visit)(void* context, const KernelsBackendInfo*),
                                                   void* context);
KERNELS_EXPORT KernelsStatus kernels_list_plugins(const KernelsRuntime* runtime,
                                                  void (*visit)(void* context, const KernelsPluginInfo*),
                                                  void* context);
/* The registrations that can serve `op`: its own and those of the passes that it is lowered to. NULL: all. */
KERNELS_EXPORT KernelsStatus kernels_list_kernels(const KernelsRuntime* runtime, const char* op,
                                                  void (*visit)(void* context, const KernelsKernelInfo*),
                                                  void* context);
KERNELS_EXPORT KernelsStatus kernels_schema(const KernelsRuntime* runtime, const char* op,
                                            const KernelsSchema** schema);
/* The dtypes that `op` has on `backend` (NULL: on any) in `layout` (KERNELS_ALL_LAYOUT: in either). */
KERNELS_EXPORT KernelsStatus kernels_dtypes(const KernelsRuntime* runtime, const char* op,
                                            const char* backend, KernelsLayout layout,
                                            KernelsDTypeSet* dtypes);
/* KERNELS_OK if the key has a kernel, directly or through passes; otherwise the message says what there is.
 */
KERNELS_EXPORT KernelsStatus kernels_find(const KernelsRuntime* runtime, const char* op, const char* backend,
                                          KernelsLayout layout, KernelsDType dtype);
/* KERNELS_OK if the backend can run here. `description` (optional) gets what it says of its device, valid
 * until this thread's next probe. */
KERNELS_EXPORT KernelsStatus kernels_probe(const KernelsRuntime* runtime, const char* backend,
                                           const char** description);
/* The DLDeviceType that a backend works on. */
KERNELS_EXPORT KernelsStatus kernels_device_type(const KernelsRuntime* runtime, const char* backend,
                                                 int32_t* device_type);

/* ---- Calls and plans ---- */

typedef struct KernelsOptions {
  size_t struct_size;
  int32_t threads;                /* 0: the runtime's */
  int32_t allow_tf32;             /* float32 may be multiplied in TF32 */
  int32_t allow_nondeterministic; /* results may differ in their bits from run to run */
  /* kernels_prepare only: it may read the filter and keep a packed copy. Runs pass that same filter,
   * unchanged; one at another address is refused. */
  int32_t constant_filter;
  int32_t limit_workspace; /* if set, no plan needs more than `workspace_limit` bytes */
  size_t workspace_limit;
  /* Tries the kernels of this name first, whatever their priority; KERNELS_DECLINED if the plan has none. */
  const char* kernel;
  /* Since ABI 1.1. */
  int32_t allow_winograd; /* a convolution's error may follow the largest sum nearby, and not its own terms */
  /* If not 0, the caller lends a pool of this many threads, and no kernel starts one. It takes the place of
   * the backend's thread count, and caps `threads`. The pool comes with each run, or with the runtime. */
  int32_t lent_threads;
  /* The lent pool while this call is planned, for packing a filter. Without one, or the runtime's, the
   * calling thread does that. */
  const KernelsThreadPool* thread_pool;
  /* kernels_prepare only. As `constant_filter`, but all plans that are given this share their packed copies,
   * and their runs never read the original: they may pass NULL for it. */
  KernelsSharedFilter* shared_filter;
} KernelsOptions;

/* Tensors are in schema order. An absent input is NULL, and trailing ones may be left off. */
typedef struct KernelsCall {
  size_t struct_size;
  const char* op;
  const char* backend;  /* NULL: the one that claims the tensors' device */
  KernelsLayout layout; /* KERNELS_ALL_LAYOUT leaves it to the tensors; otherwise they are packed to it */
  KernelsDType dtype;   /* KERNELS_ANY_DTYPE leaves it to the tensors; otherwise they must have it */
  const DLTensor* const* inputs;
  size_t num_inputs;
  /* The outputs to compute are those given here, and those in `wanted` (bit i is output i), which the runtime
   * lays out. With neither, it lays out all that the schema does not mark optional. */
  const DLTensor* const* outputs;
  size_t num_outputs;
  uint32_t wanted;
  const KernelsAttr* attrs;
  size_t num_attrs;
  const KernelsOptions* options; /* NULL: the defaults */
} KernelsCall;

typedef struct KernelsRunOptions {
  size_t struct_size;
  void* stream;
  KernelsBuffer
      workspace; /* on the tensors' device, at any alignment; without one, the run allocates its own */
  size_t workspace_bytes;
  /* Since ABI 1.1. */
  const KernelsThreadPool* thread_pool; /* for a plan that was made with `lent_threads` */
  const KernelsRunAttr* attrs;          /* run-time attributes, in place of the values that the call gave */
  size_t num_attrs;
} KernelsRunOptions;

/* Runs a call into the outputs that it gives, through the plan cache. `run` may be NULL. */
KERNELS_EXPORT KernelsStatus kernels_call(KernelsRuntime* runtime, const KernelsCall* call,
                                          const KernelsRunOptions* run);

/* Checks a call and shows each output to compute, as the runtime would lay it out. Needs no backend or data.
 */
KERNELS_EXPORT KernelsStatus kernels_infer(const KernelsRuntime* runtime, const KernelsCall* call,
                                           void (*visit)(void* context, size_t index, const DLTensor* output),
                                           void* context);

/* How one axis of an output follows from the inputs. Axes count as the caller wrote the shapes. */
typedef struct KernelsAxisRule {
  size_t struct_size;
  /* The extent is (e * scale + offset) / divisor, rounded down, where e is the extent of `axis` of `input`.
   * With a scale of 0 it is the offset. This holds for other extents of the inputs too, as long as the axes
   * `held_axes` of the inputs `held_inputs` keep theirs. Both are sets of bits. */
  int32_t input;
  int32_t axis;
  int64_t scale;
  int64_t offset;
  int64_t divisor;
  uint32_t held_inputs;
  uint32_t held_axes;
  /* What position p reads, in this call. Of `aligned_inputs` it reads position p of the axis that is as far
   * from the last, or all of an extent of 1. Of `windowed_inputs` it reads the positions q of that axis for
   * which q * period lies in [p * step + first, p * step + first + span). Of other inputs it may read all. */
  uint32_t aligned_inputs;
  uint32_t windowed_inputs;
  int64_t step;
  int64_t first;
  int64_t span;
  int64_t period;
} KernelsAxisRule;

/* Since ABI 1.2. Checks a call as kernels_infer does, and shows the rule of each axis of each output. */
KERNELS_EXPORT KernelsStatus kernels_infer_axes(const KernelsRuntime* runtime, const KernelsCall* call,
                                                void (*visit)(void* context, size_t output, size_t axis,
                                                              const KernelsAxisRule* rule),
                                                void* context);

typedef int32_t KernelsOutcome;
enum {
  KERNELS_STEP_LOWERED = 0, /* the op is made of the deeper entries that follow */
  KERNELS_STEP_CHOSEN = 1,
  KERNELS_STEP_DECLINED = 2,
  KERNELS_STEP_NOT_TRIED = 3, /* a better candidate took it */
  KERNELS_STEP_PACKED = 4     /* a tensor is copied into, or out of, the form that the kernel takes */
};

typedef struct KernelsExplanation {
  size_t struct_size;
  int32_t depth;
  KernelsOutcome outcome;
  const char* op;
  const char* kernel; /* empty for a lowering */
  const char* detail; /* why it declined, the variant chosen, or what is packed */
  KernelsLayout layout;
  int32_t priority;
  size_t workspace_bytes;
} KernelsExplanation;

/* Shows how a call is planned. If every candidate declines, it shows them all and then fails. */
KERNELS_EXPORT KernelsStatus kernels_explain(KernelsRuntime* runtime, const KernelsCall* call,
                                             void (*visit)(void* context, const KernelsExplanation*),
                                             void* context);

/* Makes a plan from descriptors; data is not read. A plan is immutable, and runs on several threads at once.
 * If the data of a host input is given and is not aligned to its elements, the plan takes it at any address.
 */
KERNELS_EXPORT KernelsStatus kernels_prepare(KernelsRuntime* runtime, const KernelsCall* call,
                                             KernelsPlan** plan);
/* The same through the plan cache: the quick way to learn a call's outputs, allocate them and run. */
KERNELS_EXPORT KernelsStatus kernels_prepare_cached(KernelsRuntime* runtime, const KernelsCall* call,
                                                    KernelsPlan** plan);
KERNELS_EXPORT void kernels_plan_destroy(KernelsPlan* plan);
/* The descriptor of output `index`, with null data; NULL if the plan does not compute it. */
KERNELS_EXPORT const DLTensor* kernels_plan_output(const KernelsPlan* plan, size_t index);
/* Likewise of input `index`; NULL if the plan was made without it. */
KERNELS_EXPORT const DLTensor* kernels_plan_input(const KernelsPlan* plan, size_t index);

typedef struct KernelsPlanMemory {
  size_t own_bytes;    /* an estimate of what is freed with the plan */
  size_t shared_bytes; /* the copies of a shared filter that it keeps alive */
} KernelsPlanMemory;

KERNELS_EXPORT KernelsPlanMemory kernels_plan_memory(const KernelsPlan* plan);
KERNELS_EXPORT size_t kernels_plan_workspace_bytes(const KernelsPlan* plan);
/* The kernels that it runs, as one line. */
KERNELS_EXPORT const char* kernels_plan_summary(const KernelsPlan* plan);
/* Refuses tensors whose shapes or strides are not the plan's. Given a workspace, it allocates nothing. */
KERNELS_EXPORT KernelsStatus kernels_plan_run(const KernelsPlan* plan, const DLTensor* const* inputs,
                                              size_t num_inputs, const DLTensor* const* outputs,
                                              size_t num_outputs, const KernelsRunOptions* run);

/* ---- Filters that plans share ---- */

/* Makes a place for the packed copies of one filter. Only kernels_prepare reads the filter, which must not
 * change between its calls; free it when no further plan is wanted. */
KERNELS_EXPORT KernelsStatus kernels_shared_filter_create(const DLTensor* filter,
                                                          KernelsSharedFilter** shared);
/* Plans stay usable afterwards. Each copy is freed with the last plan that uses it. */
KERNELS_EXPORT void kernels_shared_filter_destroy(KernelsSharedFilter* shared);
/* The size of all its copies so far. */
KERNELS_EXPORT size_t kernels_shared_filter_bytes(const KernelsSharedFilter* shared);

/* ---- Memory, on the host or through the backend of the tensor's device ---- */

/* Allocates an uninitialised tensor with the device, dtype, shape and strides of `like`. Call its deleter;
 * that frees it in the order of `stream`, which must still exist. */
KERNELS_EXPORT KernelsStatus kernels_tensor_empty(KernelsRuntime* runtime, const DLTensor* like, void* stream,
                                                  DLManagedTensorVersioned** tensor);
/* Copies between any two views of one shape and dtype: on one device, or between the host and a device. */
KERNELS_EXPORT KernelsStatus kernels_copy(KernelsRuntime* runtime, const DLTensor* from, const DLTensor* to,
                                          void* stream);
KERNELS_EXPORT KernelsStatus kernels_fill_zero(KernelsRuntime* runtime, const DLTensor* tensor, void* stream);
KERNELS_EXPORT KernelsStatus kernels_synchronize(KernelsRuntime* runtime, DLDevice device, void* stream);
/* Gives NULL, the default stream, on a backend that has no others. */
KERNELS_EXPORT KernelsStatus kernels_stream_create(KernelsRuntime* runtime, DLDevice device, void** stream);
KERNELS_EXPORT KernelsStatus kernels_stream_destroy(KernelsRuntime* runtime, DLDevice device, void* stream);

#ifdef __cplusplus
}
#endif

#endif
