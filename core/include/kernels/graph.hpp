// Graphs in C++: header-only, over graph.h. docs/use/graph.md is the manual.
#pragma once

#include <kernels/graph.h>

#include <charconv>
#include <kernels/kernels.hpp>

namespace kernels {

inline constexpr int64_t kUnknown = KERNELS_UNKNOWN_EXTENT;

// See KernelsStepReport.
struct StepReport {
  std::vector<int32_t> nodes;
  std::string op, backend, kernels, result;
  Layout layout;
  std::string memory;
  int chain;
  std::string parts, declined;
  double seconds;
};

// See KernelsNodeReport.
struct NodeReport {
  std::string name, op;
  int step;
  std::string fate;
};

// See KernelsReport. It prints as its table.
struct Report {
  std::vector<StepReport> steps;
  std::vector<NodeReport> nodes;
  size_t arena_bytes = 0;
  size_t live_bytes = 0;
  double seconds = 0;
  std::string table;
};

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Report& report) {
  return out << report.table;
}

// The inputs or the outputs of a model, not owned: {x, y}, or a vector.
class ModelArguments {
 public:
  ModelArguments(std::initializer_list<Argument> tensors) { assign(tensors); }
  template <std::convertible_to<Argument> T>
  ModelArguments(const std::vector<T>& tensors) {
    assign(tensors);
  }

  const DLTensor* const* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }
  const DLTensor* const* as_outputs() const {
    if (has_read_only_) detail::refuse_read_only();
    return data();
  }

 private:
  template <class Range>
  void assign(const Range& tensors) {
    for (const Argument argument : tensors) {
      tensors_.push_back(argument.tensor);
      has_read_only_ |= argument.is_read_only;
    }
  }

  std::vector<const DLTensor*> tensors_;
  bool has_read_only_ = false;
};

// A compiled graph. It is immutable, and runs on several threads and at several sizes at once. Copies are the
// same model.
class Model {
 public:
  Model(detail::RuntimeHandle runtime, KernelsModel* model)
      : runtime_(std::move(runtime)), model_(model, kernels_model_destroy) {}

  // Allocates the outputs, runs, and returns them.
  std::vector<Tensor> operator()(const ModelArguments& inputs, const RunOptions& options = {}) const {
    std::vector<Tensor> outputs = infer(inputs, options);
    for (Tensor& output : outputs) output = detail::allocate(runtime_, output.dlpack(), options.stream);
    run(inputs, outputs, options);
    return outputs;
  }

  void run(const ModelArguments& inputs, const ModelArguments& outputs,
           const RunOptions& options = {}) const {
    const KernelsRunOptions raw = options.raw();
    detail::check(
        kernels_model_run(get(), inputs.data(), inputs.size(), outputs.as_outputs(), outputs.size(), &raw));
  }

  // The outputs that operator() would return, with null data.
  std::vector<Tensor> infer(const ModelArguments& inputs, const RunOptions& options = {}) const {
    const KernelsRunOptions raw = options.raw();
    std::vector<Tensor> outputs;
    detail::check(detail::visit_all<size_t, const DLTensor*>(
        [&](auto visit, void* context) {
          return kernels_model_infer(get(), inputs.data(), inputs.size(), &raw, visit, context);
        },
        [&](size_t /*index*/, const DLTensor* output) { outputs.emplace_back(*output); }));
    return outputs;
  }

  Report explain(const ModelArguments& inputs) const {
    return report([&](auto visit, void* context) {
      return kernels_model_explain(get(), inputs.data(), inputs.size(), visit, context);
    });
  }

  Report profile(const ModelArguments& inputs, int runs = 20, const RunOptions& options = {}) const {
    const KernelsRunOptions raw = options.raw();
    return report([&](auto visit, void* context) {
      return kernels_model_profile(get(), inputs.data(), inputs.size(), nullptr, 0, &raw, runs, visit,
                                   context);
    });
  }

  KernelsModelMemory memory() const { return kernels_model_memory(get()); }
  KernelsModel* get() const { return model_.get(); }

 private:
  template <class Make>
  static Report report(const Make& make) {
    Report report;
    detail::check(detail::visit_all<const KernelsReport*>(make, [&](const KernelsReport* raw) {
      report = {{}, {}, raw->arena_bytes, raw->live_bytes, raw->seconds, raw->table};
      for (const KernelsStepReport* step : std::span(raw->steps, raw->num_steps)) {
        report.steps.push_back({{step->nodes, step->nodes + step->num_nodes},
                                step->op,
                                step->backend,
                                step->kernels,
                                step->result,
                                Layout{step->layout},
                                step->memory,
                                step->chain,
                                step->parts,
                                step->declined,
                                step->seconds});
      }
      for (const KernelsNodeReport* node : std::span(raw->nodes, raw->num_nodes))
        report.nodes.push_back({node->name, node->op, node->step, node->fate});
    }));
    return report;
  }

  detail::RuntimeHandle runtime_;
  std::shared_ptr<KernelsModel> model_;
};

// See KernelsCompileOptions and KernelsOptions. Give them by name: {.backends = {"opencl", "cpu"}, .threads =
// 4}.
struct CompileOptions {
  std::vector<std::string> backends = {};
  int threads = 0;
  bool allow_winograd = false;
  bool allow_tf32 = false;
  bool deterministic = true;
  int lent_threads = 0;
  const KernelsThreadPool* thread_pool = nullptr;
  int device_id = 0;
  uint32_t skipped_stages = 0;
  size_t plan_bytes = 0;
  size_t cache_bytes = 0;
};

// See KernelsNode.
struct NodeOptions {
  std::vector<std::string> outputs = {};  // the names of those to compute; none means the usual ones
  std::string name = {};
};

// A network under construction. Copies are the same graph.
class Graph {
 public:
  class Value;
  struct Operand;

  explicit Graph(const Runtime& runtime) : runtime_(runtime) {
    KernelsGraph* graph = nullptr;
    detail::check(kernels_graph_create(runtime.get(), &graph));
    graph_.reset(graph, kernels_graph_destroy);
  }

  // An extent may be kUnknown. `example` is empty, or has the extents in one typical run.
  Value input(DType dtype, const Shape& extents, const std::string& name = {},
              const Shape& example = {}) const;
  // With `borrows`, see KERNELS_BORROW.
  Value constant(Argument tensor, bool borrows = false) const;
  // Adds a node, and returns its first output. A tensor among the inputs is a constant.
  Value call(const std::string& op, const std::vector<Operand>& inputs, AttrList attrs = {},
             const NodeOptions& options = {}) const;
  // The same, with all outputs in schema order, up to the last one computed; those not computed are absent.
  std::vector<Value> call_all(const std::string& op, const std::vector<Operand>& inputs, AttrList attrs = {},
                              const NodeOptions& options = {}) const;

  Model compile(const std::vector<Value>& outputs, const CompileOptions& options = {}) const;

  // The graph in Graphviz's DOT language.
  std::string draw() const {
    std::string text;
    detail::check(detail::visit_all<const char*>(
        [&](auto visit, void* context) { return kernels_graph_draw(get(), visit, context); },
        [&](const char* drawn) { text = drawn; }));
    return text;
  }

  KernelsGraph* get() const { return graph_.get(); }

 private:
  Runtime runtime_;
  std::shared_ptr<KernelsGraph> graph_;
};

// An input, a constant or a node's result. It keeps its graph alive. A default one is absent.
class Graph::Value {
 public:
  Value() = default;
  Value(const Graph& graph, KernelsValue handle) : graph_(graph), handle_(handle) {}

  explicit operator bool() const { return handle_ != 0; }
  KernelsValue get() const { return handle_; }
  const Graph& graph() const {
    if (!graph_) throw Error(KERNELS_INVALID_ARGUMENT, "the value is absent");
    return *graph_;
  }
  DType dtype() const { return describe().first; }
  // With kUnknown where only a run can tell.
  Shape shape() const { return describe().second; }

 private:
  std::pair<DType, Shape> describe() const {
    KernelsDType dtype = 0;
    Shape extents(KERNELS_MAX_RANK);
    size_t rank = 0;
    detail::check(kernels_graph_describe(graph().get(), handle_, &dtype, extents.data(), &rank));
    extents.resize(rank);
    return {DType{dtype}, extents};
  }

  std::optional<Graph> graph_;
  KernelsValue handle_ = 0;
};

// One input of a node: a value, a tensor, or nullptr for none.
struct Graph::Operand {
  KernelsValue value = 0;
  Tensor tensor;

  Operand(std::nullptr_t) {}
  Operand(const Value& given) : value(given.get()) {}
  Operand(Tensor given) : tensor(std::move(given)) {}
};

inline Graph::Value Graph::input(DType dtype, const Shape& extents, const std::string& name,
                                 const Shape& example) const {
  if (!example.empty() && example.size() != extents.size())
    throw Error(KERNELS_INVALID_ARGUMENT, "an input's example must have its rank");
  KernelsValue value = 0;
  detail::check(kernels_graph_input(get(), static_cast<KernelsDType>(dtype), extents.data(),
                                    example.empty() ? nullptr : example.data(), extents.size(), name.c_str(),
                                    &value));
  return {*this, value};
}

inline Graph::Value Graph::constant(Argument tensor, bool borrows) const {
  KernelsValue value = 0;
  detail::check(kernels_graph_constant(get(), tensor.tensor, borrows ? KERNELS_BORROW : 0, &value));
  return {*this, value};
}

inline std::vector<Graph::Value> Graph::call_all(const std::string& op, const std::vector<Operand>& inputs,
                                                 AttrList attrs, const NodeOptions& options) const {
  std::vector<KernelsValue> values;
  values.reserve(inputs.size());
  for (const Operand& input : inputs)
    values.push_back(input.tensor ? constant(input.tensor).get() : input.value);
  std::vector<KernelsAttr> raw;
  for (const Attr& attr : attrs) raw.push_back(attr.raw());
  const KernelsNode node{sizeof node,
                         op.c_str(),
                         values.data(),
                         values.size(),
                         raw.data(),
                         raw.size(),
                         runtime_.op(op).output_set(options.outputs),
                         options.name.c_str()};
  std::array<KernelsValue, KERNELS_MAX_TENSORS> handles;
  detail::check(kernels_graph_add(get(), &node, handles.data()));
  std::vector<Value> outputs;
  for (size_t i = 0; i < handles.size(); ++i) {
    if (handles[i] == 0) continue;
    outputs.resize(i);
    outputs.emplace_back(*this, handles[i]);
  }
  return outputs;
}

inline Graph::Value Graph::call(const std::string& op, const std::vector<Operand>& inputs, AttrList attrs,
                                const NodeOptions& options) const {
  for (Value& output : call_all(op, inputs, attrs, options)) {
    if (output) return output;
  }
  return {};
}

inline Model Graph::compile(const std::vector<Value>& outputs, const CompileOptions& options) const {
  std::vector<KernelsValue> values;
  values.reserve(outputs.size());
  for (const Value& output : outputs) values.push_back(output.get());
  std::vector<const char*> backends;
  backends.reserve(options.backends.size());
  for (const std::string& name : options.backends) backends.push_back(name.c_str());
  const KernelsOptions calls{.struct_size = sizeof calls,
                             .threads = options.threads,
                             .allow_tf32 = options.allow_tf32,
                             .allow_nondeterministic = !options.deterministic,
                             .allow_winograd = options.allow_winograd,
                             .lent_threads = options.lent_threads,
                             .thread_pool = options.thread_pool};
  const KernelsCompileOptions raw{sizeof raw,         backends.data(),        backends.size(),
                                  options.device_id,  options.skipped_stages, &calls,
                                  options.plan_bytes, options.cache_bytes};
  KernelsModel* model = nullptr;
  detail::check(kernels_graph_compile(get(), values.data(), values.size(), &raw, &model));
  return {runtime_.handle(), model};
}

namespace detail {

template <class T>
concept GraphOperand = std::same_as<T, Graph::Value> || std::same_as<T, Tensor> || std::is_arithmetic_v<T>;
template <class A, class B>
concept GraphOperands =
    GraphOperand<A> && GraphOperand<B> && (std::same_as<A, Graph::Value> || std::same_as<B, Graph::Value>);

// A number goes into the text of a program, so that it takes the dtype of the value.
template <class A, class B>
Graph::Value combine(const char* op, const char* symbol, const A& a, const B& b) {
  const auto with_number = [&](const Graph::Value& value, double number, bool comes_first) {
    std::array<char, 32> digits;
    const std::string text(digits.data(),
                           std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    return value.graph().call("elementwise", {value},
                              {{"program", comes_first ? text + symbol + "x0" : "x0" + (symbol + text)}});
  };
  if constexpr (std::is_arithmetic_v<A>) {
    return with_number(b, static_cast<double>(a), true);
  } else if constexpr (std::is_arithmetic_v<B>) {
    return with_number(a, static_cast<double>(b), false);
  } else if constexpr (std::same_as<A, Graph::Value>) {
    return a.graph().call(op, {a, b});
  } else {
    return b.graph().call(op, {a, b});
  }
}

}  // namespace detail

// Arithmetic between a value and another value, a tensor or a number.
template <class A, class B>
  requires detail::GraphOperands<A, B>
Graph::Value operator+(const A& a, const B& b) {
  return detail::combine("add", " + ", a, b);
}
template <class A, class B>
  requires detail::GraphOperands<A, B>
Graph::Value operator-(const A& a, const B& b) {
  return detail::combine("subtract", " - ", a, b);
}
template <class A, class B>
  requires detail::GraphOperands<A, B>
Graph::Value operator*(const A& a, const B& b) {
  return detail::combine("multiply", " * ", a, b);
}
template <class A, class B>
  requires detail::GraphOperands<A, B>
Graph::Value operator/(const A& a, const B& b) {
  return detail::combine("divide", " / ", a, b);
}

}  // namespace kernels
