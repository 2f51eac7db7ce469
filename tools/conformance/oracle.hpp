// A case's data, and the judge of its results.
#pragma once

#include <map>
#include "conformance/case.hpp"
#include "conformance/numbers.hpp"

namespace kernels::conformance {

// In schema order, with absent arrays for absent tensors.
using Arrays = std::vector<Array>;

// Other values for some elements of one input, by their row-major position.
struct Replacements {
  size_t input = 0;
  std::map<size_t, double> values{};
};

// Inputs that the forward op computes follow the replacements.
Arrays make_inputs(const Runtime& runtime, const Case& drawn, const Replacements& replacements = {});

// Holds results to the accuracy rules of docs/extend/plugins.md. Sums are compared with the reference's in
// float64, on dense tensors, so that what is expected has no rounding or packing of its own.
class Oracle {
 public:
  Oracle(const Runtime& runtime, const Case& drawn, Arrays inputs);

  // For an op that a plugin defines, whose accuracy nobody has stated: results must come close to these.
  void expect_roughly(Arrays results) { expected_ = std::move(results); }

  const Arrays& inputs() const { return inputs_; }
  const Array& expected(size_t index) const { return expected_[index]; }

  // What is wrong with an output; empty if nothing is.
  std::string judge(size_t index, const Array& result);

 private:
  Arrays run_reference(bool absolute) const;
  std::string judge_roughly(size_t index, const Array& result) const;
  std::string judge_scaled(size_t index, const Array& result) const;
  std::string judge_sums(size_t index, const Array& result);

  const Runtime& runtime_;
  const Case& case_;
  Arrays inputs_;
  Arrays expected_;
  Arrays absolute_sums_;  // computed only for a result that fails a stricter bound
};

// "out[0,3,1,2]"
std::string element_name(const Operand& operand, size_t position);

}  // namespace kernels::conformance
