/* The plugin interface. A plugin is a shared library that exports one function, kernels_plugin(), and imports
 * nothing from the host. Everything that its table points to must stay valid for the life of the process. */
#ifndef KERNELS_PLUGIN_H
#define KERNELS_PLUGIN_H

#include <kernels/types.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host loads plugins of its own major version, whatever their minor version. */
enum { KERNELS_ABI_MAJOR = 1, KERNELS_ABI_MINOR = 2 };

enum { KERNELS_WORKSPACE_ALIGNMENT = 256 };

/* Where a function that does not return KERNELS_OK says why. */
typedef struct KernelsMessage {
  char text[512];
} KernelsMessage;

/* `return kernels_fail(why, KERNELS_DECLINED, "needs stride 1");` */
static inline KernelsStatus kernels_fail(KernelsMessage* why, KernelsStatus status, const char* text) {
  size_t i = 0;
  for (; text[i] != '\0' && i + 1 < sizeof why->text; ++i) why->text[i] = text[i];
  why->text[i] = '\0';
  return status;
}

typedef int32_t KernelsLogLevel;
enum { KERNELS_LOG_DEBUG = 1, KERNELS_LOG_INFO = 2, KERNELS_LOG_WARNING = 3, KERNELS_LOG_ERROR = 4 };

/* Fills `packed`, which is on the problem's device. */
typedef KernelsStatus (*KernelsPack)(void* argument, void* packed, KernelsMessage* why);

/* What the host lends to a plugin. Memory comes from the caller's allocator if there is one; `allocate`
 * returns NULL when there is none left. Use it for tensor data that a plan keeps. */
typedef struct KernelsHost {
  size_t struct_size;
  void* context;
  void (*log)(void* context, KernelsLogLevel level, const char* text);
  void* (*allocate)(void* context, DLDevice device, size_t bytes, void* stream);
  void (*deallocate)(void* context, DLDevice device, void* data, void* stream);
  /* Since ABI 1.1. In `prepare`, for a constant filter: gives `bytes` of memory that hold it in a form of the
   * kernel's own, until the state is released. `pack` is called unless another plan already has that form.
   * `form` names it among the plugin's, and must spell out all that the bytes depend on, apart from the
   * filter's dtype, shape and values. */
  KernelsStatus (*share_filter)(void* context, const char* form, size_t bytes, KernelsPack pack,
                                void* argument, const void** packed, KernelsMessage* why);
} KernelsHost;

/* Which of its family's passes a problem is. Both are 0 for other ops. */
typedef int32_t KernelsDirection;
enum {
  KERNELS_FORWARD = 1,
  KERNELS_INPUT_GRAD = 2,
  KERNELS_FILTER_GRAD = 3,
  KERNELS_BACKWARD = 4,          /* any of a convolution's gradients */
  KERNELS_TRANSPOSE_BACKWARD = 5 /* any of a transposed convolution's */
};
typedef int32_t KernelsReducer;
enum { KERNELS_REDUCE_MAX = 1, KERNELS_REDUCE_AVERAGE = 2, KERNELS_REDUCE_LP = 3 };

/* Since ABI 1.2. Elementwise work as data; docs/extend/passes.md lists the functions. */
typedef int32_t KernelsInstructionKind;
enum {
  KERNELS_INSTRUCTION_VALUE = 1,    /* the element that passes through a prologue or an epilogue */
  KERNELS_INSTRUCTION_INPUT = 2,    /* an element of `input`, which is broadcast as in NumPy */
  KERNELS_INSTRUCTION_CHANNEL = 3,  /* the element of `input`, a vector, for the position on axis 1 */
  KERNELS_INSTRUCTION_CONSTANT = 4, /* `constant` */
  KERNELS_INSTRUCTION_FUNCTION = 5  /* `function` of the results of earlier instructions */
};
enum { KERNELS_MAX_INSTRUCTIONS = 64, KERNELS_MAX_ARGUMENTS = 3, KERNELS_MAX_SUMS = 2 };

typedef struct KernelsInstruction {
  KernelsInstructionKind kind;
  int32_t input;
  double constant;
  const char* function; /* decline a name that you do not know */
  size_t num_arguments;
  int32_t arguments[KERNELS_MAX_ARGUMENTS];
} KernelsInstruction;

/* An output that holds the sum of an instruction's results over all axes but axis 1. */
typedef struct KernelsSum {
  int32_t instruction;
  int32_t output;
} KernelsSum;

/* Every instruction contributes to the result or to a sum. */
typedef struct KernelsProgram {
  size_t struct_size;
  const KernelsInstruction* instructions;
  size_t num_instructions;
  int32_t result; /* an instruction, or -1 if only sums are wanted */
  const KernelsSum* sums;
  size_t num_sums;
  const int64_t* shape; /* of every instruction's results, which operands are broadcast to */
  size_t rank;
} KernelsProgram;

/* A checked call. It stays valid, with all it points to, until the kernel's state is released.
 *
 * Tensors are in schema order, NULL where an input is absent or an output is not wanted. None is empty,
 * but for the inputs of an op that asks to see those,
 * images are in N, C, spatial order, and `strides` is never NULL. Unless the kernel's flags say otherwise,
 * images are dense in `layout`, and all else is dense and row-major. `data` is NULL, but for a filter that
 * the caller has declared constant: the kernel may read that one while it prepares, and keep a copy. */
typedef struct KernelsProblem {
  size_t struct_size;
  const char* op;
  KernelsLayout layout; /* KERNELS_NCHW or KERNELS_NHWC */
  KernelsDType dtype;
  DLDevice device;
  const DLTensor* const* inputs;
  size_t num_inputs;
  const DLTensor* const* outputs;
  size_t num_outputs;
  const KernelsAttr* attrs; /* all of them, in schema order, of the schema's kinds, in canonical form */
  size_t num_attrs;
  int32_t threads; /* at least 1; with 1, start no thread */
  int32_t allow_tf32;
  int32_t deterministic;
  size_t workspace_limit; /* the host passes over a kernel that asks for more */
  const KernelsHost* host;
  /* Since ABI 1.1. */
  int32_t allow_winograd; /* transforms may mix the terms of neighbouring results */
  int32_t named;          /* the caller asked for this kernel by name */
  KernelsDirection direction;
  KernelsReducer reducer;
  const KernelsThreadPool* thread_pool; /* for `prepare` to use, and not to keep */
  int32_t lent_threads;                 /* not 0: the caller's threads are the only ones to be used */
  /* Since ABI 1.2. Each is NULL if there is none. */
  const KernelsProgram* program; /* gives output 0: all of an elementwise pass, or a fused one's epilogue */
  const KernelsProgram* prologues[2]; /* what a fused pass applies to the elements of inputs 0 and 1 */
} KernelsProblem;

/* Since ABI 1.2. In a kernel's problem, a run-time attribute has this `integer`, and its `real` is NaN. */
enum { KERNELS_GIVEN_AT_RUN_TIME = -1 };

/* The attribute of this name, or NULL. */
static inline const KernelsAttr* kernels_find_attr(const KernelsProblem* problem, const char* name) {
  for (size_t i = 0; i < problem->num_attrs; ++i) {
    if (strcmp(problem->attrs[i].name, name) == 0) return &problem->attrs[i];
  }
  return NULL;
}

/* Since ABI 1.2. A value of `keeps_filter`, with which a graph frees a convolution's original filter. The
 * plugin promises that its kernels read a constant filter only in the `pack` of `share_filter`, and that this
 * state's one form lets them take the layer at any size, with any programs and threads. Where a run of theirs
 * has a buffer for the filter all the same, that holds this form, perhaps of another filter, and they use it.
 */
enum { KERNELS_KEEPS_FILTER_FOR_ALL_SIZES = 2 };

/* What `prepare` fills in. The host zeroes it first. */
typedef struct KernelsPrepared {
  size_t struct_size;
  void* state;            /* handed to `run` and `release` */
  size_t workspace_bytes; /* scratch memory that each run needs, on the problem's device */
  size_t state_bytes;     /* about how much memory `state` holds, for the plan cache's bound */
  char detail[192];       /* the variant chosen, for `explain` */
  /* Since ABI 1.1. */
  int32_t keeps_filter; /* `run` never reads the constant filter's buffer, so the host need not keep one */
} KernelsPrepared;

/* One run. Buffers are in schema order and aligned to their element, no more. */
typedef struct KernelsRun {
  size_t struct_size;
  const KernelsProblem* problem;
  const KernelsBuffer* inputs;
  const KernelsBuffer* outputs;
  KernelsBuffer workspace; /* aligned to KERNELS_WORKSPACE_ALIGNMENT; holds garbage */
  void* stream;            /* the caller's, or NULL for the backend's default */
  float random_u;          /* of fractional pooling, in (0, 1): read it here, not in the attributes */
  /* Since ABI 1.1. The two functions below read these, on a host of any version. */
  const KernelsThreadPool* thread_pool; /* the caller's, or else the backend's own threads */
  const KernelsRunAttr* attrs;
  size_t num_attrs;
  size_t drew_random_u; /* not 0: the caller gave none, and expects another in the next run */
} KernelsRun;

/* Calls task(argument, i) for each i below `tasks`, on up to problem->threads threads. For results that
 * repeat, split the work by that count or by the shapes, and let no result depend on the order of the tasks.
 */
static inline void kernels_parallel_for(const KernelsRun* run, size_t tasks, KernelsTask task,
                                        void* argument) {
  if (KERNELS_HAS_FIELD(KernelsRun, run, thread_pool)) {
    run->thread_pool->parallel_for(run->thread_pool->context, tasks, task, argument);
  } else {
    for (size_t i = 0; i < tasks; ++i) task(argument, i);
  }
}

/* This run's value of a float attribute, whether it is a run-time one or not; 0 if the op has none. */
static inline double kernels_run_attr(const KernelsRun* run, const char* name) {
  for (size_t i = 0; KERNELS_HAS_FIELD(KernelsRun, run, num_attrs) && i < run->num_attrs; ++i) {
    if (strcmp(run->attrs[i].name, name) == 0) return run->attrs[i].value;
  }
  const KernelsAttr* planned = kernels_find_attr(run->problem, name);
  return planned != NULL ? planned->real : 0;
}

/* Flags of KernelsKernel. The first two say what it takes without the host packing a copy first. */
enum {
  KERNELS_ANY_STRIDES = 1,      /* every view: odd, negative and (on inputs) zero strides */
  KERNELS_ANY_FILTER_ORDER = 2, /* filters that are dense and channels last, as well as row-major ones */
  /* All its parallel work goes through `thread_pool`. Without this, it gets one thread where threads are
     lent. */
  KERNELS_USES_THREAD_POOL = 4,
  /* Since ABI 1.2. Where the kernel of this name has declined a fused pass, this one for a part of it would
   * decline too, so the host need not ask. */
  KERNELS_DECLINES_ALIKE = 8,
  /* Since ABI 1.2. It takes images with gaps between their samples, and between their channels' planes (NCHW)
   * or their pixels (NHWC). A slice of the channels is such a view, and so is a band of rows in 2-D.
   * Masks and indices stay dense, and so do the channels of an image of one pixel. */
  KERNELS_OUTER_STRIDES = 16
};

/* One registration. Candidates are tried by falling priority, an exact layout before KERNELS_ALL_LAYOUT. The
 * bundled plugins use negative priorities. Two registrations with the same key and priority are refused. */
typedef struct KernelsKernel {
  size_t struct_size;
  const char* name; /* shown by `explain`; several registrations may share it */
  const char* op;
  const char* backend;
  KernelsLayout layout; /* KERNELS_ALL_LAYOUT: it handles both, and the problem says which */
  KernelsDTypeSet dtypes;
  int32_t priority;
  uint32_t flags;
  /* Optional. KERNELS_DECLINED moves on to the next candidate; any other failure ends the call. */
  KernelsStatus (*prepare)(const KernelsProblem* problem, KernelsPrepared* prepared, KernelsMessage* why);
  /* Writes every element of every wanted output. It may run on several threads at once with one `state`. */
  KernelsStatus (*run)(const void* state, const KernelsRun* run, KernelsMessage* why);
  void (*release)(void* state); /* optional */
  uint32_t revision;            /* of the op's schema that the kernel was written for */
} KernelsKernel;

/* Flags of KernelsBackend. */
enum {
  KERNELS_CLAIMS_DEVICE = 1,  /* it runs calls on its device type that name no backend; one claim per type */
  KERNELS_FLAT_ADDRESSES = 2, /* its handles are addresses, so two different ones may overlap */
  KERNELS_PREFERS_CHANNELS_LAST = 4 /* Since ABI 1.2: a graph gives its convolutions' results that layout */
};

typedef int32_t KernelsCopyKind;
enum { KERNELS_HOST_TO_DEVICE = 1, KERNELS_DEVICE_TO_HOST = 2, KERNELS_DEVICE_TO_DEVICE = 3 };

/* A backend. One on kDLCPU needs only a name: the host manages its memory and packs its views. Any other
 * needs `allocate` to `synchronize`, and registers the pass `strided_copy` if the host is to pack views for
 * it. `device` is a DLDevice's device_id. Work is ordered on `stream`, and NULL is the default stream. */
typedef struct KernelsBackend {
  size_t struct_size;
  const char* name;
  int32_t device_type; /* a DLDeviceType */
  uint32_t flags;
  /* Optional. Can it run here? Asked before a plan is made or memory is touched, so remember the answer. On
   * KERNELS_OK the message may describe the device. */
  KernelsStatus (*probe)(KernelsMessage* message);
  /* Optional, and cheap: the thread count of a call from this thread that asks for none. Without it, 1. */
  int32_t (*default_threads)(void);
  KernelsStatus (*allocate)(int32_t device, size_t bytes, void* stream, void** data, KernelsMessage* why);
  /* Work already queued on `stream` may still use the memory. */
  void (*deallocate)(int32_t device, void* data, void* stream);
  /* When it returns, the host side may be read or reused. */
  KernelsStatus (*copy)(int32_t device, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from,
                        size_t bytes, void* stream, KernelsMessage* why);
  KernelsStatus (*fill_zero)(int32_t device, KernelsBuffer to, size_t bytes, void* stream,
                             KernelsMessage* why);
  KernelsStatus (*synchronize)(int32_t device, void* stream, KernelsMessage* why);
  /* Optional, as a pair. */
  KernelsStatus (*create_stream)(int32_t device, void** stream, KernelsMessage* why);
  void (*destroy_stream)(int32_t device, void* stream);
  /* Since ABI 1.1. Optional: the backend's own threads, which serve as `thread_pool` where none is lent. */
  void (*parallel_for)(int32_t threads, size_t tasks, KernelsTask task, void* argument);
  /* Since ABI 1.2. Waits for the work on all of a device's streams. The host calls it before and after it
   * copies a constant filter, and before it frees that copy, since it cannot know which streams use either.
   * Without it, the host waits for the default stream. */
  KernelsStatus (*synchronize_device)(int32_t device, KernelsMessage* why);
} KernelsBackend;

typedef struct KernelsShape {
  KernelsDType dtype;
  int32_t rank;
  int64_t extents[KERNELS_MAX_RANK];
} KernelsShape;

/* What an op is lowered with. A tensor here is one of the problem's, or one that `temporary` or `view` gave,
 * and is known by its address. Return any failure as it is. */
typedef struct KernelsLowering {
  size_t struct_size;
  void* context;
  /* Adds a call of one of the op's parts to the plan. Its run-time attributes take the values of the op's own
   * of the same names. */
  KernelsStatus (*emit)(void* context, const char* part, const DLTensor* const* inputs, size_t num_inputs,
                        const DLTensor* const* outputs, size_t num_outputs, const KernelsAttr* attrs,
                        size_t num_attrs, KernelsMessage* why);
  /* A tensor in the workspace with the dtype and shape of `like`: dense, in the memory order closest to its.
   */
  KernelsStatus (*temporary)(void* context, const DLTensor* like, const DLTensor** tensor,
                             KernelsMessage* why);
  /* A view with the shape and strides of `like`, which starts `offset` elements from the start of `base`. */
  KernelsStatus (*view)(void* context, const DLTensor* base, const DLTensor* like, int64_t offset,
                        const DLTensor** tensor, KernelsMessage* why);
} KernelsLowering;

/* A new op. Where an input is empty no kernel runs, and the outputs are zeros; unless the schema has
 * KERNELS_OP_SEES_EMPTY, or there is a `lower`, which then gets the call. */
typedef struct KernelsOp {
  size_t struct_size;
  const KernelsSchema* schema;
  /* Checks the inputs and attributes, and gives the shape of every output, wanted or not. The problem has no
   * outputs yet, and its inputs may be empty. Each shape arrives with the call's dtype, or under
   * KERNELS_RULE_DTYPES with an allowed one: that of the caller's own output, if it gave one. */
  KernelsStatus (*infer)(const KernelsProblem* problem, KernelsShape* outputs, KernelsMessage* why);
  /* Since ABI 1.1. Optional: computes the op by other ops, on a backend that has no willing kernel for it.
   * The problem's tensors have the caller's strides. */
  KernelsStatus (*lower)(const KernelsProblem* problem, const KernelsLowering* lowering, KernelsMessage* why);
  /* The ops and passes that `lower` may emit, its main part first: "conv2d|add". */
  const char* parts;
} KernelsOp;

typedef struct KernelsPlugin {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* name;
  const char* version;
  const KernelsKernel* kernels;
  size_t num_kernels;
  const KernelsBackend* backends;
  size_t num_backends;
  const KernelsOp* ops;
  size_t num_ops;
  /* Optional; called once per process, before anything else. A failure refuses the plugin, so leave the
   * search for devices to `probe`. `host` stays valid, and allocates host memory only. */
  KernelsStatus (*start)(const KernelsHost* host, KernelsMessage* why);
} KernelsPlugin;

KERNELS_EXPORT const KernelsPlugin* kernels_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
