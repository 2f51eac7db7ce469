#pragma once

#include <cstdint>
#include <span>

namespace kernels::testing {

// Builds, compiles and runs the graph that `bytes` describe. Returns how many of its nodes were accepted, and
// throws what it finds wrong.
int fuzz_graph(std::span<const uint8_t> bytes);

}  // namespace kernels::testing
