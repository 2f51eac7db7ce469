// An elementwise program as steps of a machine with two registers, since a GPU cannot index its registers.
// Each step may fetch an *argument*, and then applies an operation to the *accumulator* and that argument.
// Any other intermediate result waits in a *slot* of shared memory.
#pragma once

#include <kernels/program.hpp>

#include "program/functions.hpp"

namespace kernels::gpu {

enum class Operation : uint8_t {
  take,   // the accumulator becomes the argument
  swap,   // they change places
  keep,   // the accumulator goes to a slot
  store,  // to the result
  sum,    // into a sum
  plus,   // these two take a constant, without fetching it
  times,
  choose,     // remembers where the accumulator is positive, and takes the argument
  otherwise,  // takes the argument in the other places
#define GPU_ENUMERATOR(name, result) name,
  GPU_FUNCTIONS(GPU_ENUMERATOR)
#undef GPU_ENUMERATOR
};

enum class Source : uint8_t { none, stream, constant, slot };

struct Step {
  Operation operation;
  Source source;
  uint8_t index;  // of the stream, the constant, the slot or the sum
};

struct Code {
  Code() = default;
  // Declines a function that the GPU lacks. With `sums_result`, the result is sum 0 and is not stored.
  Code(const KernelsProgram& program, bool sums_result);

  std::vector<Step> steps;
  std::vector<double> constants;
  // Operand i is stream i, and the result's stream follows theirs.
  std::vector<const KernelsInstruction*> operands;
  size_t slots = 0;
};

}  // namespace kernels::gpu
