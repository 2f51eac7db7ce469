// The cases of shared_cases.cpp run twice over: on the host in one program, and on a GPU in another.
#pragma once

#include <functional>

#include "conformance/suite.hpp"

namespace kernels::gpu {

struct Subject {
  Runtime runtime;
  std::string backend;
};

// Each program defines this. It skips the test where the backend cannot run.
Subject open_subject();

// Checks the conformance set in strict mode, with each case changed by `adjust` first. No op may decline a
// case.
void check_suites(const Subject& subject, conformance::Selection selection,
                  const std::function<void(conformance::Case&)>& adjust);

// Most generated cases have a misaligned tensor, and so never reach the 16-byte forms.
void align(conformance::Case& drawn);

}  // namespace kernels::gpu
