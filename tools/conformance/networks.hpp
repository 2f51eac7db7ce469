// Seeded random networks, run as a graph and compared with the reference's answer op by op.
#pragma once

#include <kernels/graph.hpp>

#include "conformance/checker.hpp"

namespace kernels::conformance {

// The name of the suite of networks, where other suites have that of an op.
inline constexpr const char* kNetworks = "networks";

struct NetworkSpec {
  uint64_t seed = 0;
  DType dtype = DType::float32;
  bool has_non_finite = false;  // among the inputs' elements
};

// Draws a network, compiles it, and runs it at several sizes. It is idle if `tested` is not empty, and none
// of those kernels has a part in it. A model with lent threads runs on the options' pool.
Verdict check_network(const Runtime& runtime, const NetworkSpec& spec, const CompileOptions& options,
                      const std::set<std::string>& tested = {});

}  // namespace kernels::conformance
