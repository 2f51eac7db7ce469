#include "conformance/checker.hpp"

#include <algorithm>
#include <future>
#include <latch>
#include "conformance/outliers.hpp"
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
        first_({runtime, device, nullptr, Placement::guarded, kFirstFiller}, drawn, inputs_),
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
    if (case_.accuracy == Accuracy::unknown) oracle.expect_roughly(run_plainly(backend));
    judge_each_output([&](size_t i) { return oracle.judge(i, results_[i]); });
    expect_same(results_, repeated, "not repeatable: with other addresses and other garbage in memory, ");
    if (case_.outliers) run_with_outliers(oracle);
    if (case_.concurrent) run_concurrently();
  }

 private:
  void judge_each_output(const std::function<std::string(size_t index)>& fault_of) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      const std::string fault = results_[i] ? fault_of(i) : "";
      if (!fault.empty()) throw Finding(fault);
    }
  }

  void run_with_outliers(const Oracle& plain) const {
    OutlierOracle oracle(runtime_, case_, plain);
    Trial trial({runtime_, device_, nullptr, Placement::guarded, kFirstFiller}, case_, oracle.inputs());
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

// Outside strict mode, a convolution on a device may spread a NaN. cuDNN's may always do so, and are held to
// the bound on random data alone. `kernels` is the plan's summary.
Case fitted_to(DLDevice device, const std::string& kernels, Case drawn) {
  if (!drawn.is_convolution || device.device_type == kDLCPU) return drawn;
  if (drawn.id.mode.strict && !mentions(kernels, "gpu.cudnn")) return drawn;
  drawn.id.mode.strict = false;
  drawn.outliers.reset();
  for (auto& input : drawn.inputs) {
    if (input && input->fill != Fill::integers) input->fill = Fill::reals;
  }
  if (drawn.accuracy == Accuracy::subnormal_sums) drawn.accuracy = Accuracy::sums;
  return drawn;
}

}  // namespace

Verdict check_case(const Runtime& runtime, const std::string& backend, const std::string& kernel,
                   const Case& drawn) {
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
    const Case fitted = fitted_to(device, verdict.kernels, drawn);
    Examination examination(runtime, fitted, device, key, options);
    accepted = true;
    examination.conduct(backend);
  } catch (const Finding& finding) {
    verdict.outcome = Outcome::failed;
    verdict.message = finding.what();
  } catch (const Error& error) {
    const bool declined =
        !accepted && (error.status() == KERNELS_DECLINED || error.status() == KERNELS_NOT_FOUND);
    verdict.outcome = declined ? Outcome::declined : Outcome::failed;
    verdict.message = (declined ? "" : "error: ") + std::string(error.what());
  }
  return verdict;
}

}  // namespace kernels::conformance
