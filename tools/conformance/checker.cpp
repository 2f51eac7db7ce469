#include "conformance/checker.hpp"

#include <algorithm>
#include <future>
#include <latch>
#include "conformance/backward_pool.hpp"
#include "conformance/custom_ops.hpp"
#include "conformance/finite_differences.hpp"
#include "conformance/outliers.hpp"
#include "conformance/plugin_tables.hpp"
#include "conformance/trial.hpp"

namespace kernels::conformance {
namespace {

// The first is a NaN in every floating-point type. An element that holds each in turn was never written.
constexpr std::byte kFirstFiller{0xFF};
constexpr std::byte kSecondFiller{0x7B};
constexpr int kConcurrentThreads = 3;
constexpr int kConcurrentRuns = 2;

bool is_filled(const Array& array, size_t element, std::byte filler) {
  const size_t size = size_of(array.dtype);
  return std::ranges::all_of(std::span(&array.bytes[element * size], size),
                             [&](std::byte byte) { return byte == filler; });
}

class Examination {
 public:
  Examination(const Runtime& runtime, const Case& drawn, DLDevice device, const Kernel& kernel,
              const Options& options)
      : runtime_(runtime),
        case_(drawn),
        device_(device),
        kernel_(kernel),
        options_(options),
        inputs_(make_inputs(runtime, drawn)),
        first_(guarded_site(), drawn, inputs_),
        plan_(kernel.prepare(first_.inputs(), drawn.attrs, options, first_.outputs())) {}

  // `backend` is the one under test.
  void conduct(const std::string& backend) {
    first_.lend_workspace(plan_.workspace_bytes());
    if (case_.damage == Damage::outside && device_.device_type == kDLCPU) return expect_refusal();
    first_.run(plan_);
    results_ = first_.results();
    const Arrays repeated = run_again(inputs_, Placement::before_fault);
    expect_written(repeated);
    Oracle oracle(runtime_, case_, inputs_);
    if (case_.tolerance.accuracy == Accuracy::unknown) oracle.expect_roughly(run_plainly(backend));
    judge_each_output([&](size_t i) { return oracle.judge(i, results_[i]); });
    expect_same(results_, repeated, "not repeatable: with other addresses and other garbage in memory, ");
    if (case_.outliers) run_with_outliers(oracle);
    if (case_.concurrent) run_concurrently();
    for (const KernelsRule& rule : rules_of(kernel_.schema(), KERNELS_RULE_MAY_ALIAS)) run_in_place(rule);
    // A random attribute changes which elements a gradient's mask may point to.
    if (case_.family == nullptr || rules_of(*case_.schema, KERNELS_RULE_RANDOM).empty())
      run_with_other_attrs();
    if (case_.id.mode.strict) {
      run_on_lent_pool(oracle);
      run_with_shared_filter(oracle);
    }
  }

 private:
  void judge_each_output(const std::function<std::string(size_t index)>& fault_of) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      const std::string fault = results_[i] ? fault_of(i) : "";
      if (!fault.empty()) throw Finding(fault);
    }
  }

  void expect_right(Oracle& oracle, const Arrays& results, const std::string& circumstance) const {
    judge_each_output([&](size_t i) {
      if (is_same(results[i].bytes, results_[i].bytes)) return std::string();
      const std::string fault = oracle.judge(i, results[i]);
      return fault.empty() ? fault : fault + circumstance;
    });
  }

  Site guarded_site() const { return {runtime_, device_, nullptr, Placement::guarded, kFirstFiller}; }

  // Nothing if the kernels decline this variant of the case.
  std::optional<Plan> try_plan(const Trial& trial, const Attrs& attrs, const Options& options) const try {
    return kernel_.prepare(trial.inputs(), attrs, options, trial.outputs());
  } catch (const Error& error) {
    if (error.status() != KERNELS_DECLINED) throw;
    return std::nullopt;
  }

  void run_in_place(const KernelsRule& rule) const {
    Case variant = case_;
    const auto is_named = [](const char* name) {
      return [name](const std::optional<Operand>& operand) { return operand && operand->name == name; };
    };
    const auto input = std::ranges::find_if(variant.inputs, is_named(rule.other));
    const auto output = std::ranges::find_if(variant.outputs, is_named(rule.name));
    if (input == variant.inputs.end() || output == variant.outputs.end()) return;
    if ((*input)->dtype != (*output)->dtype || (*input)->shape != (*output)->shape) return;
    (*input)->strides = (*output)->strides;
    (*input)->misalignment = (*output)->misalignment;
    const Trial apart(guarded_site(), variant, inputs_);
    Options options = options_;
    options.constant_filter = false;  // each trial has a filter of its own
    const std::optional<Plan> plan = try_plan(apart, case_.attrs, options);
    if (!plan) return;
    apart.run(*plan);
    (*output)->in_place_of = input - variant.inputs.begin();
    const Trial in_place(guarded_site(), variant, inputs_);
    in_place.run(*plan);
    expect_same(apart.results(), in_place.results(),
                std::string("not in place: with ") + rule.name + " in the memory of " + rule.other + ", ");
  }

  // A plan that has run must take new values of its run-time attributes as a fresh plan does.
  void run_with_other_attrs() const {
    Attrs attrs = case_.attrs;
    std::vector<KernelsRunAttr> given;
    Random random(case_.data_seed);
    for (Attr& attr : attrs) {
      if (!is_run_time(kernel_.schema(), attr.name)) continue;
      attr.real = generate_run_time_value(random);
      given.push_back({attr.name.c_str(), attr.real});
    }
    if (given.empty()) return;
    const Trial fresh(guarded_site(), case_, inputs_);
    fresh.run(kernel_.prepare(fresh.inputs(), attrs, options_, fresh.outputs()));
    const Trial reused(guarded_site(), case_, inputs_);
    reused.run(plan_, nullptr, given);
    expect_same(fresh.results(), reused.results(), "stale attribute: when a later run gives another value, ");
  }

  void run_on_lent_pool(Oracle& oracle) const {
    if (device_.device_type != kDLCPU || options_.threads < 2) return;
    Options options = options_;
    options.lent_threads = options.threads;
    options.thread_pool = &kBackwardPool;
    const Trial trial(guarded_site(), case_, inputs_, &first_);
    const std::optional<Plan> plan = try_plan(trial, case_.attrs, options);
    if (!plan) return;
    trial.run(*plan, &kBackwardPool);
    // Lending may select other kernels, and leaves one thread to those that do not use the pool.
    if (plan->summary() == plan_.summary() && uses_thread_pool(runtime_, *plan)) {
      expect_same(results_, trial.results(), "task order: on a lent pool that takes the tasks backwards, ");
    } else {
      expect_right(oracle, trial.results(), ", on a lent pool, by " + plan->summary());
    }
  }

  void run_with_shared_filter(Oracle& oracle) const {
    if (case_.tolerance.is_convolution && !options_.constant_filter) return;
    const KernelsTensorSpec* specs = kernel_.schema().inputs;
    size_t filter = 0;
    while (filter < inputs_.size() &&
           !(inputs_[filter] && (specs[filter].flags & KERNELS_TENSOR_FILTER) != 0))
      ++filter;
    if (filter == inputs_.size() || !case_.inputs[filter]->has_data) return;
    Trial trial(guarded_site(), case_, inputs_);
    const SharedFilter shared(trial.inputs()[filter]);
    Options options = options_;
    options.shared_filter = &shared;
    // The second plan finds the copies that the first one made.
    if (!try_plan(trial, case_.attrs, options)) return;
    const Plan plan = kernel_.prepare(trial.inputs(), case_.attrs, options, trial.outputs());
    trial.discard_input(filter);
    trial.run(plan);
    expect_right(oracle, trial.results(), ", once the original of a shared filter is overwritten");
  }

  void run_with_outliers(const Oracle& plain) const {
    OutlierOracle oracle(runtime_, case_, plain);
    Trial trial(guarded_site(), case_, oracle.inputs());
    const Plan plan = options_.constant_filter
                          ? kernel_.prepare(trial.inputs(), case_.attrs, options_, trial.outputs())
                          : plan_;
    trial.lend_workspace(plan.workspace_bytes());
    trial.run(plan);
    const Arrays results = trial.results();
    judge_each_output([&](size_t i) { return oracle.judge(i, results[i], results_[i]); });
  }

  void expect_refusal() const {
    try {
      first_.run(plan_);
    } catch (const Error& error) {
      if (error.status() != KERNELS_INVALID_ARGUMENT) throw;
      return first_.expect_untouched();
    }
    throw Finding("bad index: an index outside the plane was not refused");
  }

  // The call on dense tensors, by the reference if the plugin gave it a kernel, or else by the backend's
  // best.
  Arrays run_plainly(const std::string& backend) const {
    Case plain = case_;
    for (Operands* operands : {&plain.inputs, &plain.outputs}) {
      for (auto& operand : *operands) {
        if (operand) operand->strides = dense_strides(operand->shape);
      }
    }
    const bool has_reference =
        std::ranges::count(runtime_.dtypes(case_.id.op, "reference"), case_.id.dtype) > 0;
    const std::string chosen = has_reference ? "reference" : backend;
    const Trial trial({runtime_, runtime_.device(chosen), nullptr, Placement::guarded, kFirstFiller}, plain,
                      inputs_);
    try {
      trial.run(runtime_.op(case_.id.op, chosen).prepare(trial.inputs(), case_.attrs, {}, trial.outputs()));
    } catch (const Error& error) {
      if (error.status() != KERNELS_DECLINED) throw;
      return {};
    }
    return trial.results();
  }

  // Threads that run at once meet at `start`, with their tensors ready.
  Arrays run_again(const Arrays& inputs, Placement placement, std::latch* start = nullptr) const {
    std::shared_ptr<void> stream;
    std::optional<Trial> trial;
    try {
      if (device_.device_type != kDLCPU) stream = runtime_.create_stream(device_);
      trial.emplace(Site{runtime_, device_, stream.get(), placement, kSecondFiller}, case_, inputs, &first_);
      if (case_.data_seed % 4 != 0) trial->lend_workspace(plan_.workspace_bytes());
    } catch (...) {
      if (start != nullptr) start->count_down();
      throw;
    }
    if (start != nullptr) start->arrive_and_wait();
    for (int i = 0; i < (start != nullptr ? kConcurrentRuns : 1); ++i) trial->run(plan_);
    return trial->results();
  }

  // Threads that shared scratch memory would not notice if they all wrote the same values to it.
  void run_concurrently() const {
    Case other = case_;
    ++other.data_seed;
    const std::array inputs{inputs_, make_inputs(runtime_, other)};
    const std::array alone{results_, run_again(inputs[1], Placement::after_fault)};
    std::latch start(kConcurrentThreads);
    std::array<std::future<Arrays>, kConcurrentThreads> runs;
    for (size_t i = 0; i < runs.size(); ++i) {
      runs[i] = std::async(std::launch::async,
                           [&, i] { return run_again(inputs[i % 2], Placement::guarded, &start); });
    }
    for (size_t i = 0; i < runs.size(); ++i) {
      expect_same(alone[i % 2], runs[i].get(), "race: when several threads run the plan at once, ");
    }
  }

  void expect_written(const Arrays& repeated) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      if (is_same(results_[i].bytes, repeated[i].bytes)) continue;
      for (int64_t element = 0; element < case_.outputs[i]->size(); ++element) {
        if (is_filled(results_[i], element, kFirstFiller) && is_filled(repeated[i], element, kSecondFiller)) {
          throw Finding("unwritten output: " + element_name(*case_.outputs[i], element));
        }
      }
    }
  }

  void expect_same(const Arrays& results, const Arrays& others, const std::string& finding) const {
    for (size_t i = 0; i < results.size(); ++i) {
      const Bytes& bytes = results[i].bytes;
      if (is_same(bytes, others[i].bytes)) continue;
      const size_t element =
          (std::ranges::mismatch(bytes, others[i].bytes).in1 - bytes.begin()) / size_of(results[i].dtype);
      throw Finding(finding + element_name(*case_.outputs[i], element) + " has other bits");
    }
  }

  const Runtime& runtime_;
  const Case& case_;
  DLDevice device_;
  const Kernel& kernel_;
  const Options& options_;
  Arrays inputs_;
  Trial first_;
  Plan plan_;
  Arrays results_;
};

// Outside strict mode, a convolution on a device may spread a NaN. NVIDIA's libraries may always do so, and
// are held to the bound on random data alone. `kernels` is the plan's summary.
Case fitted_to(DLDevice device, const std::string& kernels, Case drawn) {
  if (!drawn.tolerance.has_products() || device.device_type == kDLCPU) return drawn;
  if (drawn.id.mode.strict && !mentions(kernels, "gpu.cudnn") && !mentions(kernels, "gpu.cublas"))
    return drawn;
  drawn.id.mode.strict = false;
  drawn.outliers.reset();
  for (auto& input : drawn.inputs) {
    if (input && input->fill != Fill::integers) input->fill = Fill::reals;
  }
  if (drawn.tolerance.accuracy == Accuracy::subnormal_sums) drawn.tolerance.accuracy = Accuracy::sums;
  return drawn;
}

// A plan's summary lists its steps as "op: kernel (detail); ...".
bool uses_any(const std::string& summary, const std::set<std::string>& kernels) {
  return std::ranges::any_of(kernels, [steps = summary + ';'](const std::string& kernel) {
    return mentions(steps, ": " + kernel + ';') || mentions(steps, ": " + kernel + " (");
  });
}

}  // namespace

Verdict check_case(const Runtime& runtime, const std::string& backend, const std::string& kernel,
                   const Case& drawn, const std::set<std::string>& tested) {
  const DLDevice device = runtime.device(backend);
  Options options = drawn.options;
  options.kernel = kernel;
  Verdict verdict;
  bool accepted = false;
  try {
    const Kernel key = runtime.find(drawn.id.op, backend, drawn.layout, drawn.id.dtype);
    // Most cases drawn for a narrow kernel are declined, so they are first planned without making their data.
    Options without_data = options;
    without_data.constant_filter = false;
    verdict.kernels = key.prepare(descriptors(drawn.inputs, device), drawn.attrs, without_data,
                                  descriptors(drawn.outputs, device))
                          .summary();
    const bool is_idle = !tested.empty() && !uses_any(verdict.kernels, tested);
    if (is_idle) verdict = {Outcome::idle, "no kernel under test has a part in it", verdict.kernels};
    // An empty input still tests the backend's memory functions.
    if (is_idle &&
        std::ranges::none_of(drawn.inputs, [](const auto& input) { return input && input->size() == 0; }))
      return verdict;
    const Case fitted = fitted_to(device, verdict.kernels, drawn);
    Examination examination(runtime, fitted, device, key, options);
    accepted = true;
    examination.conduct(backend);
    if (drawn.tolerance.accuracy == Accuracy::unknown && !drawn.id.mode.no_gradients &&
        drawn.schema->gradient_of != nullptr) {
      verdict.gradient_unchecked = check_gradient(runtime, backend, kernel, drawn);
      verdict.gradient_checked = verdict.gradient_unchecked.empty();
    }
  } catch (const Finding& finding) {
    verdict.outcome = Outcome::failed;
    verdict.message = finding.what();
  } catch (const Error& error) {
    const bool declined = !accepted && (error.status() == KERNELS_DECLINED ||
                                        error.status() == KERNELS_NOT_FOUND || is_refused_by_part(error));
    verdict.outcome = declined ? Outcome::declined : Outcome::failed;
    verdict.message = (declined ? "" : "error: ") + std::string(error.what());
  }
  return verdict;
}

}  // namespace kernels::conformance
