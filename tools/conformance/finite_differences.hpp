// Compares a plugin's gradient op with finite differences of the op that it differentiates.
#pragma once

#include "conformance/case.hpp"

namespace kernels::conformance {

// Draws a small call from the seed of `drawn`, a case of the gradient op, and throws a Finding if a gradient
// is wrong. Returns why nothing could be compared, or else nothing. `kernel` is as in check_case.
std::string check_gradient(const Runtime& runtime, const std::string& backend, const std::string& kernel,
                           const Case& drawn);

}  // namespace kernels::conformance
