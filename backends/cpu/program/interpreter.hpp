// The one place where the CPU runs an elementwise program, whether alone, as a prologue or as an epilogue.
#pragma once

#include "program/compiled_program.hpp"

namespace kernels::cpu {

// Runs the program on the first `counts` positions of a simplified walk, whose streams start at `first`. The
// sums' stream has two arrays of `channels` for each sum: its totals, and then their carries. Both are added
// to.
void interpret(const CompiledProgram& program, const Walk& walk, const AxisNumbers& counts,
               const StreamAddresses& first, int64_t channels);

}  // namespace kernels::cpu
