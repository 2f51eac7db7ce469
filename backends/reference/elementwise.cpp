// Elementwise programs, and with them the definition of each function that a program may call.
#include "reference/elementwise.hpp"

#include <kernels/program.hpp>
#include <numbers>

#include "reference/numbers.hpp"
#include "reference/passes.hpp"

namespace kernels::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double relu6(double x) { return x < 0 ? 0 : x > 6 ? 6 : x; }
double normal_distribution(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double normal_density(double x) {
  return std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
}

struct Function {
  std::string_view name;
  double (*of)(double x, double y, double z);
};

constexpr Function kFunctions[] = {
    {"add", [](double x, double y, double) { return x + y; }},
    {"subtract", [](double x, double y, double) { return x - y; }},
    {"multiply", [](double x, double y, double) { return x * y; }},
    {"divide", [](double x, double y, double) { return x / y; }},
    {"negate", [](double x, double, double) { return -x; }},
    {"abs", [](double x, double, double) { return std::abs(x); }},
    {"maximum", [](double x, double y, double) { return y > x || std::isnan(y) ? y : x; }},
    {"minimum", [](double x, double y, double) { return y < x || std::isnan(y) ? y : x; }},
    {"select", [](double x, double y, double z) { return x > 0 ? y : z; }},
    {"relu", [](double x, double, double) { return x < 0 ? 0 : x; }},
    {"relu6", [](double x, double, double) { return relu6(x); }},
    {"sigmoid", [](double x, double, double) { return sigmoid(x); }},
    {"tanh", [](double x, double, double) { return std::tanh(x); }},
    {"leaky_relu", [](double x, double y, double) { return x < 0 ? y * x : x; }},
    {"swish", [](double x, double, double) { return x * sigmoid(x); }},
    {"hardswish", [](double x, double, double) { return x * (relu6(x + 3) / 6); }},
    {"gelu", [](double x, double, double) { return x * normal_distribution(x); }},
    {"swish_derivative", [](double x, double, double) { return sigmoid(x) * (sigmoid(-x) * x + 1); }},
    {"hardswish_derivative", [](double x, double, double) { return x >= 3   ? 1
                                                                   : x > -3 ? x / 3 + 0.5
                                                                            : 0; }},
    {"gelu_derivative",
     [](double x, double, double) { return normal_distribution(x) + x * normal_density(x); }},
    {"exp", [](double x, double, double) { return std::exp(x); }},
    {"expm1", [](double x, double, double) { return std::expm1(x); }},
    {"log", [](double x, double, double) { return std::log(x); }},
    {"softplus",
     [](double x, double, double) { return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))); }},
    {"sqrt", [](double x, double, double) { return std::sqrt(x); }},
    {"erf", [](double x, double, double) { return std::erf(x); }},
    {"sin", [](double x, double, double) { return std::sin(x); }},
    {"cos", [](double x, double, double) { return std::cos(x); }},
    {"pow", [](double x, double y, double) { return std::pow(x, y); }},
};

// The results of one instruction, for all elements in row-major order.
using Column = std::vector<double>;

Column read_operand(const Run& run, const KernelsInstruction& operand, std::vector<int64_t> shape) {
  DLTensor broadcast = run.problem().input(operand.input);
  broadcast.ndim = static_cast<int32_t>(shape.size());
  std::vector<int64_t> strides = plugin::operand_strides(run.problem(), operand, broadcast.ndim);
  broadcast.shape = shape.data();
  broadcast.strides = strides.data();
  return read(locate(broadcast, run.raw().inputs[operand.input])).items;
}

std::vector<Column> evaluate(const Run& run, const KernelsProgram& program, std::span<const int64_t> shape,
                             const Column& value) {
  std::vector<Column> columns;
  for (const KernelsInstruction& instruction : plugin::instructions_of(program)) {
    Column& column = columns.emplace_back(value);
    if (instruction.kind == KERNELS_INSTRUCTION_CONSTANT) std::ranges::fill(column, instruction.constant);
    if (instruction.kind == KERNELS_INSTRUCTION_INPUT || instruction.kind == KERNELS_INSTRUCTION_CHANNEL)
      column = read_operand(run, instruction, {shape.begin(), shape.end()});
    if (instruction.kind != KERNELS_INSTRUCTION_FUNCTION) continue;
    const auto* function = std::ranges::find(kFunctions, instruction.function, &Function::name);
    if (function == std::end(kFunctions))
      throw Error(KERNELS_FAILED, std::string("the reference lacks the function ") + instruction.function);
    for (size_t i = 0; i < column.size(); ++i) {
      const auto argument = [&](size_t j) {
        return j < instruction.num_arguments ? columns[instruction.arguments[j]][i] : 0;
      };
      column[i] = function->of(argument(0), argument(1), argument(2));
    }
  }
  return columns;
}

// Runs the problem's program, and writes its result and its sums.
void write_outputs(const Run& run, std::span<const int64_t> shape, const Column& value) {
  const KernelsProgram& program = *run.problem().program();
  const std::vector<Column> columns = evaluate(run, program, shape, value);
  if (program.result >= 0) {
    Result out(run, 0);
    std::ranges::copy(columns[program.result], out.items.begin());
    out.write();
  }
  for (const KernelsSum& sum : plugin::sums_of(program)) {
    Result totals(run, sum.output);
    const size_t plane = value.size() / shape[0] / shape[1];
    for (size_t i = 0; i < value.size(); ++i)
      totals.items[i / plane % shape[1]] += columns[sum.instruction][i];
    totals.write();
  }
}

}  // namespace

void elementwise(const Run& run) {
  const std::span shape = plugin::shape_of(*run.problem().program());
  size_t elements = 1;
  for (const int64_t extent : shape) elements *= extent;
  write_outputs(run, shape, Column(elements));
}

std::vector<double> program_results(const Run& run) {
  const KernelsProgram& program = *run.problem().program();
  const Column zeros(plugin::element_count(run.problem().input(0)));
  return evaluate(run, program, plugin::shape_of(program), zeros)[program.result];
}

Values read_after_prologue(const Run& run, size_t index) {
  Values values = read(input(run, index));
  const KernelsProgram* prologue = run.problem().prologue(index);
  if (prologue == nullptr) return values;
  values.items =
      evaluate(run, *prologue, plugin::shape_of(run.problem().input(index)), values.items)[prologue->result];
  for (double& item : values.items) {
    std::array<std::byte, sizeof item> rounded;
    store(rounded.data(), run.problem().dtype(), item);
    item = load(rounded.data(), run.problem().dtype());
  }
  return values;
}

void write_after_epilogue(const Run& run, Result& out) {
  if (run.problem().program() == nullptr) return out.write();
  Column value;
  for (const Sum& sum : out.items) value.push_back(sum.value());
  write_outputs(run, plugin::shape_of(run.problem().output(0)), value);
}

}  // namespace kernels::reference
