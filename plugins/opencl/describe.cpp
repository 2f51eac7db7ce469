#include "describe.hpp"

#include <kernels/passes.hpp>
#include <kernels/program.hpp>

namespace opencl {
namespace {

using namespace kernels;
using plugin::Axis;
using plugin::element_count;

static_assert(sizeof(long) == sizeof(cl_long) && sizeof(Views::extents) / sizeof(long) == KERNELS_MAX_RANK &&
              sizeof(Program::instructions) / sizeof(Instruction) == KERNELS_MAX_INSTRUCTIONS);

Window window_of(const plugin::Geometry& geometry, int64_t in_channels, int64_t out_channels,
                 int64_t groups) {
  const auto each = [&](int64_t Axis::* field) {
    return long3{{geometry.axes[0].*field, geometry.axes[1].*field, geometry.axes[2].*field}};
  };
  const bool channels_last = geometry.layout == Layout::NHWC;
  return {.in = {each(&Axis::in), geometry.batch, in_channels, channels_last},
          .out = {each(&Axis::out), geometry.batch, out_channels, channels_last},
          .filter = {each(&Axis::kernel), out_channels, in_channels / groups, false},
          .stride = each(&Axis::stride),
          .dilation = each(&Axis::dilation),
          .pad_before = each(&Axis::pad_before),
          .pad_after = each(&Axis::pad_after),
          .groups = groups,
          .adaptive = false,
          .counts_padding = false};
}

int code_of(std::string_view function) {
#define NAME(name, result) #name,
  static constexpr std::array kNames{FUNCTIONS(NAME)};
#undef NAME
  const auto found = std::ranges::find(kNames, function);
  if (found == kNames.end()) throw Error(KERNELS_DECLINED, "lacks the function " + std::string(function));
  return static_cast<int>(found - kNames.begin());
}

// The instructions, on a work item for each element, without a result or sums.
Program instructions_of(const Problem& problem) {
  const KernelsProgram& given = *problem.program();
  Program program{.rank = static_cast<long>(given.rank), .result = -1, .sums = {-1, -1}};
  std::ranges::copy(plugin::shape_of(given), program.extents);
  for (const KernelsInstruction& instruction : plugin::instructions_of(given)) {
    Instruction& own = program.instructions[program.length++];
    own = {.code = kConstant, .input = instruction.input, .number = static_cast<float>(instruction.constant)};
    if (instruction.kind == KERNELS_INSTRUCTION_FUNCTION) {
      own.code = code_of(instruction.function);
      std::ranges::copy(plugin::arguments_of(instruction), own.arguments);
    } else if (instruction.kind != KERNELS_INSTRUCTION_CONSTANT) {
      own.code = kLoad;
      std::ranges::copy(plugin::operand_strides(problem, instruction, static_cast<int>(given.rank)),
                        own.strides);
    }
  }
  return program;
}

}  // namespace

Described<Window> convolution(const Problem& problem) {
  const plugin::Convolution pass(problem);
  return {window_of(pass, pass.in_channels, pass.out_channels, pass.groups),
          element_count(problem.output(0))};
}

Described<Window> pooling(const Problem& problem) {
  const plugin::Pooling pass(problem);
  plugin::require(pass.window != plugin::Window::fractional, "has no fractional windows");
  Window window = window_of(pass, pass.channels, pass.channels, pass.channels);
  window.adaptive = pass.window == plugin::Window::adaptive;
  return {window, element_count(problem.output(problem.has_output(0) ? 0 : 1))};
}

Described<Window> average(const Problem& problem) {
  Described<Window> described = pooling(problem);
  described.arguments.counts_padding = !described.arguments.adaptive && !problem.flag("exclusive");
  return described;
}

Described<Program> program(const Problem& problem) {
  const KernelsProgram& given = *problem.program();
  Program own = instructions_of(problem);
  own.result = given.result;
  if (given.result >= 0) std::ranges::copy(plugin::strides_of(problem.output(0)), own.result_strides);
  for (const KernelsSum& sum : plugin::sums_of(given)) {
    own.sums[sum.output - 1] = sum.instruction;
    own.sum_strides[sum.output - 1][1] = problem.output(sum.output).strides[0];
    for (long axis = 0; axis < own.rank; ++axis) own.looped[axis] = axis != 1;
  }
  return {own, given.num_sums > 0 ? own.extents[1] : element_count(problem.output(0))};
}

Described<Program> reduction(const Problem& problem) {
  Program own = instructions_of(problem);
  own.sums[0] = problem.program()->result;
  own.reduction = plugin::choice_of<int>(problem, "reduction", {"sum", "mean", "max"});
  std::ranges::copy(plugin::strides_of(problem.output(0)), own.sum_strides[0]);
  for (const int64_t axis : problem.ints("axes")) own.looped[axis] = true;
  return {own, element_count(problem.output(0))};
}

Described<Lines> lines(const Problem& problem) {
  const plugin::Softmax pass(problem);
  return {{pass.extent, pass.inner}, pass.outer * pass.inner};
}

Described<Sets> sets(const Problem& problem) {
  const plugin::Normalization pass(problem);
  const bool is_forward = problem.direction() == plugin::Direction::forward;
  return {{.image = {{{1, 1, pass.plane}}, pass.batch, pass.channels, pass.layout == Layout::NHWC},
           .groups = pass.groups,
           .across_batch = pass.across_batch,
           .use_global_stats = pass.use_global_stats,
           .inverse_deviation = pass.inverse_deviation,
           .unbiased_variance = is_forward && problem.flag("unbiased_variance"),
           .epsilon = static_cast<float>(pass.epsilon)},
          is_forward ? pass.samples() * pass.groups : pass.groups};
}

Described<Product> product(const Problem& problem) {
  const plugin::MatrixProduct pass(problem);
  const auto strides = [](plugin::MatrixProduct::Strides own) {
    return long3{{own.batch, own.by_row, own.by_column}};
  };
  return {{strides(pass.a), strides(pass.b), pass.m, pass.n, pass.k}, element_count(problem.output(0))};
}

Described<Resampling> resampling(const Problem& problem) {
  const plugin::Resampling pass(problem);
  const Image image{{}, pass.batch, pass.channels, pass.layout == Layout::NHWC};
  Resampling own{.in = image, .out = image, .sampling = static_cast<long>(pass.sampling)};
  for (size_t i = 0; i < 3; ++i) {
    const plugin::ResampledAxis<float> axis = pass.axis<float>(i);
    own.axes[i] = {axis.in, axis.out, axis.shift, axis.multiplier, axis.divisor, axis.offset};
    std::tie(own.in.size.s[i], own.out.size.s[i]) = std::pair(axis.in, axis.out);
  }
  return {own, element_count(problem.output(0))};
}

Described<Conversion> conversion(const Problem& problem) {
  // In the order of the codes of arguments.h.
  static constexpr std::array kConverted{DType::bool_,   DType::uint8,    DType::int8,
                                         DType::int16,   DType::int32,    DType::int64,
                                         DType::float16, DType::bfloat16, DType::float32};
  const auto code = [](DType dtype) { return std::ranges::find(kConverted, dtype) - kConverted.begin(); };
  const Conversion types{code(problem.dtype()), code(from_dlpack(problem.output(0).dtype))};
  plugin::require(types.to < std::ssize(kConverted), "has no float64");
  return {types, element_count(problem.output(0))};
}

Described<Views> views(const Problem& problem) {
  Views both{};
  both.words_per_element = static_cast<long>(size_of(problem.dtype()) / sizeof(cl_ushort));
  both.rank = problem.input(0).ndim;
  std::copy_n(problem.input(0).shape, both.rank, both.extents);
  std::copy_n(problem.input(0).strides, both.rank, both.from_strides);
  std::copy_n(problem.output(0).strides, both.rank, both.to_strides);
  return {both, element_count(problem.output(0))};
}

}  // namespace opencl
