// A header-only C++ layer over plugin.h. A kernel is a class:
//
//   struct Negate {
//     explicit Negate(const Problem& problem) {          // prepares, or declines
//       require(problem.dtype() == DType::float32, "needs float32");
//     }
//     void run(const Run& run) const;
//     size_t workspace_bytes() const;                    // these five are optional
//     size_t state_bytes() const;
//     bool keeps_filter() const;
//     std::string detail() const;
//     const char* objection() const;                     // unless null, declines without an exception
//   };
//
// and its registration is one line: kernel<Negate>("mine.negate", "negate", "cpu", Layout::ALL_LAYOUT,
// kFloats).
#pragma once

#include <kernels/plugin.h>

#include <kernels/attr.hpp>
#include <memory>
#include <new>
#include <span>
#include <string_view>

namespace kernels::plugin {

// Declines the problem unless the condition holds. The reason completes "declined: ...".
inline void require(bool condition, const char* reason) {
  if (!condition) throw Error(KERNELS_DECLINED, reason);
}

inline std::span<const int64_t> shape_of(const DLTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}
inline std::span<const int64_t> strides_of(const DLTensor& tensor) {
  return {tensor.strides, static_cast<size_t>(tensor.ndim)};
}
inline int64_t element_count(const DLTensor& tensor) {
  int64_t count = 1;
  for (const int64_t extent : shape_of(tensor)) count *= extent;
  return count;
}

enum class Direction : KernelsDirection {
  none = 0,
  forward = KERNELS_FORWARD,
  input_grad = KERNELS_INPUT_GRAD,
  filter_grad = KERNELS_FILTER_GRAD,
  backward = KERNELS_BACKWARD,
  transpose_backward = KERNELS_TRANSPOSE_BACKWARD,
};

enum class Reducer : KernelsReducer {
  none = 0,
  max = KERNELS_REDUCE_MAX,
  average = KERNELS_REDUCE_AVERAGE,
  lp = KERNELS_REDUCE_LP,
};

// A view of a KernelsProblem, which outlives the kernel: it is cheap to copy, and safe to keep.
class Problem {
 public:
  explicit Problem(const KernelsProblem& problem) : raw_(&problem) {}

  const KernelsProblem& raw() const { return *raw_; }
  std::string_view op() const { return raw_->op; }
  DType dtype() const { return DType{raw_->dtype}; }
  Layout layout() const { return Layout{raw_->layout}; }
  int threads() const { return raw_->threads; }
  bool allow_winograd() const {
    return KERNELS_HAS_FIELD(KernelsProblem, raw_, allow_winograd) && raw_->allow_winograd != 0;
  }
  bool named() const { return KERNELS_HAS_FIELD(KernelsProblem, raw_, named) && raw_->named != 0; }
  bool threads_are_lent() const {
    return KERNELS_HAS_FIELD(KernelsProblem, raw_, lent_threads) && raw_->lent_threads != 0;
  }
  // These two decline on a host of ABI 1.0.
  Direction direction() const { return Direction{since_1_1().direction}; }
  Reducer reducer() const { return Reducer{since_1_1().reducer}; }

  // Null if there is none, as on a host older than ABI 1.2.
  const KernelsProgram* program() const {
    return KERNELS_HAS_FIELD(KernelsProblem, raw_, program) ? raw_->program : nullptr;
  }
  const KernelsProgram* prologue(size_t input) const {
    return KERNELS_HAS_FIELD(KernelsProblem, raw_, prologues) && input < 2 ? raw_->prologues[input] : nullptr;
  }

  bool has_input(size_t i) const { return i < raw_->num_inputs && raw_->inputs[i] != nullptr; }
  bool has_output(size_t i) const { return i < raw_->num_outputs && raw_->outputs[i] != nullptr; }
  const DLTensor& input(size_t i) const { return *raw_->inputs[i]; }
  const DLTensor& output(size_t i) const { return *raw_->outputs[i]; }

  int64_t integer(std::string_view name) const { return attr(name).integer; }
  bool flag(std::string_view name) const { return attr(name).integer != 0; }
  double real(std::string_view name) const {
    const KernelsAttr& found = attr(name);
    if (found.kind == KERNELS_ATTR_FLOAT && found.integer == KERNELS_GIVEN_AT_RUN_TIME &&
        found.real != found.real) {  // NOLINT(misc-redundant-expression): this tests for NaN
      throw Error(
          KERNELS_FAILED,
          std::string(name) + " is a run-time attribute: read it with run.real, not from the problem");
    }
    return found.real;
  }
  std::string_view text(std::string_view name) const { return attr(name).text; }
  std::span<const int64_t> ints(std::string_view name) const { return {attr(name).ints, attr(name).count}; }
  std::vector<double> reals(std::string_view name) const { return as_reals(ints(name)); }

 private:
  const KernelsProblem& since_1_1() const {
    require(KERNELS_HAS_FIELD(KernelsProblem, raw_, reducer), "needs a host of ABI 1.1");
    return *raw_;
  }
  const KernelsAttr& attr(std::string_view name) const {
    for (const KernelsAttr& attr : std::span(raw_->attrs, raw_->num_attrs)) {
      if (name == attr.name) return attr;
    }
    throw Error(KERNELS_FAILED, std::string(op()) + " has no attribute " + std::string(name));
  }

  const KernelsProblem* raw_;
};

// A view of a KernelsRun. The typed accessors are for memory that has addresses; they give null for an absent
// tensor. A backend with opaque handles reads raw().inputs and raw().outputs.
class Run {
 public:
  explicit Run(const KernelsRun& run) : raw_(&run) {}

  const KernelsRun& raw() const { return *raw_; }
  Problem problem() const { return Problem(*raw_->problem); }
  void* stream() const { return raw_->stream; }
  float random_u() const { return raw_->random_u; }
  bool drew_random_u() const {
    return KERNELS_HAS_FIELD(KernelsRun, raw_, drew_random_u) && raw_->drew_random_u != 0;
  }
  // This run's value of a run-time attribute.
  double real(const char* name) const { return kernels_run_attr(raw_, name); }

  // Calls task(i) for each i below `tasks`; see kernels_parallel_for. A task must not throw.
  template <class Task>
  void parallel_for(size_t tasks, Task task) const {
    kernels_parallel_for(
        raw_, tasks, [](void* erased, size_t index) noexcept { (*static_cast<Task*>(erased))(index); },
        &task);
  }

  template <class T = void>
  const T* input(size_t i) const {
    return problem().has_input(i) ? static_cast<const T*>(kernels_address(raw_->inputs[i])) : nullptr;
  }
  template <class T = void>
  T* output(size_t i) const {
    return problem().has_output(i) ? static_cast<T*>(kernels_address(raw_->outputs[i])) : nullptr;
  }
  template <class T = void>
  T* workspace() const {
    return static_cast<T*>(kernels_address(raw_->workspace));
  }

 private:
  const KernelsRun* raw_;
};

// Memory that a kernel keeps between runs, from the host's allocator, on the problem's device.
inline std::shared_ptr<void> allocate(const Problem& problem, size_t bytes) {
  const KernelsHost* host = problem.raw().host;
  const DLDevice device = problem.raw().device;
  void* data = host->allocate(host->context, device, bytes, nullptr);
  if (data == nullptr) throw std::bad_alloc();
  return {data, [host, device](void* kept) { host->deallocate(host->context, device, kept, nullptr); }};
}

// Runs `body` and turns what it throws into a status, so that no exception crosses the C interface.
template <class Body>
KernelsStatus guarded(KernelsMessage* why, const Body& body) noexcept {
  try {
    body();
    return KERNELS_OK;
  } catch (const Error& error) {
    return kernels_fail(why, error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return kernels_fail(why, KERNELS_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return kernels_fail(why, KERNELS_FAILED, error.what());
  } catch (...) {
    return kernels_fail(why, KERNELS_FAILED, "an exception of unknown type");
  }
}

namespace detail {

// Calls a function of the host, and throws its failure.
template <class Function, class... Arguments>
void call_host(Function function, Arguments... arguments) {
  KernelsMessage why;
  const KernelsStatus status = function(arguments..., &why);
  if (status != KERNELS_OK) throw Error(status, why.text);
}

template <class Kernel>
KernelsStatus prepare(const KernelsProblem* problem, KernelsPrepared* prepared, KernelsMessage* why) {
  KernelsStatus declined = KERNELS_OK;
  const KernelsStatus thrown = guarded(why, [&] {
    auto kernel = std::make_unique<Kernel>(Problem(*problem));
    if constexpr (requires { kernel->objection(); }) {
      if (const char* reason = kernel->objection()) {
        declined = kernels_fail(why, KERNELS_DECLINED, reason);
        return;
      }
    }
    prepared->state_bytes = sizeof(Kernel);
    if constexpr (requires { kernel->workspace_bytes(); })
      prepared->workspace_bytes = kernel->workspace_bytes();
    if constexpr (requires { kernel->state_bytes(); }) prepared->state_bytes += kernel->state_bytes();
    if constexpr (requires { kernel->detail(); }) {
      std::string(kernel->detail()).copy(prepared->detail, sizeof prepared->detail - 1);
    }
    if constexpr (requires { kernel->keeps_filter(); }) {
      if (KERNELS_HAS_FIELD(KernelsPrepared, prepared, keeps_filter)) {
        prepared->keeps_filter = kernel->keeps_filter();
      }
    }
    prepared->state = kernel.release();
  });
  return thrown != KERNELS_OK ? thrown : declined;
}

template <class Kernel>
KernelsStatus run(const void* state, const KernelsRun* call, KernelsMessage* why) {
  return guarded(why, [&] { static_cast<const Kernel*>(state)->run(Run(*call)); });
}

template <class Kernel>
void release(void* state) {
  delete static_cast<Kernel*>(state);
}

}  // namespace detail

// The constant filter in a form that plans share, which pack(void*) fills if it is new. See
// KernelsHost::share_filter. Declines where the filter is not constant, and on a host of ABI 1.0.
template <class Pack>
const void* share_filter(const Problem& problem, const std::string& form, size_t bytes, Pack pack) {
  const KernelsHost* host = problem.raw().host;
  require(KERNELS_HAS_FIELD(KernelsHost, host, share_filter), "needs a host of ABI 1.1");
  const KernelsPack erased = [](void* own, void* packed, KernelsMessage* why) {
    return guarded(why, [&] { (*static_cast<Pack*>(own))(packed); });
  };
  const void* packed = nullptr;
  detail::call_host(host->share_filter, host->context, form.c_str(), bytes, erased, &pack, &packed);
  return packed;
}

// A view of a KernelsLowering. Its tensors are pointers, null where one is absent.
class Lowering {
 public:
  using Tensors = std::initializer_list<const DLTensor*>;

  Lowering(const KernelsProblem& problem, const KernelsLowering& lowering)
      : problem_(&problem), raw_(&lowering) {}

  const DLTensor* input(size_t i) const { return problem_->inputs[i]; }
  const DLTensor* output(size_t i) const { return problem_->outputs[i]; }

  void emit(const char* part, Tensors inputs, Tensors outputs, const Attrs& attrs = {}) const {
    const std::vector<KernelsAttr> raw = raw_attrs(attrs);
    detail::call_host(raw_->emit, raw_->context, part, inputs.begin(), inputs.size(), outputs.begin(),
                      outputs.size(), raw.data(), raw.size());
  }
  const DLTensor* temporary(const DLTensor& like) const {
    const DLTensor* tensor = nullptr;
    detail::call_host(raw_->temporary, raw_->context, &like, &tensor);
    return tensor;
  }
  // No strides means row-major.
  const DLTensor* view(const DLTensor* base, std::vector<int64_t> shape, std::vector<int64_t> strides = {},
                       int64_t offset = 0) const {
    if (!strides.empty() && strides.size() != shape.size()) {
      throw Error(KERNELS_FAILED, "a view needs as many strides as it has axes");
    }
    DLTensor like{};
    like.ndim = static_cast<int32_t>(shape.size());
    like.shape = shape.data();
    like.strides = strides.empty() ? nullptr : strides.data();
    const DLTensor* tensor = nullptr;
    detail::call_host(raw_->view, raw_->context, base, &like, offset, &tensor);
    return tensor;
  }

 private:
  const KernelsProblem* problem_;
  const KernelsLowering* raw_;
};

template <class Kernel>
constexpr KernelsKernel kernel(const char* name, const char* op, const char* backend, Layout layout,
                               DTypeSet dtypes, int32_t priority = 0, uint32_t flags = 0,
                               uint32_t revision = 0) {
  return {.struct_size = sizeof(KernelsKernel),
          .name = name,
          .op = op,
          .backend = backend,
          .layout = static_cast<KernelsLayout>(layout),
          .dtypes = dtypes.bits,
          .priority = priority,
          .flags = flags,
          .prepare = detail::prepare<Kernel>,
          .run = detail::run<Kernel>,
          .release = detail::release<Kernel>,
          .revision = revision};
}

// A backend on host memory. For a device, set its type and its memory functions on the result.
constexpr KernelsBackend backend(const char* name, uint32_t flags = 0) {
  KernelsBackend result{};
  result.struct_size = sizeof result;
  result.name = name;
  result.device_type = kDLCPU;
  result.flags = flags;
  return result;
}

constexpr KernelsTensorSpec tensor_spec(const char* name, const char* doc, uint32_t flags = 0,
                                        int32_t like = 0) {
  return {sizeof(KernelsTensorSpec), name, doc, flags, like};
}

constexpr KernelsAttrSpec attr_spec(const char* name, KernelsAttrKind kind, const char* default_value,
                                    const char* doc, const char* choices = nullptr) {
  return {sizeof(KernelsAttrSpec), name, doc, kind, default_value, choices, 0};
}

// The kinds of KernelsRule. In `dtypes`, DType::any stands for the call's.
constexpr KernelsRule dtypes_rule(const char* tensor, DTypeSet dtypes, uint32_t since_revision = 0) {
  return {KERNELS_RULE_DTYPES, since_revision, tensor, nullptr, dtypes.bits};
}
constexpr KernelsRule alias_rule(const char* output, const char* input, uint32_t since_revision = 0) {
  return {KERNELS_RULE_MAY_ALIAS, since_revision, output, input, 0};
}
constexpr KernelsRule added_rule(const char* tensor, uint32_t since_revision) {
  return {KERNELS_RULE_ADDED, since_revision, tensor, nullptr, 0};
}
constexpr KernelsRule run_time_rule(const char* attr, uint32_t since_revision = 0) {
  return {KERNELS_RULE_RUN_TIME, since_revision, attr, nullptr, 0};
}
constexpr KernelsRule random_rule(const char* attr, uint32_t since_revision = 0) {
  return {KERNELS_RULE_RANDOM, since_revision, attr, nullptr, 0};
}

constexpr KernelsSchema schema(const char* name, const char* doc, std::span<const KernelsTensorSpec> inputs,
                               std::span<const KernelsTensorSpec> outputs,
                               std::span<const KernelsAttrSpec> attrs = {}, const char* gradient = nullptr,
                               std::span<const KernelsRule> rules = {}, uint32_t flags = 0) {
  return {sizeof(KernelsSchema),
          name,
          doc,
          inputs.data(),
          inputs.size(),
          outputs.data(),
          outputs.size(),
          attrs.data(),
          attrs.size(),
          gradient,
          flags,
          rules.data(),
          rules.size(),
          nullptr,
          nullptr,
          nullptr,
          nullptr,
          KERNELS_ACCURACY_UNSTATED,
          0};
}

// A new op. `infer` throws Error(KERNELS_INVALID_ARGUMENT, ...) on a call that it does not accept.
template <void (*infer)(const Problem&, KernelsShape* outputs)>
constexpr KernelsOp op(const KernelsSchema& schema) {
  return {sizeof(KernelsOp), &schema,
          [](const KernelsProblem* problem, KernelsShape* outputs, KernelsMessage* why) {
            return guarded(why, [&] { infer(Problem(*problem), outputs); });
          },
          nullptr, nullptr};
}

// A new op that is made of `parts`, such as "conv2d|add", where a backend has no kernel for it.
template <void (*infer)(const Problem&, KernelsShape* outputs),
          void (*lower)(const Problem&, const Lowering&)>
constexpr KernelsOp op(const KernelsSchema& schema, const char* parts) {
  KernelsOp made = op<infer>(schema);
  made.lower = [](const KernelsProblem* problem, const KernelsLowering* lowering, KernelsMessage* why) {
    return guarded(why, [&] { lower(Problem(*problem), Lowering(*problem, *lowering)); });
  };
  made.parts = parts;
  return made;
}

// The table that kernels_plugin() returns.
constexpr KernelsPlugin table(const char* name, const char* version, std::span<const KernelsKernel> kernels,
                              std::span<const KernelsBackend> backends = {},
                              std::span<const KernelsOp> ops = {},
                              KernelsStatus (*start)(const KernelsHost*, KernelsMessage*) = nullptr) {
  return {.struct_size = sizeof(KernelsPlugin),
          .abi_major = KERNELS_ABI_MAJOR,
          .abi_minor = KERNELS_ABI_MINOR,
          .name = name,
          .version = version,
          .kernels = kernels.data(),
          .num_kernels = kernels.size(),
          .backends = backends.data(),
          .num_backends = backends.size(),
          .ops = ops.data(),
          .num_ops = ops.size(),
          .start = start};
}

}  // namespace kernels::plugin
