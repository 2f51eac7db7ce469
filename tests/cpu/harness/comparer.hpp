// Runs calls of a test's own choosing on the CPU, and has the conformance library judge them. Every tensor
// lies against an unmapped page, so that a stray read faults.
#pragma once

#include <functional>

#include "conformance/trial.hpp"

namespace cpu_test {

namespace conformance = kernels::conformance;
using conformance::Arrays;
using conformance::Random;
using kernels::Attrs;
using kernels::DType;
using kernels::Layout;
using kernels::Shape;
using kernels::Tensor;

const kernels::Runtime& runtime();

// A case with its data and its plan.
class PreparedCall {
 public:
  PreparedCall(conformance::Case chosen, Arrays inputs, bool guard_before = false);
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;

  const kernels::Plan& plan() const { return plan_; }
  // Both are safe on several threads at once. The second is empty if the results are right.
  Arrays results() const;
  std::string fault_in(const Arrays& results) const;

 private:
  conformance::Case case_;
  Arrays inputs_;
  conformance::Site site_;
  conformance::Trial first_;
  kernels::Plan plan_;
};

class Comparer : public Random {
 public:
  explicit Comparer(uint64_t seed) : Random(seed) {}

  // Small integers, whose sums are exact. With `specials`, also negative zeros, infinities and NaN.
  Tensor integers(const Shape& shape, DType dtype, Layout layout, bool specials = false);
  Tensor like(const Tensor& tensor);
  static Tensor filled(const Shape& shape, DType dtype, Layout layout, const std::function<double()>& next);

  // Requires the accuracy that the op's family promises, and the sign of a zero that is selected. It chooses
  // the threads, and often cuts the images from larger ones. Returns the outputs.
  std::vector<Tensor> compare(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                              const kernels::Options& options = {}) {
    return run(op, inputs, attrs, options, false);
  }
  // The same, where no step of the computation rounds but the last.
  std::vector<Tensor> compare_exactly(const std::string& op, const std::vector<Tensor>& inputs,
                                      const Attrs& attrs, const kernels::Options& options = {}) {
    return run(op, inputs, attrs, options, true);
  }

  std::string last_plan;  // the summary of the last call

 private:
  std::vector<Tensor> run(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                          const kernels::Options& options, bool is_exact);
};

// Runs `check` with one seed after another. KERNELS_TEST_ROUNDS asks for more of them.
void for_each_seed(const std::function<void(Comparer&)>& check);

}  // namespace cpu_test
