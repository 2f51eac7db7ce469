#include "program/code.hpp"

#include <bitset>

namespace kernels::gpu {
namespace {

Operation operation_named(std::string_view function) {
#define GPU_MATCH(name, result) \
  if (function == #name) return Operation::name;
  GPU_FUNCTIONS(GPU_MATCH)
#undef GPU_MATCH
  throw Error(KERNELS_DECLINED, "lacks the function " + std::string(function));
}

class Compiler {
 public:
  Compiler(const KernelsProgram& program, Code& code)
      : instructions_(plugin::instructions_of(program)), code_(code) {
    for (size_t i = 0; i < instructions_.size(); ++i) {
      const KernelsInstruction& instruction = instructions_[i];
      for (const int32_t argument : plugin::arguments_of(instruction)) ++uses_[argument];
      if (instruction.kind == KERNELS_INSTRUCTION_CONSTANT) {
        homes_[i] = {Source::constant, static_cast<uint8_t>(code.constants.size())};
        code.constants.push_back(instruction.constant);
      } else if (instruction.kind != KERNELS_INSTRUCTION_FUNCTION) {
        homes_[i] = {Source::stream, static_cast<uint8_t>(code.operands.size())};
        code.operands.push_back(&instruction);
      }
    }
  }

  // The outputs must all be announced before the first is written.
  void announce(int32_t instruction) { ++uses_[instruction]; }
  void write(int32_t instruction, Operation operation, size_t index) {
    accumulate(instruction);
    emit(operation, index);
  }

 private:
  // Where a step can fetch an instruction's result, once it has one.
  struct Home {
    Source source = Source::none;
    uint8_t index = 0;
  };

  bool is_ready(int32_t instruction) const { return homes_[instruction].source != Source::none; }
  bool is_constant(int32_t instruction) const { return homes_[instruction].source == Source::constant; }

  void emit(Operation operation, size_t index = 0) {
    code_.steps.push_back({operation, Source::none, static_cast<uint8_t>(index)});
  }

  void emit_with(Operation operation, int32_t argument) {
    const Home home = homes_[argument];
    code_.steps.push_back({operation, home.source, home.index});
    if (--uses_[argument] == 0 && home.source == Source::slot) taken_.reset(home.index);
  }

  // Puts the accumulator, which holds this instruction's result, in a free slot.
  void keep(int32_t instruction) {
    size_t slot = 0;
    while (taken_[slot]) ++slot;
    taken_.set(slot);
    code_.slots = std::max(code_.slots, slot + 1);
    homes_[instruction] = {Source::slot, static_cast<uint8_t>(slot)};
    emit(Operation::keep, slot);
  }

  void make_ready(int32_t instruction) {
    if (is_ready(instruction)) return;
    compute(instruction);
    keep(instruction);
  }

  // Brings an instruction's result into the accumulator, for one of its uses.
  void accumulate(int32_t instruction) {
    if (is_ready(instruction)) return emit_with(Operation::take, instruction);
    compute(instruction);
    if (--uses_[instruction] > 0) keep(instruction);
  }

  void compute(int32_t number) {
    const KernelsInstruction& instruction = instructions_[number];
    const std::span arguments = plugin::arguments_of(instruction);
    if (instruction.function == std::string_view("select")) {
      make_ready(arguments[1]);
      make_ready(arguments[2]);
      accumulate(arguments[0]);
      emit_with(Operation::choose, arguments[1]);
      return emit_with(Operation::otherwise, arguments[2]);
    }
    const Operation operation = operation_named(instruction.function);
    if (arguments.size() == 2) return compute_pair(operation, arguments[0], arguments[1]);
    accumulate(arguments[0]);
    emit(operation);
  }

  void compute_pair(Operation operation, int32_t first, int32_t second) {
    const bool commutes = operation == Operation::add || operation == Operation::multiply;
    if (commutes && (is_constant(first) || (is_ready(first) && !is_ready(second)))) std::swap(first, second);
    if (is_ready(first) && !is_ready(second)) {
      accumulate(second);
      emit_with(Operation::swap, first);
      return emit(operation);
    }
    make_ready(second);
    accumulate(first);
    if (!commutes || !is_constant(second)) return emit_with(operation, second);
    emit(operation == Operation::add ? Operation::plus : Operation::times, homes_[second].index);
  }

  std::span<const KernelsInstruction> instructions_;
  Code& code_;
  std::array<Home, KERNELS_MAX_INSTRUCTIONS> homes_{};
  std::array<int, KERNELS_MAX_INSTRUCTIONS> uses_{};  // that are still to come
  std::bitset<KERNELS_MAX_INSTRUCTIONS> taken_;
};

}  // namespace

Code::Code(const KernelsProgram& program, bool sums_result) {
  Compiler compiler(program, *this);
  for (const KernelsSum& sum : plugin::sums_of(program)) compiler.announce(sum.instruction);
  if (program.result >= 0) compiler.announce(program.result);
  for (size_t i = 0; i < program.num_sums; ++i)
    compiler.write(program.sums[i].instruction, Operation::sum, i);
  // The result comes last, since it may be the memory of an operand.
  if (program.result >= 0)
    compiler.write(program.result, sums_result ? Operation::sum : Operation::store,
                   sums_result ? 0 : operands.size());
}

}  // namespace kernels::gpu
