#include "program/compounds.hpp"

#include <bitset>
#include <kernels/program.hpp>

namespace kernels::cpu {
namespace {

using Instructions = std::bitset<KERNELS_MAX_INSTRUCTIONS>;

// One try at reading a compound's form off a program.
struct Match {
  const KernelsProgram& program;
  const Instructions& shared;  // those with more than one use, which must keep a step of their own
  std::string_view form;       // what is still to be read
  CompiledProgram::Step step;
  Instructions joined = {};

  bool read(int32_t number) {
    const std::string_view word = form.substr(0, form.find(' '));
    form.remove_prefix(std::min(form.size(), word.size() + 1));
    if (word.size() == 1) {
      const auto letter = static_cast<uint32_t>(word[0] - 'a');
      if (letter == step.argument_count) step.argument_list[step.argument_count++] = number;
      return step.argument_list[letter] == number;
    }
    const KernelsInstruction& instruction = program.instructions[number];
    if (instruction.kind != KERNELS_INSTRUCTION_FUNCTION || word != instruction.function) return false;
    joined[number] = number != step.instruction;
    return !(joined[number] && shared[number]) &&
           std::ranges::all_of(plugin::arguments_of(instruction),
                               [&](int32_t argument) { return read(argument); });
  }
};

Instructions shared_instructions(const KernelsProgram& program) {
  Instructions used, shared;
  const auto use = [&](int32_t number) {
    shared[number] = used[number];
    used[number] = true;
  };
  for (const KernelsInstruction& instruction : plugin::instructions_of(program))
    std::ranges::for_each(plugin::arguments_of(instruction), use);
  for (const KernelsSum& sum : plugin::sums_of(program)) use(sum.instruction);
  if (program.result >= 0) use(program.result);
  return shared;
}

}  // namespace

void join_compounds(const KernelsProgram& program, DType compute_type,
                    std::vector<CompiledProgram::Step>& steps) {
  const Instructions shared = shared_instructions(program);
  Instructions joined;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->kind != CompiledProgram::Step::Kind::apply || joined[step->instruction]) continue;
    for (const Compound& compound : compounds(compute_type)) {
      Match match{program, shared, compound.form, {step->kind, step->instruction, 0, compound.loop}};
      if (!match.read(step->instruction)) continue;
      *step = match.step;
      joined |= match.joined;
      break;
    }
  }
  std::erase_if(steps, [&](const CompiledProgram::Step& step) { return joined[step.instruction]; });
}

}  // namespace kernels::cpu
