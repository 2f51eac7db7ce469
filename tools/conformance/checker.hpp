// Runs one case on one backend, through the public API alone.
#pragma once

#include <set>

#include "conformance/case.hpp"

namespace kernels::conformance {

// A case is idle if no kernel under test has a part in it, as where its tensors are empty.
enum class Outcome { passed, declined, failed, idle };

struct Verdict {
  Outcome outcome = Outcome::passed;
  std::string message;  // the finding, or why the case was declined
  std::string kernels;  // the plan's summary
  // Of a plugin's gradient op: whether finite differences confirmed it, or else why they could not be taken.
  bool gradient_checked = false;
  std::string gradient_unchecked{};
};

// `kernel`, unless empty, names a kernel that the plan must use. A kernel's crash is the caller's too.
// `tested`, unless empty, names the kernels of which a case needs one in order to pass.
Verdict check_case(const Runtime& runtime, const std::string& backend, const std::string& kernel,
                   const Case& drawn, const std::set<std::string>& tested = {});

}  // namespace kernels::conformance
