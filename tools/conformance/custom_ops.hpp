// Calls of the ops that plugins define, which are guessed until the op's shape inference accepts them.
#pragma once

#include "conformance/case.hpp"
#include "conformance/random.hpp"

namespace kernels::conformance {

// Gives a case its inputs and attributes. Throws KERNELS_DECLINED if no guess is accepted.
void generate_custom(const Runtime& runtime, Random& random, Case& drawn);
// Gives some outputs another of the dtypes that their rules and the op's shape inference allow.
void generate_output_dtypes(const Runtime& runtime, Random& random, Case& drawn);
// A value for a run-time attribute. No inference can refuse one, so it is such as most ops take.
double generate_run_time_value(Random& random);

// A call and that of its gradient op, on dense tensors that are matched by the meanings in that op's schema.
struct GradientCall {
  Case forward;
  Case gradient;
};

// Throws KERNELS_DECLINED, with the reason, if the schemas do not match or no guess is accepted.
GradientCall generate_gradient_call(const Runtime& runtime, Random& random, const CaseId& gradient);

// Whether planning failed because a lowered op leaves a check to its parts, so that the guess was wrong.
inline bool is_refused_by_part(const Error& error) {
  return error.status() == KERNELS_INVALID_ARGUMENT && mentions(error.what(), "the lowering of ");
}

}  // namespace kernels::conformance
