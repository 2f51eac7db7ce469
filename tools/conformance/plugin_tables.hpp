// What the runtime's queries do not tell, read from the tables of the plugins that it has loaded.
#pragma once

#include <kernels/kernels.hpp>

namespace kernels::conformance {

// The ops that the plugin of this name defines with a lowering.
std::vector<std::string> lowered_ops(const Runtime& runtime, const std::string& plugin);

// Whether every kernel in the plan says KERNELS_USES_THREAD_POOL.
bool uses_thread_pool(const Runtime& runtime, const Plan& plan);

}  // namespace kernels::conformance
