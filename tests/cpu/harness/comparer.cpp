#include "cpu/harness/comparer.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdlib>

namespace cpu_test {

using conformance::Accuracy;
using conformance::Array;
using conformance::Placement;

const kernels::Runtime& runtime() {
  static const kernels::Runtime shared;
  return shared;
}

PreparedCall::PreparedCall(conformance::Case chosen, Arrays inputs, bool guard_before)
    : case_(std::move(chosen)),
      inputs_(std::move(inputs)),
      site_{runtime(), kernels::kHost, nullptr,
            guard_before ? Placement::after_fault : Placement::before_fault, std::byte{0xFF}},
      first_(site_, case_, inputs_),
      plan_(runtime()
                .op(case_.id.op, "cpu")
                .prepare(first_.inputs(), case_.attrs, case_.options, first_.outputs())) {}

Arrays PreparedCall::results() const {
  conformance::Trial trial(site_, case_, inputs_, &first_);
  trial.lend_workspace(plan_.workspace_bytes());
  trial.run(plan_);
  return trial.results();
}

std::string PreparedCall::fault_in(const Arrays& results) const {
  conformance::Oracle oracle(runtime(), case_, inputs_);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string fault = results[i] ? oracle.judge(i, results[i]) : "";
    if (!fault.empty()) return fault + "\n" + describe(case_) + "\n" + plan_.summary();
  }
  return "";
}

Tensor Comparer::filled(const Shape& shape, DType dtype, Layout layout, const std::function<double()>& next) {
  std::vector<double> numbers(Array(dtype, shape).count());
  std::ranges::generate(numbers, next);
  return runtime().copy_to(Array(dtype, shape, numbers).tensor(), kernels::kHost, layout);
}

Tensor Comparer::integers(const Shape& shape, DType dtype, Layout layout, bool specials) {
  const int64_t highest = specials ? between(0, 8) : 8;
  return filled(shape, dtype, layout, [&] {
    if (specials && between(0, 500) == 0) return pick<double>({NAN, INFINITY, -INFINITY});
    return specials && between(0, 9) == 0 ? -0.0 : static_cast<double>(between(-8, highest));
  });
}

Tensor Comparer::like(const Tensor& tensor) {
  return integers(tensor.shape(), tensor.dtype(),
                  tensor.strides() == kernels::dense_strides(tensor.shape()) ? Layout::NCHW : Layout::NHWC);
}

std::vector<Tensor> Comparer::run(const std::string& op, const std::vector<Tensor>& inputs,
                                  const Attrs& attrs, const kernels::Options& options, bool is_exact) {
  conformance::Case chosen = conformance::case_of(runtime(), op, inputs, attrs, options);
  Accuracy& accuracy = chosen.tolerance.accuracy;
  if (accuracy == Accuracy::values) accuracy = Accuracy::signed_values;
  if (is_exact && (accuracy == Accuracy::sums || accuracy == Accuracy::scaled))
    accuracy = Accuracy::exact_sums;
  chosen.options.threads = pick({1, 2, 7});
  const conformance::Operands dense_outputs = chosen.outputs;
  if (percent(40)) conformance::cut_from_larger_images(*this, chosen);

  Arrays arrays;
  for (const Tensor& input : inputs) {
    Array& array = arrays.emplace_back(input ? Array(input.dtype(), input.shape()) : Array());
    if (input) runtime().copy(input, array.tensor());
  }
  const PreparedCall call(chosen, arrays, percent(30));
  last_plan = call.plan().summary();
  arrays = call.results();
  if (const std::string fault = call.fault_in(arrays); !fault.empty()) FAIL(fault);

  std::vector<Tensor> outputs;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const bool is_row_major =
        !arrays[i] || dense_outputs[i]->strides == kernels::dense_strides(arrays[i].shape);
    outputs.push_back(arrays[i] ? runtime().copy_to(arrays[i].tensor(), kernels::kHost,
                                                    is_row_major ? Layout::NCHW : Layout::NHWC)
                                : Tensor());
  }
  return outputs;
}

void for_each_seed(const std::function<void(Comparer&)>& check) {
  const char* rounds = std::getenv("KERNELS_TEST_ROUNDS");
  for (int64_t seed = 0; seed < (rounds != nullptr ? std::stoll(rounds) : 60); ++seed) {
    CAPTURE(seed);
    Comparer comparer(seed);
    check(comparer);
  }
}

}  // namespace cpu_test
