// Finds the parts of a program for which the CPU has one loop.
#pragma once

#include "program/compiled_program.hpp"

namespace kernels::cpu {

// Replaces the steps of each such part by one, in the place of its last.
void join_compounds(const KernelsProgram& program, DType compute_type,
                    std::vector<CompiledProgram::Step>& steps);

}  // namespace kernels::cpu
