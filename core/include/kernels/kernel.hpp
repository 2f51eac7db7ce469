// What Runtime::find gives: a Kernel, which is called at once or prepared into a Plan.
#pragma once

#include <kernels/arguments.hpp>

namespace kernels {

// One line of Kernel::explain. See KernelsExplanation.
struct Explanation {
  int depth;
  KernelsOutcome outcome;
  std::string op;
  std::string kernel;
  std::string detail;
  Layout layout;
  int priority;
  size_t workspace_bytes;
};

namespace detail {

using RuntimeHandle = std::shared_ptr<KernelsRuntime>;

inline const char* or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

// Hands `visit` to a C function that takes a callback and its context. The runtime turns what `visit` throws
// into a status.
template <class... Item, class List, class Visit>
KernelsStatus visit_all(const List& list, Visit visit) {
  return list(+[](void* context, Item... item) { (*static_cast<Visit*>(context))(item...); }, &visit);
}

inline Tensor allocate(const RuntimeHandle& runtime, const DLTensor& like, void* stream) {
  DLManagedTensorVersioned* managed = nullptr;
  check(kernels_tensor_empty(runtime.get(), &like, stream, &managed));
  const std::shared_ptr<DLManagedTensorVersioned> owner(managed, managed->deleter);
  return Tensor(managed->dl_tensor, owner);
}

}  // namespace detail

// An immutable, prepared call. It runs on several threads at once, and may outlive its Runtime.
class Plan {
 public:
  Plan(detail::RuntimeHandle runtime, KernelsPlan* plan)
      : runtime_(std::move(runtime)), plan_(plan, kernels_plan_destroy) {}

  // Outputs are in schema order, with nullptr for one that the plan does not compute.
  void run(const Arguments& inputs, const Arguments& outputs) const { run_with(inputs, outputs, nullptr); }
  void run(const Arguments& inputs, const Arguments& outputs, const RunOptions& options) const {
    const KernelsRunOptions raw = options.raw();
    run_with(inputs, outputs, &raw);
  }

  // Allocates the outputs, runs, and returns them.
  std::vector<Tensor> operator()(const Arguments& inputs, const RunOptions& options = {}) const {
    std::vector<Tensor> outputs = allocate_outputs(options.stream);
    run(inputs, outputs, options);
    return outputs;
  }

  // In schema order, up to the last one computed; those not computed are absent tensors.
  std::vector<Tensor> allocate_outputs(void* stream = nullptr) const {
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < KERNELS_MAX_TENSORS; ++i) {
      if (const DLTensor* like = output(i)) {
        outputs.resize(i);
        outputs.push_back(detail::allocate(runtime_, *like, stream));
      }
    }
    return outputs;
  }

  const DLTensor* input(size_t index) const { return kernels_plan_input(get(), index); }
  const DLTensor* output(size_t index) const { return kernels_plan_output(get(), index); }
  size_t workspace_bytes() const { return kernels_plan_workspace_bytes(get()); }
  KernelsPlanMemory memory() const { return kernels_plan_memory(get()); }
  std::string summary() const { return kernels_plan_summary(get()); }
  KernelsPlan* get() const { return plan_.get(); }

 private:
  void run_with(const Arguments& inputs, const Arguments& outputs, const KernelsRunOptions* options) const {
    detail::check(
        kernels_plan_run(get(), inputs.data(), inputs.size(), outputs.as_outputs(), outputs.size(), options));
  }

  detail::RuntimeHandle runtime_;
  std::shared_ptr<KernelsPlan> plan_;
};

// A key of the registry: op, backend, layout and dtype. Each call selects among the kernels under it.
class Kernel {
 public:
  Kernel(detail::RuntimeHandle runtime, std::string op, std::string backend, Layout layout, DType dtype)
      : runtime_(std::move(runtime)),
        op_(std::move(op)),
        backend_(std::move(backend)),
        layout_(layout),
        dtype_(dtype) {}

  // Allocates the outputs: see Plan::allocate_outputs.
  std::vector<Tensor> operator()(const Arguments& inputs, AttrList attrs = {}, const Options& options = {},
                                 const RunOptions& run = {}) const {
    return plan_with(kernels_prepare_cached, inputs, {}, attrs, options)(inputs, run);
  }

  // Writes the outputs given, and skips the work of those that are nullptr.
  void run(const Arguments& inputs, const Arguments& outputs, AttrList attrs = {}) const {
    detail::check(with_call(inputs, outputs, attrs, nullptr, [&](const KernelsCall* call) {
      return kernels_call(runtime_.get(), call, nullptr);
    }));
  }
  void run(const Arguments& inputs, const Arguments& outputs, AttrList attrs, const Options& options,
           const RunOptions& run = {}) const {
    const KernelsRunOptions raw = run.raw();
    detail::check(with_call(inputs, outputs, attrs, &options, [&](const KernelsCall* call) {
      return kernels_call(runtime_.get(), call, &raw);
    }));
  }

  // `outputs`, if given, says which outputs are wanted and what strides they have.
  Plan prepare(const Arguments& inputs, AttrList attrs = {}, const Options& options = {},
               const Arguments& outputs = {}) const {
    return plan_with(kernels_prepare, inputs, outputs, attrs, options);
  }

  // The outputs that operator() would return, with null data.
  std::vector<Tensor> infer(const Arguments& inputs, AttrList attrs = {}, const Options& options = {}) const {
    std::vector<Tensor> outputs;
    detail::check(with_call(inputs, {}, attrs, &options, [&](const KernelsCall* call) {
      return detail::visit_all<size_t, const DLTensor*>(
          [&](auto visit, void* context) { return kernels_infer(runtime_.get(), call, visit, context); },
          [&](size_t index, const DLTensor* output) {
            outputs.resize(index);
            outputs.emplace_back(*output);
          });
    }));
    return outputs;
  }

  // For each output, how its axes follow from the inputs'. An output that is not computed has no rules.
  std::vector<std::vector<KernelsAxisRule>> infer_axes(const Arguments& inputs, AttrList attrs = {},
                                                       const Options& options = {}) const {
    std::vector<std::vector<KernelsAxisRule>> outputs(schema().num_outputs);
    detail::check(with_call(inputs, {}, attrs, &options, [&](const KernelsCall* call) {
      return detail::visit_all<size_t, size_t, const KernelsAxisRule*>(
          [&](auto visit, void* context) { return kernels_infer_axes(runtime_.get(), call, visit, context); },
          [&](size_t output, size_t /*axis*/, const KernelsAxisRule* rule) {
            outputs[output].push_back(*rule);
          });
    }));
    return outputs;
  }

  // How the call is planned. It does not throw because candidates decline: their reasons are the answer.
  std::vector<Explanation> explain(const Arguments& inputs, AttrList attrs = {}, const Options& options = {},
                                   const Arguments& outputs = {}) const {
    std::vector<Explanation> lines;
    const KernelsStatus status = with_call(inputs, outputs, attrs, &options, [&](const KernelsCall* call) {
      return detail::visit_all<const KernelsExplanation*>(
          [&](auto visit, void* context) { return kernels_explain(runtime_.get(), call, visit, context); },
          [&](const KernelsExplanation* line) {
            lines.push_back({line->depth, line->outcome, line->op, line->kernel, line->detail,
                             Layout{line->layout}, line->priority, line->workspace_bytes});
          });
    });
    if (status != KERNELS_DECLINED) detail::check(status);
    return lines;
  }

  const KernelsSchema& schema() const {
    const KernelsSchema* found = nullptr;
    detail::check(kernels_schema(runtime_.get(), op_.c_str(), &found));
    return *found;
  }

  // The outputs of these names, as KernelsCall.wanted has them.
  uint32_t output_set(const std::vector<std::string>& names) const {
    uint32_t set = 0;
    for (const std::string& name : names) set |= output_bit(name);
    return set;
  }

 private:
  uint32_t output_bit(const std::string& name) const {
    const KernelsSchema& op = schema();
    std::string known;
    for (size_t i = 0; i < op.num_outputs; ++i) {
      if (name == op.outputs[i].name) return 1U << i;
      known.append(i == 0 ? "" : ", ").append(op.outputs[i].name);
    }
    throw Error(KERNELS_INVALID_ARGUMENT, op_ + ": no output \"" + name + "\"; it has: " + known);
  }

  static KernelsOptions raw(const Options& options) {
    return {.struct_size = sizeof(KernelsOptions),
            .threads = options.threads,
            .allow_tf32 = options.allow_tf32,
            .allow_nondeterministic = !options.deterministic,
            .constant_filter = options.constant_filter,
            .limit_workspace = options.workspace_limit.has_value(),
            .workspace_limit = options.workspace_limit.value_or(0),
            .kernel = detail::or_null(options.kernel),
            .allow_winograd = options.allow_winograd,
            .lent_threads = options.lent_threads,
            .thread_pool = options.thread_pool,
            .shared_filter = options.shared_filter != nullptr ? options.shared_filter->get() : nullptr};
  }

  // Null `options` are the defaults.
  template <class Use>
  KernelsStatus with_call(const Arguments& inputs, const Arguments& outputs, AttrList attrs,
                          const Options* options, const Use& use) const {
    std::array<KernelsAttr, KERNELS_MAX_ATTRS> raw_attrs;
    if (attrs.size() > raw_attrs.size()) throw Error(KERNELS_INVALID_ARGUMENT, op_ + ": too many attributes");
    for (size_t i = 0; i < attrs.size(); ++i) raw_attrs[i] = attrs[i].raw();
    uint32_t wanted = 0;
    KernelsOptions raw_options;
    if (options != nullptr) {
      wanted = output_set(options->outputs);
      raw_options = raw(*options);
    }
    const KernelsCall call{.struct_size = sizeof(KernelsCall),
                           .op = op_.c_str(),
                           .backend = detail::or_null(backend_),
                           .layout = static_cast<KernelsLayout>(layout_),
                           .dtype = static_cast<KernelsDType>(dtype_),
                           .inputs = inputs.data(),
                           .num_inputs = inputs.size(),
                           .outputs = outputs.as_outputs(),
                           .num_outputs = outputs.size(),
                           .wanted = wanted,
                           .attrs = attrs.empty() ? nullptr : raw_attrs.data(),
                           .num_attrs = attrs.size(),
                           .options = options != nullptr ? &raw_options : nullptr};
    return use(&call);
  }

  Plan plan_with(decltype(kernels_prepare)* make, const Arguments& inputs, const Arguments& outputs,
                 AttrList attrs, const Options& options) const {
    KernelsPlan* plan = nullptr;
    detail::check(with_call(inputs, outputs, attrs, &options,
                            [&](const KernelsCall* call) { return make(runtime_.get(), call, &plan); }));
    return {runtime_, plan};
  }

  detail::RuntimeHandle runtime_;
  std::string op_;
  std::string backend_;
  Layout layout_;
  DType dtype_;
};

}  // namespace kernels
