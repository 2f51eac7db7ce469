#include "program/compiled_program.hpp"

#include <bit>
#include <bitset>
#include <cmath>
#include <kernels/program.hpp>

#include "platform/machine.hpp"
#include "program/compounds.hpp"

namespace kernels::cpu {
namespace {

using Kind = CompiledProgram::Step::Kind;

CompiledProgram::Stream stream_of(DType dtype, DType from, DType to) {
  return {dtype, static_cast<int64_t>(size_of(dtype)), BlockCopier::copying(from, to)};
}

CompiledProgram::Constant constant_of(double number, DType dtype) {
  const auto repeated = [](auto lane) {
    std::array<decltype(lane), sizeof(CompiledProgram::Constant) / sizeof lane> lanes;
    lanes.fill(lane);
    return std::bit_cast<CompiledProgram::Constant>(lanes);
  };
  return dtype == DType::float64 ? repeated(number) : repeated(static_cast<float>(number));
}

// Moves the result's step behind all that do not need it. Returns whether no later step then reads a stream.
bool put_result_last(const KernelsProgram& program, std::vector<CompiledProgram::Step>& steps) {
  if (program.result < 0 || program.instructions[program.result].kind != KERNELS_INSTRUCTION_FUNCTION)
    return false;
  std::bitset<KERNELS_MAX_INSTRUCTIONS> follows, loads;
  bool reads_later = false;
  for (const CompiledProgram::Step& step : steps) {
    const auto reads = [&](const auto& set) {
      return std::ranges::any_of(step.arguments(), [&](int32_t argument) { return set[argument]; });
    };
    if (step.kind == Kind::load) loads.set(step.instruction);
    if (step.instruction == program.result || reads(follows)) follows.set(step.instruction);
    reads_later |= reads(follows) && reads(loads);
  }
  std::ranges::stable_partition(
      steps, [&](const CompiledProgram::Step& step) { return !follows[step.instruction]; });
  return !reads_later;
}

// Gives each function a register, which is free again after the last step that reads it.
size_t allocate_registers(const KernelsProgram& program, std::span<CompiledProgram::Step> steps) {
  std::array<size_t, KERNELS_MAX_INSTRUCTIONS> last_reader{};
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const int32_t argument : steps[i].arguments()) last_reader[argument] = i;
  }
  if (program.result >= 0) last_reader[program.result] = steps.size();
  std::vector<size_t> busy_until;
  for (size_t i = 0; i < steps.size(); ++i) {
    CompiledProgram::Step& step = steps[i];
    if (step.kind != Kind::apply) continue;
    step.index =
        std::ranges::find_if(busy_until, [&](size_t reader) { return reader <= i; }) - busy_until.begin();
    busy_until.resize(std::max(busy_until.size(), step.index + 1));
    busy_until[step.index] = last_reader[step.instruction];
  }
  return busy_until.size();
}

std::optional<CompiledProgram::Fused> fuse(const KernelsProgram& program, const CompiledProgram& compiled) {
  const std::optional<plugin::Chain> chain = plugin::Chain::of(program);
  if (!chain) return std::nullopt;
  // Without sums, the steps are numbered as the instructions are.
  const auto step_of = [&](const KernelsInstruction* load) {
    return compiled.steps[load - program.instructions];
  };
  std::span links(chain->links);
  const auto take = [&](std::string_view function) -> const plugin::Chain::Link* {
    if (links.empty() || links.front().function != function) return nullptr;
    return std::exchange(links, links.subspan(1)).data();
  };
  if (step_of(chain->start).kind != Kind::load) return std::nullopt;
  CompiledProgram::Fused fused{nullptr, step_of(chain->start).index, std::nullopt, {-INFINITY, INFINITY}};
  const DType first = compiled.streams[fused.first].dtype, dtype = compiled.streams[kResultStream].dtype;
  if (const auto* sum = take("add")) {
    const CompiledProgram::Step second = step_of(sum->operand);
    if (second.kind != Kind::load || compiled.streams[second.index].dtype != dtype) return std::nullopt;
    fused.second = second.index;
  }
  if (take("relu") != nullptr) fused.clamp.least = 0;
  if (take("relu6") != nullptr) fused.clamp = {0, 6};
  if (!links.empty() || (first != dtype && first != compute_type(dtype))) return std::nullopt;
  fused.loop = clamped_sum_loop(first, dtype);
  return fused;
}

}  // namespace

CompiledProgram::CompiledProgram(const plugin::Problem& problem, const KernelsProgram& program, DType value,
                                 DType result_dtype)
    : compute_dtype(compute_type(problem.dtype())),
      element_bytes(static_cast<int64_t>(size_of(compute_dtype))),
      vector_bytes(machine().vector_bytes),
      streams{stream_of(result_dtype, compute_dtype, result_dtype), stream_of(value, value, compute_dtype),
              stream_of(compute_dtype, compute_dtype, compute_dtype)},
      result(program.result),
      sums(plugin::sums_of(program)),
      sum_rows(sum_loop(compute_dtype)) {
  steps.reserve(program.num_instructions + sums.size());
  for (const KernelsInstruction& instruction : plugin::instructions_of(program)) {
    const auto number = static_cast<int32_t>(&instruction - program.instructions);
    if (instruction.kind == KERNELS_INSTRUCTION_VALUE) {
      steps.push_back({Kind::load, number, kValueStream});
    } else if (instruction.kind == KERNELS_INSTRUCTION_CONSTANT) {
      steps.push_back({Kind::constant, number, constants.size()});
      constants.push_back(constant_of(instruction.constant, compute_dtype));
    } else if (instruction.kind == KERNELS_INSTRUCTION_FUNCTION) {
      const FunctionLoop loop = function_loop(instruction.function, compute_dtype);
      if (loop == nullptr)
        throw Error(KERNELS_DECLINED, std::string("lacks the function ") + instruction.function);
      steps.push_back({Kind::apply, number, 0, loop, static_cast<uint32_t>(instruction.num_arguments)});
      std::ranges::copy(plugin::arguments_of(instruction), steps.back().argument_list.begin());
      ++functions;
    } else {
      const DType dtype = from_dlpack(problem.input(instruction.input).dtype);
      steps.push_back({Kind::load, number, streams.size()});
      streams.push_back(stream_of(dtype, dtype, compute_dtype));
      streams.back().operand = &instruction;
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      if (sums[i].instruction == number) steps.push_back({Kind::sum, number, i});
    }
  }
  plugin::require(streams.size() <= kMostStreams, "the program has too many operands");
  fused = fuse(program, *this);
  if (functions > 1) join_compounds(program, compute_dtype, steps);
  ends_with_result = put_result_last(program, steps);
  registers = allocate_registers(program, steps);
  loops = std::ranges::count_if(
      steps, [](const Step& step) { return step.kind != Kind::load && step.kind != Kind::constant; });
}

size_t CompiledProgram::state_bytes() const {
  return sizeof *this + streams.capacity() * sizeof(Stream) + steps.capacity() * sizeof(Step) +
         constants.capacity() * sizeof(Constant);
}

}  // namespace kernels::cpu
