// What the elementwise family offers to the others: programs from text, their checks, and their lowering.
#pragma once

#include "ops/op.hpp"

namespace kernels::ops {

struct Function {
  const char* name;
  size_t arity;
};

// All that a program may call.
std::span<const Function> elementwise_functions();

// What a program's text may name, beside the call's float attributes.
struct Scope {
  const char* what;                // the text's place, for errors
  uint32_t inputs = ~uint32_t{0};  // a set of the call's inputs
  bool has_value = false;          // as a prologue and an epilogue have
  bool has_sums = true;            // where the op has such outputs
};

// Reads a program in the language of docs/extend/passes.md. It is empty if the text is.
Program parse_program(const Call& call, std::string_view text, const Scope& scope);
// The text of a program that calls input i `names[i]`, and its value `value_name`.
std::string program_text(const Program& program, const Names& names, const std::string& value_name);

// The shortest text that reads back as the same number.
std::string exact_text(double number);

// Gives a program the shape that it works on, and refuses operands that do not fit that.
void fit_program(const Call& call, Program& program, const Shape& shape);

// The shape that a set of a call's inputs are broadcast to. Refuses those that do not fit together.
Shape broadcast_shape(const Call& call, uint32_t inputs);
// The result of that shape, in the memory order of the largest input.
Result broadcast_result(const Call& call, const Shape& shape);

// Optional inputs named `prefix`0, `prefix`1 and so on. In a call of 16-bit floats they may be float32.
void add_operands(Op& op, const char* prefix, size_t count, const char* doc);
// The outputs sum0 and sum1, and their results.
void add_sums(Op& op);
Results sum_results(const Call& call, const Shape& shape);

// Emits the pass `elementwise` for one of a call's programs. `first` has the result's shape and the call's
// dtype, and is the program's value if it has one. `outputs` are numbered as the program numbers them.
void emit_program(const Program& program, const Call& call, const Value& first,
                  const std::vector<MaybeValue>& outputs, Lowering& lowering);
// Emits what writes a program's result to `out`, summed over the axes along which `out` is broadcast.
void emit_summed_program(const Program& program, const Call& call, const Value& first, const Value& out,
                         Lowering& lowering);
// Emits what fills a tensor of floats with one value.
void emit_fill(double value, const Value& out, Lowering& lowering);
// Op::lower of an op that is its main program.
void lower_to_program(const Call& call, Lowering& lowering);
// Op::axes of such an op.
void elementwise_axis_rules(const Call& given, const Call& call, size_t output, AxisRules& rules);

// The attributes `activation` and `fuse_alpha`, and the text that applies them to an expression.
AttrSpecs activation_attr_specs();
std::string activated(const Call& call, const std::string& expression);

}  // namespace kernels::ops
