// Literal cases of the accuracy contract. The GPU's kernels also run them on the host.
#pragma once

#include <string>

namespace kernels::tests {

// The body of a test case, with sections and generators of its own.
void check_contract_cases(const std::string& backend);

}  // namespace kernels::tests
