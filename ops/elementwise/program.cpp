#include "ops/elementwise/program.hpp"

#include <algorithm>
#include <bit>
#include <bitset>

#include "ops/text.hpp"

namespace kernels::ops {

int32_t Program::add(const KernelsInstruction& instruction) {
  const auto found = std::ranges::find_if(instructions, [&](const KernelsInstruction& other) {
    return other.kind == instruction.kind && other.input == instruction.input &&
           std::bit_cast<uint64_t>(other.constant) == std::bit_cast<uint64_t>(instruction.constant) &&
           other.function == instruction.function &&
           std::ranges::equal(other.arguments, instruction.arguments);
  });
  if (found != instructions.end()) return static_cast<int32_t>(found - instructions.begin());
  if (instructions.size() == KERNELS_MAX_INSTRUCTIONS)
    refuse("it has more than ", int{KERNELS_MAX_INSTRUCTIONS}, " operands, constants and steps");
  instructions.push_back(instruction);
  return static_cast<int32_t>(instructions.size() - 1);
}

uint32_t Program::inputs(KernelsInstructionKind kind) const {
  uint32_t found = 0;
  for (const KernelsInstruction& instruction : instructions) {
    if (instruction.kind == kind) found |= 1U << instruction.input;
  }
  return found;
}

void Program::drop_unused() {
  std::bitset<KERNELS_MAX_INSTRUCTIONS> used;
  if (result >= 0) used.set(result);
  for (const KernelsSum& sum : sums) used.set(sum.instruction);
  for (size_t i = instructions.size(); i-- > 0;) {
    for (size_t j = 0; used[i] && j < instructions[i].num_arguments; ++j)
      used.set(instructions[i].arguments[j]);
  }
  std::array<int32_t, KERNELS_MAX_INSTRUCTIONS> renumbered;
  int32_t kept = 0;
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (!used[i]) continue;
    KernelsInstruction& instruction = instructions[kept] = instructions[i];
    for (int32_t& argument : std::span(instruction.arguments, instruction.num_arguments))
      argument = renumbered[argument];
    renumbered[i] = kept++;
  }
  instructions.resize(kept);
  if (result >= 0) result = renumbered[result];
  for (KernelsSum& sum : sums) sum.instruction = renumbered[sum.instruction];
}

void Program::keep_what_writes(const std::vector<MaybeValue>& outputs) {
  if (empty()) return;
  if (!outputs[0]) result = -1;
  std::erase_if(sums, [&](const KernelsSum& sum) { return !outputs[sum.output]; });
  drop_unused();
}

const KernelsProgram* Program::show(KernelsProgram& raw) const {
  raw = {sizeof raw,  instructions.data(), instructions.size(), result,
         sums.data(), sums.size(),         shape.data(),        shape.size()};
  return empty() ? nullptr : &raw;
}

}  // namespace kernels::ops
