/* Types shared by callers (kernels.h) and plugins (plugin.h). Plain C99.
 *
 * A struct that opens with `struct_size` grows only at its end: set the field to its sizeof, and zero
 * whatever you do not use. The other structs never change, and nor do KernelsTensorSpec and KernelsAttrSpec,
 * whose arrays callers index. */
#ifndef KERNELS_TYPES_H
#define KERNELS_TYPES_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define KERNELS_EXPORT __attribute__((visibility("default")))

/* Whether a struct from the other side is long enough to have a field. */
#define KERNELS_HAS_FIELD(type, pointer, field) \
  ((pointer)->struct_size >= offsetof(type, field) + sizeof((pointer)->field))

enum {
  KERNELS_MAX_RANK = 16,
  KERNELS_MAX_TENSORS = 16, /* inputs of one op, and likewise its outputs */
  KERNELS_MAX_ATTRS = 32,
  KERNELS_MAX_THREADS = 1024
};

/* Since ABI 1.2. In a graph, an extent that only a run can tell. */
enum { KERNELS_UNKNOWN_EXTENT = -1 };

typedef int32_t KernelsStatus;
enum {
  KERNELS_OK = 0,
  KERNELS_DECLINED = 1,         /* the call is valid, but the kernel (or every candidate) does not do it */
  KERNELS_INVALID_ARGUMENT = 2, /* the call is wrong; no output was touched */
  KERNELS_NOT_FOUND = 3,        /* no such op, backend or kernel */
  KERNELS_UNAVAILABLE = 4,      /* the backend cannot run on this machine */
  KERNELS_OUT_OF_MEMORY = 5,
  KERNELS_BAD_PLUGIN = 6,
  KERNELS_FAILED = 7 /* a kernel, a device or a vendor library failed */
};

typedef int32_t KernelsDType;
enum {
  KERNELS_ANY_DTYPE = 0, /* in a lookup: leave the dtype to the tensors */
  KERNELS_BOOL = 1,
  KERNELS_UINT8 = 2,
  KERNELS_INT8 = 3,
  KERNELS_INT16 = 4,
  KERNELS_INT32 = 5,
  KERNELS_INT64 = 6,
  KERNELS_FLOAT16 = 7,
  KERNELS_BFLOAT16 = 8,
  KERNELS_FLOAT32 = 9,
  KERNELS_FLOAT64 = 10,
  KERNELS_COMPLEX64 = 11,
  KERNELS_COMPLEX128 = 12,
  KERNELS_UINT16 = 13,
  KERNELS_UINT32 = 14,
  KERNELS_UINT64 = 15,
  KERNELS_DTYPE_END = 16
};

/* A set of dtypes: KERNELS_DTYPE_BIT(KERNELS_FLOAT32) | KERNELS_DTYPE_BIT(KERNELS_FLOAT64). */
typedef uint64_t KernelsDTypeSet;
#define KERNELS_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))

/* The order of an image tensor in memory, at either rank. */
typedef int32_t KernelsLayout;
enum { KERNELS_ALL_LAYOUT = 0, KERNELS_NCHW = 1, KERNELS_NHWC = 2 };

typedef int32_t KernelsAttrKind;
enum {
  KERNELS_ATTR_INT = 1,    /* `integer` */
  KERNELS_ATTR_INTS = 2,   /* `ints` and `count` */
  KERNELS_ATTR_FLOAT = 3,  /* `real` */
  KERNELS_ATTR_BOOL = 4,   /* `integer`, 0 or 1 */
  KERNELS_ATTR_STRING = 5, /* `text` */
  KERNELS_ATTR_FLOATS = 6  /* Since ABI 1.2: `ints` holds the bytes of `count` doubles */
};

/* A named value. A caller may give an integer where the schema has a list, a float or a bool, and any numbers
 * where it has a list of floats. */
typedef struct KernelsAttr {
  const char* name;
  KernelsAttrKind kind;
  int64_t integer;
  double real;
  const char* text;
  const int64_t* ints;
  size_t count;
} KernelsAttr;

/* The value of a run-time attribute, for one run. */
typedef struct KernelsRunAttr {
  const char* name;
  double value;
} KernelsRunAttr;

typedef void (*KernelsTask)(void* argument, size_t index);

/* Threads to run tasks on. `parallel_for` calls task(argument, i) once for each i below `tasks`, and returns
 * when all have ended. It may call them on any threads, in any order, or one after another: no task waits for
 * another, or calls `parallel_for`. */
typedef struct KernelsThreadPool {
  void* context;
  void (*parallel_for)(void* context, size_t tasks, KernelsTask task, void* argument);
} KernelsThreadPool;

/* A place in host or device memory. On a device `data` is an opaque handle, and only `byte_offset` moves. */
typedef struct KernelsBuffer {
  void* data;
  uint64_t byte_offset;
} KernelsBuffer;

/* The address of a buffer, in host memory or on a device whose handles are addresses. */
static inline void* kernels_address(KernelsBuffer buffer) {
  return (char*)buffer.data + (int64_t)buffer.byte_offset;
}

/* Flags of KernelsTensorSpec. A tensor that is neither an image nor a filter reaches kernels row-major. */
enum {
  KERNELS_TENSOR_OPTIONAL = 1,   /* an input that may be absent; an output computed only on request */
  KERNELS_TENSOR_SHAPE_ONLY = 2, /* an input whose data is never read, and may be null */
  KERNELS_TENSOR_IMAGE = 4,      /* [N, C, spatial...]: follows `data_format` and the layout */
  KERNELS_TENSOR_FILTER = 8,     /* a convolution filter, or its gradient */
  KERNELS_TENSOR_INDEX = 16      /* holds positions, so its dtype is not the call's */
};

typedef struct KernelsTensorSpec {
  size_t struct_size;
  const char* name;
  const char* doc;
  uint32_t flags;
  int32_t like; /* of an output: the input whose memory order it has when the runtime lays it out */
} KernelsTensorSpec;

typedef struct KernelsAttrSpec {
  size_t struct_size;
  const char* name;
  const char* doc;
  KernelsAttrKind kind;
  /* As one would type it: "1", "[]", "[1, 2]", "0.5", "true", "NCHW". NULL makes the attribute required.
   * In built-in schemas "auto" on an integer is a value worked out from the tensors. */
  const char* default_value;
  const char* choices; /* of a string: "max|avg", read in any letter case; NULL allows any text */
  /* The revision of the op that added it. Unless it has its default value, older kernels are passed over. */
  uint32_t since_revision;
} KernelsAttrSpec;

typedef int32_t KernelsRuleKind;
enum {
  /* The tensor may have `dtypes`, and does not give the call its dtype. The bit of KERNELS_ANY_DTYPE stands
   * for the call's. The rules of one tensor add up. */
  KERNELS_RULE_DTYPES = 1,
  /* The output may be the very memory of the input `other`, with the same dtype, shape and strides. */
  KERNELS_RULE_MAY_ALIAS = 2,
  /* The optional tensor came with `since_revision`. */
  KERNELS_RULE_ADDED = 3,
  /* The float attribute is no part of a plan: each run has a value of its own. Planning sees 0. */
  KERNELS_RULE_RUN_TIME = 4,
  /* Since ABI 1.2. The run-time attribute lies in [0, 1), and kernels also find it in KernelsRun.random_u.
   * For 0, each run draws a value, unless the op is a gradient. An attribute named "random_u" has this rule.
   */
  KERNELS_RULE_RANDOM = 5
};

/* One more fact about a tensor or an attribute of an op. */
typedef struct KernelsRule {
  KernelsRuleKind kind;
  /* The revision of the op that added the rule. Older kernels are passed over in calls that may need it. */
  uint32_t since_revision;
  const char* name;
  const char* other;
  KernelsDTypeSet dtypes;
} KernelsRule;

/* Flags of KernelsSchema. */
enum {
  KERNELS_OP_PASS = 1,       /* a building block that public ops are lowered to */
  KERNELS_OP_SEES_EMPTY = 2, /* its kernels also get calls with empty inputs, whose data may be null */
  KERNELS_OP_LINEAR = 4      /* Since ABI 1.2: it is a linear map of its one input */
};

/* The part that a tensor plays in its op. A gradient has the role of the tensor whose gradient it is. */
typedef int32_t KernelsRole;
enum {
  KERNELS_ROLE_OTHER = 0,
  KERNELS_ROLE_DATA = 1,   /* what the forward op reads */
  KERNELS_ROLE_RESULT = 2, /* what it computes */
  KERNELS_ROLE_FILTER = 3,
  KERNELS_ROLE_BIAS = 4,
  KERNELS_ROLE_SCALE = 5,
  KERNELS_ROLE_RESIDUAL = 6, /* added to the result */
  KERNELS_ROLE_MASK = 7,     /* for each element of the result, a position in the data */
  KERNELS_ROLE_INDICES = 8,  /* for each element of the data, a position in the result */
  KERNELS_ROLE_MEAN = 9,     /* these two are what a norm saves for its gradient */
  KERNELS_ROLE_VARIANCE = 10,
  KERNELS_ROLE_RUNNING_MEAN = 11,
  KERNELS_ROLE_RUNNING_VARIANCE = 12,
  KERNELS_ROLE_SUM = 13 /* a program's sum for each channel */
};

/* What a tensor means. This struct never changes. */
typedef struct KernelsMeaning {
  KernelsRole role;
  /* In a gradient op, the tensor is the one named `primal` of the op that is differentiated, or with
   * `is_gradient`, the gradient of that one. */
  int32_t is_gradient;
  const char* primal;
  /* Of an output: the input whose new value it is, and without which it is absent. Otherwise NULL. */
  const char* updates;
} KernelsMeaning;

/* The loosest promise of docs/use/operators.md that an op's results come under. */
typedef int32_t KernelsAccuracy;
enum {
  KERNELS_ACCURACY_UNSTATED = 0,
  KERNELS_ACCURACY_EXACT = 1,      /* values are copied or selected */
  KERNELS_ACCURACY_SUMS = 2,       /* the error is bounded by the terms of each sum */
  KERNELS_ACCURACY_NORMALIZED = 3, /* it is bounded by the moments of each set */
  KERNELS_ACCURACY_FUNCTION = 4    /* it is bounded by each result, or by the terms that cancel in it */
};

typedef struct KernelsSchema {
  size_t struct_size;
  const char* name;
  const char* doc;
  const KernelsTensorSpec* inputs;
  size_t num_inputs;
  const KernelsTensorSpec* outputs;
  size_t num_outputs;
  const KernelsAttrSpec* attrs;
  size_t num_attrs;
  const char* gradient; /* the op that computes this one's gradients, or NULL */
  uint32_t flags;
  /* Since ABI 1.1. */
  const KernelsRule* rules;
  size_t num_rules;
  /* Since ABI 1.2. The host fills these in, and a plugin leaves them out. */
  const char* family;      /* of a built-in op, such as "convolution"; otherwise NULL */
  const char* gradient_of; /* the op whose `gradient` this one is, or NULL */
  const KernelsMeaning* input_meanings;
  const KernelsMeaning* output_meanings;
  KernelsAccuracy accuracy;
  int32_t spatial_rank; /* of its images, or 0 if that is not fixed */
} KernelsSchema;

#endif
