// What the stages that are run for each size make of a network: operations on tensors, their schedule, the
// kernels' launches, and the memory of all of them.
#pragma once

#include <map>

#include "core/graph/constants.hpp"

namespace kernels::graph {

// What is the same for all sizes.
struct Compiled {
  const Network& network;
  const Targets& targets;
  const Constants& constants;
};

// One of a run's tensors, as far as planning cares.
struct Argument {
  Value view;
  size_t device = kHostDevice;
  bool is_unaligned = false;
};

struct Arguments {
  std::vector<Argument> inputs;
  std::vector<std::optional<Argument>> outputs;  // absent where it is as the model would lay it out

  // How the model lays out an output.
  Argument usual_output(DType dtype, const Shape& shape) const;
};

// What the kernels have refused so far, at one size. Planning starts again with each new refusal.
struct Verdict {
  uint32_t refused_backends = 0;
  bool is_unfused = false;
  bool is_uncut = false;
  ops::Names reasons = {};
  KernelsStatus status = KERNELS_NOT_FOUND;  // of the last
};
using Verdicts = std::map<const Node*, Verdict>;

struct Placed {
  const Node* node;
  size_t site;
  bool is_lone = false;  // it was not worth the copies to an earlier backend's device
};

struct Buffer {
  enum class Kind { arena, scratch, argument, constant };

  Kind kind;
  size_t device;
  int64_t bytes = 0;
  const void* data = nullptr;  // of a constant
  // In an arena, or in each thread's scratch memory. Of an argument it is the index, with the outputs after
  // the inputs.
  int64_t offset = 0;
  // The first and the last operation that need it.
  int32_t first = INT32_MAX;
  int32_t last = -1;
};

using TensorId = int32_t;

struct Tensor {
  Value view;            // as the caller would write it; its slot is its buffer
  int32_t written = -1;  // the last operation that writes any of it
  int32_t last_read = -1;
  bool is_result = false;      // that operation writes just this tensor
  bool is_kept = false;        // it is also reached through other tensors, or by the caller
  bool is_movable = false;     // it may still become a part of another buffer
  bool keeps_strides = false;  // if it moves
  bool is_joined = false;      // it is a part of a larger tensor, and its strides are settled with that one's
};

struct Operation {
  const Node* node;  // null for a copy of the graph's own
  // Its tensors have the right shapes, but not the final strides. Operations that share it can share
  // routines.
  std::shared_ptr<const ops::Call> call;
  std::vector<KernelsRunAttr> run_attrs;
  size_t site;
  std::vector<TensorId> inputs, outputs;  // absent also where only the shape is needed
  // Not 0: it copies the bytes that its input spans to the same places in its output, with no kernel.
  KernelsCopyKind transfer = 0;
  bool is_unaligned = false;
  Attrs late_attrs = {};  // its node's, at this size
  bool is_lone = false;
  bool is_in_place = false;
  const Node* purpose = nullptr;  // of a copy: the node that it is a part of, if any
};

// How a chain is cut. Each part is a group of samples, a band of rows, and if there are shares, one of those.
struct Cut {
  int64_t groups = 1;
  int64_t bands = 1;
  int64_t shares = 0;

  int64_t parts() const { return groups * bands * std::max<int64_t>(shares, 1); }
};

struct Launch {
  struct Operand {
    uint32_t slot;
    uint32_t buffer;
    int64_t byte_offset;
  };

  int32_t operation;
  const Routine* routine;  // null for a transfer
  std::vector<Operand> operands;
};

// One operation on all threads, or a chain of them, which each thread takes its own parts through.
struct Stage {
  int32_t first;
  int32_t end;
  std::optional<Cut> cut = {};
  std::vector<std::vector<Launch>> parts = {};
};

struct Blueprint {
  std::vector<Buffer> buffers;
  std::vector<Tensor> tensors;
  std::vector<Operation> operations;
  std::vector<Stage> stages;
  std::deque<Routine> routines;
  std::vector<Argument> outputs;
  std::vector<std::pair<const Node*, const char*>> idle_nodes;  // those that need no operation, and why

  std::vector<int64_t> arena_bytes;  // by device; the host's starts with the threads' scratch memory
  int64_t scratch_bytes = 0;         // of one thread
  int64_t live_bytes = 0;
};

// How a blueprint is wanted.
struct Occasion {
  const KernelsThreadPool* pool = nullptr;  // the caller's
  bool explains = false;
};

// The stages, in order. Each is described where it is defined.
std::vector<Placed> place(const Compiled& model, const Arguments& arguments, const Verdicts& verdicts);
Blueprint lay_out(const Compiled& model, const Arguments& arguments, const std::vector<Placed>& nodes,
                  Verdicts& verdicts);
class Flows;
void schedule(const Targets& targets, const Flows& flows, Blueprint& blueprint);
// Returns false if it has added a verdict.
bool prepare_launches(const Compiled& model, const Flows& flows, const Occasion& occasion,
                      Blueprint& blueprint, Verdicts& verdicts);
void allocate(const Targets& targets, Blueprint& blueprint);

// Refuses a caller's output that has not the dtype and the shape of what is computed.
void check_output(size_t index, const Value& given, const Value& computed);
// The first backend that has a node and has not refused it. Throws if there is none.
size_t first_site(const Compiled& model, const Node& node, const Verdicts& verdicts);
// `node 3, conv2d(float32[1,3,8,8] NCHW, float32[8,3,3,3]) on cpu`
std::string describe(const Compiled& model, const Operation& operation);

// Calls task(i) for each i below `tasks` on a pool, in the caller's floating-point mode. It throws the first
// failure once all have ended.
void for_each_task(const KernelsThreadPool& pool, size_t tasks, const std::function<void(size_t)>& task);

// Runs a blueprint. `buffers` has the place of each of its buffers, and `seconds`, unless it is null, gets
// the time of each operation.
void execute(const Compiled& model, const Blueprint& blueprint, const std::vector<KernelsBuffer>& buffers,
             const KernelsRunOptions& options, double* seconds);

}  // namespace kernels::graph
