// The second data set of a strict case: its inputs again, with a few values made huge or not finite.
#pragma once

#include "conformance/oracle.hpp"

namespace kernels::conformance {

// Judges what the case's outliers do to its results: one whose terms hold none of them must keep its bits.
class OutlierOracle {
 public:
  // `plain` knows the results without the outliers.
  OutlierOracle(const Runtime& runtime, const Case& drawn, const Oracle& plain);

  const Arrays& inputs() const { return inputs_; }
  // What is wrong with an output, given the kernel's result without the outliers; empty if nothing is.
  std::string judge(size_t index, const Array& result, const Array& plain_result);

 private:
  bool may_round_differently(const Operand& output, size_t position) const;

  const Case& case_;
  const Oracle& plain_;
  Replacements replacements_;
  Arrays inputs_;
  Oracle oracle_;
};

}  // namespace kernels::conformance
