/* Graphs, since ABI 1.2: a whole network is described once, compiled into a model, and run at any size.
 * docs/use/graph.md is the manual. Statuses and messages are those of kernels.h. */
#ifndef KERNELS_GRAPH_H
#define KERNELS_GRAPH_H

#include <kernels/kernels.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KernelsGraph KernelsGraph;
typedef struct KernelsModel KernelsModel;

/* An input, a constant or a node's result, in one graph. 0 is an absent value. */
typedef uint64_t KernelsValue;

enum {
  KERNELS_MAX_NODES = 100000, /* of a graph; it may have as many inputs, and four times as many constants */
  KERNELS_MAX_EXTENT = INT32_MAX, /* of any axis of a graph's inputs */
  KERNELS_MAX_BACKENDS = 16       /* of a model */
};

/* ---- Building. A refused call leaves the graph as it was. ---- */

/* The runtime must outlive the graph, but not the models. */
KERNELS_EXPORT KernelsStatus kernels_graph_create(KernelsRuntime* runtime, KernelsGraph** graph);
/* Models stay usable afterwards. */
KERNELS_EXPORT void kernels_graph_destroy(KernelsGraph* graph);

/* An extent may be KERNELS_UNKNOWN_EXTENT. Runs take the inputs in the order in which they were added. `name`
 * is optional, and so is `example`: the extents in one typical run, on which nodes are checked first. */
KERNELS_EXPORT KernelsStatus kernels_graph_input(KernelsGraph* graph, KernelsDType dtype,
                                                 const int64_t* extents, const int64_t* example, size_t rank,
                                                 const char* name, KernelsValue* value);

/* Flags of kernels_graph_constant. */
enum {
  /* The tensor stays valid and unchanged until the graph's last compile, so it need not be copied now. */
  KERNELS_BORROW = 1
};

/* Copies a tensor from any device. The same memory with the same contents gives the same value. */
KERNELS_EXPORT KernelsStatus kernels_graph_constant(KernelsGraph* graph, const DLTensor* tensor,
                                                    uint32_t flags, KernelsValue* value);

/* Attributes that only the size of a run can tell, such as the shape of a reshape. Their node is never folded
 * or fused. */
typedef struct KernelsLateAttrs {
  size_t struct_size;
  const KernelsValue* measured; /* the values on whose extents they depend */
  size_t num_measured;
  uint32_t varying_axes; /* a bit for each axis of the outputs whose extent they can change */
  /* Gets the extents of each measured value, and gives all of the node's attributes, which must last until
   * this thread's next call. It returns NULL, or why those extents are wrong. It is called when the node is
   * added, with examples for unknown extents, and for each new size, perhaps on several threads at once. */
  const char* (*compute)(void* context, const int64_t* const* extents, const KernelsAttr** attrs,
                         size_t* num_attrs);
  void* context; /* must outlive the graph and its models */
} KernelsLateAttrs;

/* A call of any op or pass. The fields are those of KernelsCall. */
typedef struct KernelsNode {
  size_t struct_size;
  const char* op;
  const KernelsValue* inputs;
  size_t num_inputs;
  const KernelsAttr* attrs;
  size_t num_attrs;
  uint32_t wanted;
  const char* name;             /* optional: for errors and reports, which otherwise count the nodes from 0 */
  const KernelsLateAttrs* late; /* optional: in place of `attrs` */
} KernelsNode;

/* `outputs` gets KERNELS_MAX_TENSORS values in schema order, with 0 for those that are not computed. */
KERNELS_EXPORT KernelsStatus kernels_graph_add(KernelsGraph* graph, const KernelsNode* node,
                                               KernelsValue* outputs);

/* What is known of a value. `extents` has room for KERNELS_MAX_RANK. */
KERNELS_EXPORT KernelsStatus kernels_graph_describe(const KernelsGraph* graph, KernelsValue value,
                                                    KernelsDType* dtype, int64_t* extents, size_t* rank);
/* The extents of a value in the run that the graph takes as its example, which tell a network's proportions.
 * Where an input has no example of its own, its unknown extents are 2 on the first axis and 256 on the
 * others. */
KERNELS_EXPORT KernelsStatus kernels_graph_example(const KernelsGraph* graph, KernelsValue value,
                                                   int64_t* extents);
/* Shows the graph as one text in Graphviz's DOT language. */
KERNELS_EXPORT KernelsStatus kernels_graph_draw(const KernelsGraph* graph,
                                                void (*visit)(void* context, const char* text),
                                                void* context);

/* ---- Compiling ---- */

/* The stages that can be skipped, to test them or to measure what they gain. */
enum {
  KERNELS_STAGE_SIMPLIFY = 1,
  KERNELS_STAGE_FUSE = 2,
  KERNELS_STAGE_PLACE = 4, /* without it, each node goes to the first backend that has it */
  KERNELS_STAGE_LAY_OUT = 8,
  KERNELS_STAGE_PACK = 16,
  KERNELS_STAGE_SCHEDULE = 32,
  KERNELS_STAGE_ALLOCATE = 64, /* without it, no memory is used twice */
  KERNELS_ALL_STAGES = 127
};

typedef struct KernelsCompileOptions {
  size_t struct_size;
  /* The most wanted first. With none, they are those in KERNELS_BACKENDS, or else the one that claims the
   * host. */
  const char* const* backends;
  size_t num_backends;
  int32_t device_id; /* on each backend's type of device */
  uint32_t skipped_stages;
  /* For all nodes, or NULL. `kernel` and the options for filters must not be set, and `thread_pool` serves
   * only while compiling. */
  const KernelsOptions* options;
  size_t plan_bytes;  /* bounds the plans of the sizes that the model keeps; 0 is 32 MiB */
  size_t cache_bytes; /* the cache that a thread has to itself; 0 asks the system */
  /* Optional: a model of the same runtime, backends and device, whose arenas this one uses too. That saves
   * memory where they run in turn. */
  const KernelsModel* shares_arenas_with;
} KernelsCompileOptions;

/* Makes a model that computes `outputs` from all of the graph's inputs. It is immutable, and runs on several
 * threads and at several sizes at once. NULL `options` are the defaults. */
KERNELS_EXPORT KernelsStatus kernels_graph_compile(const KernelsGraph* graph, const KernelsValue* outputs,
                                                   size_t num_outputs, const KernelsCompileOptions* options,
                                                   KernelsModel** model);
KERNELS_EXPORT void kernels_model_destroy(KernelsModel* model);

/* ---- Running. Tensors may have any strides, and lie on the host or on a backend's device. ---- */

/* Plans for inputs like these, and shows each output as the model would lay it out: on the first input's
 * device, and channels last only if that input is. Data is not read. The run options may be NULL; with their
 * `thread_pool` a new size is planned sooner. */
KERNELS_EXPORT KernelsStatus kernels_model_infer(
    const KernelsModel* model, const DLTensor* const* inputs, size_t num_inputs, const KernelsRunOptions* run,
    void (*visit)(void* context, size_t index, const DLTensor* output), void* context);
/* No output may overlap another tensor. Of the run options, which may be NULL, it takes `stream` and
 * `thread_pool`. */
KERNELS_EXPORT KernelsStatus kernels_model_run(const KernelsModel* model, const DLTensor* const* inputs,
                                               size_t num_inputs, const DLTensor* const* outputs,
                                               size_t num_outputs, const KernelsRunOptions* run);

/* ---- Reports ---- */

/* One step of a run: a node, several that are fused, or a copy. */
typedef struct KernelsStepReport {
  size_t struct_size;
  const int32_t* nodes; /* the graph's, counted from 0 in the order in which they were added */
  size_t num_nodes;
  const char* op;
  const char* backend;
  const char* kernels; /* as kernels_plan_summary gives them */
  const char* result;  /* "float32[1,32,112,112]" */
  KernelsLayout layout;
  const char* memory;   /* where the result lies: "arena", "in place", "joined", "cache" or "output" */
  int32_t chain;        /* steps that threads take their own parts through have one number; others have -1 */
  const char* parts;    /* how its chain is cut: "2 samples x 4 bands" */
  const char* declined; /* why other backends and kernels do not run it, one reason to a line */
  double seconds;       /* in a profile; the steps of a chain share its time by their work */
} KernelsStepReport;

typedef struct KernelsNodeReport {
  size_t struct_size;
  const char* name; /* empty if it was given none */
  const char* op;
  int32_t step;     /* the first that does its work, or -1 if none needs to */
  const char* fate; /* what became of it, and why */
} KernelsNodeReport;

typedef struct KernelsReport {
  size_t struct_size;
  const KernelsStepReport* const* steps;
  size_t num_steps;
  const KernelsNodeReport* const* nodes;
  size_t num_nodes;
  size_t arena_bytes; /* on all devices */
  size_t live_bytes;  /* the most of that which is in use at one time */
  double seconds;     /* in a profile: of a whole run */
  const char* table;  /* all of this as text */
} KernelsReport;

/* Shows how inputs like these are run. Data is not read. */
KERNELS_EXPORT KernelsStatus kernels_model_explain(const KernelsModel* model, const DLTensor* const* inputs,
                                                   size_t num_inputs,
                                                   void (*visit)(void* context, const KernelsReport*),
                                                   void* context);
/* The same, with the median times of `runs` runs that follow a first one, or with 0 those of the first.
 * It waits for a device after each step. With no outputs, it makes its own. */
KERNELS_EXPORT KernelsStatus kernels_model_profile(const KernelsModel* model, const DLTensor* const* inputs,
                                                   size_t num_inputs, const DLTensor* const* outputs,
                                                   size_t num_outputs, const KernelsRunOptions* run,
                                                   int32_t runs,
                                                   void (*visit)(void* context, const KernelsReport*),
                                                   void* context);

/* What a model holds now, on all devices. This struct never changes. */
typedef struct KernelsModelMemory {
  size_t constant_bytes; /* originals and packed copies */
  size_t
      arena_bytes;   /* of the arenas that no run is using; there is one for each run that was ever at once */
  size_t plan_bytes; /* an estimate */
  size_t sizes;      /* how many sizes have a plan */
} KernelsModelMemory;

KERNELS_EXPORT KernelsModelMemory kernels_model_memory(const KernelsModel* model);

#ifdef __cplusplus
}
#endif

#endif
