// An elementwise program while a call is planned. Kernels get it as a KernelsProgram.
#pragma once

#include <kernels/plugin.h>

#include "ops/value.hpp"

namespace kernels::ops {

struct Program {
  std::vector<KernelsInstruction> instructions;
  int32_t result = -1;
  std::vector<KernelsSum> sums;
  Shape shape;  // that it works on; see fit_program

  bool empty() const { return instructions.empty(); }
  // Adds an instruction, or finds an equal one, and returns its number.
  int32_t add(const KernelsInstruction& instruction);
  // The set of the inputs that instructions of this kind read.
  uint32_t inputs(KernelsInstructionKind kind) const;

  // Drops the instructions that neither the result nor a sum needs.
  void drop_unused();
  // Drops all that only absent outputs need. The result is output 0.
  void keep_what_writes(const std::vector<MaybeValue>& outputs);

  // Fills `raw` with pointers into this object, and returns its address. An empty program gives null.
  const KernelsProgram* show(KernelsProgram& raw) const;
};

struct Programs {
  Program main;
  std::array<Program, 2> prologues;  // of inputs 0 and 1
};

}  // namespace kernels::ops
