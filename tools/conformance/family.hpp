// What the checker knows of a family of built-in ops: how to generate its calls, and what their results owe
// the reference's. Each file of families/ defines one, which learns all about an op from its schema.
#pragma once

#include "conformance/case_spec.hpp"
#include "conformance/numbers.hpp"

namespace kernels::conformance {

class Family {
 public:
  virtual ~Family() = default;

  // A call of a forward op. The same spec serves its gradient ops.
  virtual CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const = 0;
  // Gives a case its inputs. By default each one follows from its role.
  virtual void generate_inputs(const Runtime& runtime, Random& random, const CaseSpec& spec,
                               Case& drawn) const;

  // What a case's results owe, given its op and its attributes.
  virtual Tolerance tolerance(const Case& drawn) const;
  // Under Accuracy::scaled, an element of this output may be off by a share of its own size plus its entry
  // here. A single entry stands for all.
  virtual std::vector<double> error_scales(const Case& drawn, const std::vector<Array>& inputs,
                                           size_t output) const;
};

// Null for an op that a plugin defines.
const Family* family_of(const KernelsSchema& schema);

const Family& cast_family();
const Family& convolution_family();
const Family& elementwise_family();
const Family& matmul_family();
const Family& normalization_family();
const Family& patches_family();
const Family& pooling_family();
const Family& rearranging_family();
const Family& reduction_family();
const Family& resampling_family();
const Family& slice_family();
const Family& softmax_family();

}  // namespace kernels::conformance
