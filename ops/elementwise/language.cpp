// Programs as text: statements such as `out = relu(x0 + channel(x1)); sum0 = out`.
#include <algorithm>
#include <charconv>
#include <map>

#include "ops/elementwise/elementwise.hpp"
#include "ops/rules.hpp"

namespace kernels::ops {
namespace {

constexpr size_t kLongestProgram = 8192;
constexpr int kDeepestNesting = 2 * KERNELS_MAX_INSTRUCTIONS;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' ||
         is_digit(letter);
}

class Parser {
 public:
  Parser(const Call& call, std::string_view text, const Scope& scope)
      : call_(call), scope_(scope), rest_(text) {}

  Program parse() && {
    while (peek() != '\0' || !rest_.empty()) {
      if (!take(';')) statement();
    }
    program_.drop_unused();
    return std::move(program_);
  }

 private:
  // The next letter that is not a space, or 0 at the end.
  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty() ? '\0' : rest_.front();
  }
  bool take(char letter) {
    if (peek() != letter) return false;
    rest_.remove_prefix(1);
    return true;
  }
  [[noreturn]] void expected(const char* what) {
    refuse("expected ", what, rest_.empty() ? " at its end" : " at " + quote(rest_.substr(0, 20)));
  }
  std::string_view take_name() {
    if (is_digit(peek())) return {};
    const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, is_name_letter));
    rest_.remove_prefix(name.size());
    return name;
  }

  // An expression that is given no name is the result.
  void statement() {
    const std::string_view start = rest_;
    std::string_view name = take_name();
    if (name.empty() || !take('=')) std::tie(name, rest_) = std::pair("out", start);
    const int32_t instruction = sum();
    if (peek() != ';' && !rest_.empty()) expected("an operator or ;");
    if (name == "value" || !variables_.emplace(name, instruction).second) refuse(name, " is assigned twice");
    if (name == "out") program_.result = instruction;
    if (name != "sum0" && name != "sum1") return;
    // The sums are an op's outputs of that role, in order.
    int skipped = name.back() - '0';
    for (size_t i = 0; scope_.has_sums && i < call_.outputs.size(); ++i) {
      if (call_.op->output_meanings[i].role == KERNELS_ROLE_SUM && skipped-- == 0)
        return program_.sums.push_back({instruction, static_cast<int32_t>(i)});
    }
    refuse("it cannot take the sum ", name);
  }

  int32_t sum() {
    for (int32_t left = product();;) {
      const char* function = take('+') ? "add" : take('-') ? "subtract" : nullptr;
      if (function == nullptr) return left;
      left = apply(function, {left, product()});
    }
  }

  int32_t product() {
    for (int32_t left = factor();;) {
      const char* function = take('*') ? "multiply" : take('/') ? "divide" : nullptr;
      if (function == nullptr) return left;
      left = apply(function, {left, factor()});
    }
  }

  int32_t factor() {
    if (++depth_ > kDeepestNesting) refuse("it is nested more than ", kDeepestNesting, " deep");
    const int32_t instruction = unchecked_factor();
    --depth_;
    return instruction;
  }

  int32_t unchecked_factor() {
    if (const std::optional<double> number = take_number()) return constant(*number);
    if (take('-')) return apply("negate", {factor()});
    if (take('(')) return closed(sum());
    const std::string_view name = take_name();
    if (name.empty()) expected("a name or a number");
    if (!take('(')) return variable(name);
    if (name == "channel") return closed(operand(KERNELS_INSTRUCTION_CHANNEL, take_name()));
    std::vector<int32_t> arguments{sum()};
    while (take(',')) arguments.push_back(sum());
    return closed(apply(name, arguments));
  }

  // It also reads "inf" and "nan", unless they only start a name.
  std::optional<double> take_number() {
    peek();
    double number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error == std::errc::result_out_of_range) expected("a number in the range of float64");
    const std::string_view after = rest_.substr(end - rest_.data());
    if (error != std::errc() || (!after.empty() && is_name_letter(after.front()))) return std::nullopt;
    rest_ = after;
    return number;
  }

  int32_t closed(int32_t instruction) {
    if (!take(')')) expected(")");
    return instruction;
  }

  int32_t constant(double number) {
    return program_.add({.kind = KERNELS_INSTRUCTION_CONSTANT, .constant = number});
  }

  int32_t variable(std::string_view name) {
    if (const auto found = variables_.find(name); found != variables_.end()) return found->second;
    if (name == "value" && scope_.has_value) return program_.add({.kind = KERNELS_INSTRUCTION_VALUE});
    if (call_.has_attr(name) && call_.attr(name).kind == KERNELS_ATTR_FLOAT) {
      // It has the precision of the steps, so that every backend compares with the same number.
      const double number = call_.attr(name).real;
      return constant(call_.dtype == DType::float64 ? number : static_cast<float>(number));
    }
    return operand(KERNELS_INSTRUCTION_INPUT, name);
  }

  int32_t operand(KernelsInstructionKind kind, std::string_view name) {
    const TensorSpecs& specs = call_.op->inputs;
    const size_t input = std::ranges::find(specs, name, &KernelsTensorSpec::name) - specs.begin();
    if (input == specs.size() || (scope_.inputs >> input & 1U) == 0) {
      Names known(scope_.has_value ? 1 : 0, "value");
      for (size_t i = 0; i < specs.size(); ++i) {
        if ((scope_.inputs >> i & 1U) != 0) known.emplace_back(specs[i].name);
      }
      refuse("unknown name ", quote(name), "; it may read ", join(known));
    }
    if (!call_.inputs[input]) refuse("it reads the input ", name, ", which is missing");
    return program_.add({.kind = kind, .input = static_cast<int32_t>(input)});
  }

  int32_t apply(std::string_view name, const std::vector<int32_t>& arguments) {
    const std::span functions = elementwise_functions();
    const auto function = std::ranges::find(functions, name, &Function::name);
    if (function == functions.end()) {
      Names known;
      for (const Function& each : functions) known.emplace_back(each.name);
      refuse("unknown function ", quote(name), ".", suggestion(name, known));
    }
    if (arguments.size() != function->arity)
      refuse(name, " takes ", function->arity, function->arity == 1 ? " argument" : " arguments", ", not ",
             arguments.size());
    KernelsInstruction instruction{
        .kind = KERNELS_INSTRUCTION_FUNCTION, .function = function->name, .num_arguments = arguments.size()};
    std::ranges::copy(arguments, instruction.arguments);
    return program_.add(instruction);
  }

  const Call& call_;
  const Scope& scope_;
  std::string_view rest_;
  Program program_;
  std::map<std::string_view, int32_t> variables_;
  int depth_ = 0;
};

}  // namespace

std::string exact_text(double number) {
  std::array<char, 32> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

Program parse_program(const Call& call, std::string_view text, const Scope& scope) try {
  if (text.size() > kLongestProgram) refuse("it is longer than ", kLongestProgram, " bytes");
  return Parser(call, text, scope).parse();
} catch (const Error& error) {
  refuse(scope.what, ": ", error.what());
}

std::string program_text(const Program& program, const Names& names, const std::string& value_name) {
  std::string text;
  Names terms;  // how the text refers to each instruction
  for (const KernelsInstruction& instruction : program.instructions) {
    std::string& term = terms.emplace_back(value_name);
    if (instruction.kind == KERNELS_INSTRUCTION_INPUT) term = names[instruction.input];
    if (instruction.kind == KERNELS_INSTRUCTION_CHANNEL)
      term = cat("channel(", names[instruction.input], ")");
    if (instruction.kind == KERNELS_INSTRUCTION_CONSTANT) term = exact_text(instruction.constant);
    if (instruction.kind != KERNELS_INSTRUCTION_FUNCTION) continue;
    Names arguments;
    for (const int32_t argument : std::span(instruction.arguments, instruction.num_arguments))
      arguments.push_back(terms[argument]);
    term = cat("t", terms.size());
    text += cat(term, " = ", instruction.function, "(", join(arguments), "); ");
  }
  for (size_t i = 0; i < program.sums.size(); ++i)
    text += cat("sum", i, " = ", terms[program.sums[i].instruction], "; ");
  return program.result < 0 ? text : text + "out = " + terms[program.result];
}

}  // namespace kernels::ops
