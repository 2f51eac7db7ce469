#include "ops/elementwise/patterns.hpp"

#include <charconv>
#include <cmath>

namespace kernels::ops {
namespace {

// An instruction of a node's program, or with a null node, a value of the graph.
struct Term {
  const Node* node;
  int32_t number;

  const KernelsInstruction& instruction() const { return node->example->programs.main.instructions[number]; }
};

struct Matcher {
  Rewriter* rewriter;
  std::string_view rest;  // of the pattern
  Match found = {};

  std::optional<double> number_of(Term term) const {
    if (term.node != nullptr) {
      if (term.instruction().kind != KERNELS_INSTRUCTION_CONSTANT) return {};
      return term.instruction().constant;
    }
    if (checked_product(rewriter->edge(term.number).example) != 1) return {};
    const auto numbers = rewriter->numbers(term.number);
    return numbers ? std::optional(numbers->front()) : std::nullopt;
  }

  bool read(Term term) {
    if (term.node != nullptr && term.instruction().kind == KERNELS_INSTRUCTION_INPUT)
      term = {nullptr, term.node->inputs[term.instruction().input]};
    const std::string_view word = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(rest.size(), word.size() + 1));

    double wanted = 0;
    if (word == "k" || std::from_chars(word.begin(), word.end(), wanted).ec == std::errc()) {
      const std::optional<double> number = number_of(term);
      if (number && word == "k") found.number = *number;
      return number && (word == "k" || *number == wanted || std::abs(*number / wanted - 1) < 2e-7);
    }
    if (word.size() > 1) return read_function(word, term);
    ValueId& bound = found.values[word[0] - 'a'];
    if (term.node == nullptr && bound == kAbsent) bound = term.number;
    return term.node == nullptr && bound == term.number;
  }

  bool read_function(std::string_view name, Term term) {
    if (term.node == nullptr) {
      const Node* producer = rewriter->producer(term.number);
      if (producer == nullptr || !producer->is_program()) return false;
      term = {producer, producer->example->programs.main.result};
    }
    const KernelsInstruction& instruction = term.instruction();
    if (instruction.kind != KERNELS_INSTRUCTION_FUNCTION || name != instruction.function) return false;
    const Matcher before = *this;
    const auto argument = [&](size_t i) { return read({term.node, instruction.arguments[i]}); };
    if (argument(0) && (instruction.num_arguments == 1 || argument(1))) return true;
    *this = before;
    return (name == "add" || name == "multiply") && argument(1) && argument(0);
  }
};

}  // namespace

std::optional<Match> match(Rewriter& rewriter, ValueId value, std::string_view pattern) {
  Matcher matcher{&rewriter, pattern};
  return matcher.read({nullptr, value}) ? std::optional(matcher.found) : std::nullopt;
}

}  // namespace kernels::ops
