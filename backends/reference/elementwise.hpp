// The elementwise programs of fused passes.
#pragma once

#include "reference/tensors.hpp"

namespace kernels::reference {

// The results of the problem's program, in row-major order.
std::vector<double> program_results(const plugin::Run& run);

// An input after its prologue, if it has one. The prologue's results are rounded to the input's dtype.
Values read_after_prologue(const plugin::Run& run, size_t index);

// Writes output 0 after the epilogue, if there is one, and writes the epilogue's sums.
void write_after_epilogue(const plugin::Run& run, Result& out);

}  // namespace kernels::reference
