// Ops that use rules, lowering, the thread pool and filters, each with a sound kernel and faulty ones.
#include <algorithm>
#include <atomic>
#include <kernels/plugin.hpp>

namespace {

using namespace kernels;
using namespace kernels::plugin;

enum class Fault {
  none,
  clears_first,
  stale,
  reads_problem,
  narrow_step,
  narrow_count,
  skips_empty,
  task_order,
  keeps_pointer
};

void infer_like_first(const Problem& problem, KernelsShape* outputs) {
  outputs[0].rank = problem.input(0).ndim;
  std::ranges::copy(shape_of(problem.input(0)), outputs[0].extents);
}

// update: out = x + factor * step for a scalar step, and `count` is the number of elements.

constexpr std::array kUpdateInputs{tensor_spec("x", ""), tensor_spec("step", "")};
constexpr std::array kUpdateOutputs{tensor_spec("out", ""), tensor_spec("count", "")};
constexpr std::array kUpdateAttrs{attr_spec("factor", KERNELS_ATTR_FLOAT, "1", "")};
constexpr std::array kUpdateRules{dtypes_rule("step", {DType::any, DType::float64}),
                                  dtypes_rule("count", {DType::int32, DType::int64}), alias_rule("out", "x"),
                                  run_time_rule("factor")};
constexpr KernelsSchema kUpdate = schema("update", "", kUpdateInputs, kUpdateOutputs, kUpdateAttrs, nullptr,
                                         kUpdateRules, KERNELS_OP_SEES_EMPTY);

void infer_update(const Problem& problem, KernelsShape* outputs) {
  if (problem.input(1).ndim != 0) throw Error(KERNELS_INVALID_ARGUMENT, "step must be a scalar");
  infer_like_first(problem, outputs);
  outputs[1].rank = 0;
}

template <Fault kFault>
class Update {
 public:
  explicit Update(const Problem&) {}

  void run(const Run& run) const {
    const Problem problem = run.problem();
    const int64_t count = element_count(problem.input(0));
    if (kFault == Fault::skips_empty && count == 0) return;
    if (kFault != Fault::stale || factor_ == 0) factor_ = run.real("factor");
    if (kFault == Fault::reads_problem) factor_ = problem.real("factor");
    const bool is_double = kFault != Fault::narrow_step && problem.input(1).dtype.bits == 64;
    const auto step =
        static_cast<float>(factor_ * (is_double ? *run.input<double>(1) : *run.input<float>(1)));
    if (auto* out = run.output<float>(0)) {
      if (kFault == Fault::clears_first) std::fill_n(out, count, 0);
      for (int64_t i = 0; i < count; ++i) out[i] = run.input<float>(0)[i] + step;
    }
    if (!problem.has_output(1)) return;
    if (kFault != Fault::narrow_count && problem.output(1).dtype.bits == 64) {
      *run.output<int64_t>(1) = count;
    } else {
      *run.output<int32_t>(1) = static_cast<int32_t>(count);
    }
  }

 private:
  mutable std::atomic<double> factor_ = 0;
};

// weigh: out = x + the sum of the filter, which tasks add up.

constexpr std::array kFiltered{tensor_spec("x", "", KERNELS_TENSOR_IMAGE),
                               tensor_spec("filter", "", KERNELS_TENSOR_FILTER)};
constexpr std::array kImage{tensor_spec("out", "", KERNELS_TENSOR_IMAGE)};
constexpr KernelsSchema kWeigh = schema("weigh", "", kFiltered, kImage);

template <Fault kFault>
class Weigh {
 public:
  explicit Weigh(const Problem& problem) : count_(element_count(problem.input(1))) {
    const DLTensor& filter = problem.input(1);
    if (kFault == Fault::keeps_pointer && filter.data != nullptr) {
      kept_ = static_cast<const float*>(kernels_address({filter.data, filter.byte_offset}));
    }
  }

  size_t workspace_bytes() const { return count_ * sizeof(float); }

  void run(const Run& run) const {
    const float* filter = kept_ != nullptr ? kept_ : run.input<float>(1);
    auto* terms = run.workspace<float>();
    std::atomic<size_t> next = 0;
    run.parallel_for(count_, [&](size_t i) { terms[kFault == Fault::task_order ? next++ : i] = filter[i]; });
    float sum = 0;
    for (size_t i = 0; i < count_; ++i) sum += terms[i];
    for (int64_t i = 0; i < element_count(run.problem().input(0)); ++i) {
      run.output<float>(0)[i] = run.input<float>(0)[i] + sum;
    }
  }

 private:
  size_t count_;
  const float* kept_ = nullptr;
};

// These only lower. residual leaves the check of its shapes to its parts.

constexpr KernelsSchema kResidual = schema("residual", "", kFiltered, kImage);

void lower_residual(const Problem& problem, const Lowering& lowering) {
  const DLTensor* convolved = lowering.temporary(*lowering.output(0));
  const int64_t padding = problem.input(1).ndim > 0 ? shape_of(problem.input(1)).back() / 2 : 0;
  lowering.emit("conv2d", {lowering.input(0), lowering.input(1)}, {convolved}, {{"paddings", padding}});
  lowering.emit("add", {convolved, lowering.input(0)}, {lowering.output(0)});
}

constexpr auto kTerms = [] {
  constexpr std::array<const char*, KERNELS_MAX_TENSORS> kNames{"a", "b", "c", "d", "e", "f", "g", "h",
                                                                "i", "j", "k", "l", "m", "n", "o", "p"};
  std::array<KernelsTensorSpec, KERNELS_MAX_TENSORS> specs{};
  std::ranges::transform(kNames, specs.begin(), [](const char* name) { return tensor_spec(name, ""); });
  return specs;
}();
constexpr KernelsSchema kSum = schema("sum_of_16", "", kTerms, kImage);
// Its lowering writes `out` before it has read the last term, which this rule does not allow.
constexpr std::array kCarelessRules{alias_rule("out", "p")};
constexpr KernelsSchema kCarelessSum =
    schema("careless_sum", "", kTerms, kImage, {}, nullptr, kCarelessRules);

void infer_sum(const Problem& problem, KernelsShape* outputs) {
  for (size_t i = 0; i < kTerms.size(); ++i) {
    if (problem.input(i).ndim != 4 ||
        !std::ranges::equal(shape_of(problem.input(i)), shape_of(problem.input(0)))) {
      throw Error(KERNELS_INVALID_ARGUMENT, "the terms must be images of one shape");
    }
  }
  infer_like_first(problem, outputs);
}

void lower_sum(const Problem&, const Lowering& lowering) {
  for (size_t i = 1; i < kTerms.size(); ++i) {
    lowering.emit("add", {i == 1 ? lowering.input(0) : lowering.output(0), lowering.input(i)},
                  {lowering.output(0)});
  }
}

template <template <Fault> class Kernel, Fault kFault>
constexpr KernelsKernel entry(const char* name, const char* op) {
  return kernel<Kernel<kFault>>(name, op, "rules", Layout::NCHW, {DType::float32}, -static_cast<int>(kFault),
                                KERNELS_USES_THREAD_POOL);
}

constexpr std::array kKernels{
    entry<Update, Fault::none>("sound", "update"),
    entry<Update, Fault::clears_first>("clears_first", "update"),
    entry<Update, Fault::stale>("stale", "update"),
    entry<Update, Fault::reads_problem>("reads_problem", "update"),
    entry<Update, Fault::narrow_step>("narrow_step", "update"),
    entry<Update, Fault::narrow_count>("narrow_count", "update"),
    entry<Update, Fault::skips_empty>("skips_empty", "update"),
    entry<Weigh, Fault::none>("sound", "weigh"),
    entry<Weigh, Fault::task_order>("task_order", "weigh"),
    entry<Weigh, Fault::keeps_pointer>("keeps_pointer", "weigh"),
};
constexpr std::array kOps{op<infer_update>(kUpdate), op<infer_like_first>(kWeigh),
                          op<infer_like_first, lower_residual>(kResidual, "conv2d|add"),
                          op<infer_sum, lower_sum>(kSum, "add"),
                          op<infer_sum, lower_sum>(kCarelessSum, "add")};
constexpr std::array kBackends{backend("rules")};
constexpr KernelsPlugin kPlugin = table("rules", "1", kKernels, kBackends, kOps);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }
