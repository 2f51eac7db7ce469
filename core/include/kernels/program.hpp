// Helpers for kernels that read a KernelsProgram. docs/extend/passes.md defines programs and their functions.
#pragma once

#include <algorithm>
#include <kernels/plugin.hpp>
#include <optional>

namespace kernels::plugin {

inline std::span<const KernelsInstruction> instructions_of(const KernelsProgram& program) {
  return {program.instructions, program.num_instructions};
}
inline std::span<const int64_t> shape_of(const KernelsProgram& program) {
  return {program.shape, program.rank};
}
inline std::span<const KernelsSum> sums_of(const KernelsProgram& program) {
  return {program.sums, program.num_sums};
}
inline std::span<const int32_t> arguments_of(const KernelsInstruction& instruction) {
  return {instruction.arguments, instruction.num_arguments};
}

// The strides with which an instruction of the kind INPUT or CHANNEL reads its tensor, along each of the
// `rank` axes of the program's result. They are 0 where the tensor is broadcast.
inline std::vector<int64_t> operand_strides(const Problem& problem, const KernelsInstruction& operand,
                                            int rank) {
  const DLTensor& tensor = problem.input(operand.input);
  const int first_axis = operand.kind == KERNELS_INSTRUCTION_CHANNEL ? 1 : rank - tensor.ndim;
  std::vector<int64_t> strides(rank);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] > 1) strides[first_axis + axis] = tensor.strides[axis];
  }
  return strides;
}

// A program as vendors' libraries take one: a start, and functions that are applied to it in turn.
struct Chain {
  struct Link {
    std::string_view function;
    const KernelsInstruction* operand;  // the second argument, or null; it is never a function's result
  };

  const KernelsInstruction* start;
  std::vector<Link> links;

  // Nothing if the program has another form, or takes sums.
  static std::optional<Chain> of(const KernelsProgram& program) {
    if (program.result < 0 || program.num_sums > 0) return std::nullopt;
    Chain chain{&program.instructions[program.result], {}};
    for (; chain.start->kind == KERNELS_INSTRUCTION_FUNCTION;
         chain.start = &program.instructions[chain.start->arguments[0]]) {
      const size_t count = chain.start->num_arguments;
      const KernelsInstruction* operand =
          count > 1 ? &program.instructions[chain.start->arguments[1]] : nullptr;
      if (count > 2 || (operand != nullptr && operand->kind == KERNELS_INSTRUCTION_FUNCTION))
        return std::nullopt;
      chain.links.push_back({chain.start->function, operand});
    }
    std::ranges::reverse(chain.links);
    return chain;
  }
};

}  // namespace kernels::plugin
