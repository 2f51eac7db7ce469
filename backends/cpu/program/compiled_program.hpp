// An elementwise program as a list of vector loops, with a register for each intermediate result. A register
// is a buffer that stays in the first-level cache.
#pragma once

#include <kernels/plugin.hpp>
#include <optional>
#include <vector>

#include "microkernels/program_loops.hpp"
#include "program/walk.hpp"
#include "tile/pack.hpp"

namespace kernels::cpu {

struct CompiledProgram {
  // `value` and `result` are the dtypes of those streams. Declines a function that the CPU lacks.
  CompiledProgram(const plugin::Problem& problem, const KernelsProgram& program, DType value, DType result);

  struct Stream {
    DType dtype;
    int64_t element_bytes;
    BlockCopier copier;  // into a register, or for the result, out of one
    const KernelsInstruction* operand = nullptr;
  };

  // A step's own results are known by the number of its instruction.
  struct Step {
    enum class Kind { load, constant, apply, sum };

    Kind kind;
    int32_t instruction;
    size_t index;  // of the stream, the constant, the register or the sum
    FunctionLoop loop = nullptr;
    uint32_t argument_count = 0;
    std::array<int32_t, Compound::kMostArguments> argument_list{};

    std::span<const int32_t> arguments() const { return {argument_list.data(), argument_count}; }
  };

  // A program that is clamp(first + second), where both are streams and the second may be absent.
  struct Fused {
    ClampedSumLoop loop;
    size_t first;
    std::optional<size_t> second;
    Clamp clamp;
  };

  struct alignas(64) Constant {
    std::array<std::byte, 64> lanes;
  };

  size_t state_bytes() const;

  DType compute_dtype;
  int64_t element_bytes;  // in a register
  int64_t vector_bytes;
  std::vector<Stream> streams;
  std::vector<Step> steps;
  std::vector<Constant> constants;
  size_t registers = 0;
  size_t functions = 0;
  int64_t loops = 0;  // the steps that are not loads or constants
  int32_t result;     // an instruction, or -1
  // Whether a function gives the result, and no later step reads a stream. It can then write to the result's
  // memory, even if that is an operand's too.
  bool ends_with_result = false;
  std::span<const KernelsSum> sums;
  SumLoop sum_rows;
  std::optional<Fused> fused;
};

}  // namespace kernels::cpu
