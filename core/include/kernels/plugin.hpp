// A header-only C++ layer over plugin.h. A kernel is a class:
//
//   struct Negate {
//     explicit Negate(const Problem& problem) {          // prepares, or declines
//       require(problem.dtype() == DType::float32, "needs float32");
//     }
//     void run(const Run& run) const;
//     size_t workspace_bytes() const;                    // these three are optional
//     size_t state_bytes() const;
//     std::string detail() const;
//   };
//
// and its registration is one line: kernel<Negate>("mine.negate", "negate", "cpu", Layout::ALL_LAYOUT,
// kFloats).
#pragma once

#include <kernels/plugin.h>

#include <kernels/types.hpp>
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

  bool has_input(size_t i) const { return i < raw_->num_inputs && raw_->inputs[i] != nullptr; }
  bool has_output(size_t i) const { return i < raw_->num_outputs && raw_->outputs[i] != nullptr; }
  const DLTensor& input(size_t i) const { return *raw_->inputs[i]; }
  const DLTensor& output(size_t i) const { return *raw_->outputs[i]; }

  int64_t integer(std::string_view name) const { return attr(name).integer; }
  bool flag(std::string_view name) const { return attr(name).integer != 0; }
  double real(std::string_view name) const { return attr(name).real; }
  std::string_view text(std::string_view name) const { return attr(name).text; }
  std::span<const int64_t> ints(std::string_view name) const { return {attr(name).ints, attr(name).count}; }

 private:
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

template <class Kernel>
KernelsStatus prepare(const KernelsProblem* problem, KernelsPrepared* prepared, KernelsMessage* why) {
  return guarded(why, [&] {
    auto kernel = std::make_unique<Kernel>(Problem(*problem));
    prepared->state_bytes = sizeof(Kernel);
    if constexpr (requires { kernel->workspace_bytes(); })
      prepared->workspace_bytes = kernel->workspace_bytes();
    if constexpr (requires { kernel->state_bytes(); }) prepared->state_bytes += kernel->state_bytes();
    if constexpr (requires { kernel->detail(); }) {
      std::string(kernel->detail()).copy(prepared->detail, sizeof prepared->detail - 1);
    }
    prepared->state = kernel.release();
  });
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

template <class Kernel>
constexpr KernelsKernel kernel(const char* name, const char* op, const char* backend, Layout layout,
                               DTypeSet dtypes, int32_t priority = 0, uint32_t flags = 0) {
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
          .revision = 0};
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

constexpr KernelsSchema schema(const char* name, const char* doc, std::span<const KernelsTensorSpec> inputs,
                               std::span<const KernelsTensorSpec> outputs,
                               std::span<const KernelsAttrSpec> attrs = {}, const char* gradient = nullptr) {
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
          0};
}

// A new op. `infer` throws Error(KERNELS_INVALID_ARGUMENT, ...) on a call that it does not accept.
template <void (*infer)(const Problem&, KernelsShape* outputs)>
constexpr KernelsOp op(const KernelsSchema& schema) {
  return {sizeof(KernelsOp), &schema,
          [](const KernelsProblem* problem, KernelsShape* outputs, KernelsMessage* why) {
            return guarded(why, [&] { infer(Problem(*problem), outputs); });
          }};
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
