// The stage that gathers neighbouring elementwise nodes into programs, and gives each program to the node
// before or after it if that accepts one. A fused node keeps its parts, for the sizes at which it is refused.
#include <algorithm>

#include "core/graph/editor.hpp"

namespace kernels::graph {
namespace {

// A size that a fused node cannot take runs its parts one by one, and checking them takes time too.
constexpr size_t kMostParts = 32;

// Builds a program from those of nodes. Its operands are the values that they read.
class Builder {
 public:
  // `passing` becomes the program's VALUE, if it is not absent.
  Builder(Editor& editor, ValueId passing) : editor_(editor), passing_(passing) {}

  // Adds a node's program, in which `inner` computes the value that it produces. Returns the result.
  int32_t add(const Node& node, const Node* inner = nullptr) {
    size_t rank = 0;
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && !editor_.edge(input).is_constant())
        rank = std::max(rank, editor_.edge(input).rank());
    }
    // An operand that the program does not read still takes part in the broadcast.
    std::vector<KernelsInstruction> inputs;
    for (const ValueId input : node.inputs) {
      const bool is_inner = inner != nullptr && input == inner->outputs[0];
      inputs.push_back(input == kAbsent ? KernelsInstruction{}
                       : is_inner       ? built.program.instructions[add(*inner)]
                                        : operand(input, rank));
    }
    const ops::Program& own = node.example->programs.main;
    std::vector<int32_t> numbers;
    for (KernelsInstruction instruction : own.instructions) {
      for (int32_t& argument : std::span(instruction.arguments, instruction.num_arguments))
        argument = numbers[argument];
      numbers.push_back(built.program.add(
          instruction.kind == KERNELS_INSTRUCTION_INPUT ? inputs[instruction.input] : instruction));
    }
    return built.program.result = numbers[own.result];
  }

  ops::Attachment built;

 private:
  // A constant of one element becomes a number, unless it would add axes to a result of this rank.
  KernelsInstruction operand(ValueId value, size_t rank) {
    if (value == passing_) return {.kind = KERNELS_INSTRUCTION_VALUE};
    if (editor_.edge(value).rank() <= rank && ops::checked_product(editor_.edge(value).example) == 1) {
      if (const auto numbers = editor_.numbers(value))
        return {.kind = KERNELS_INSTRUCTION_CONSTANT, .constant = numbers->front()};
    }
    std::vector<ValueId>& operands = built.operands;
    if (std::ranges::count(operands, value) == 0) operands.push_back(value);
    return {.kind = KERNELS_INSTRUCTION_INPUT,
            .input = static_cast<int32_t>(std::ranges::find(operands, value) - operands.begin())};
  }

  Editor& editor_;
  ValueId passing_;
};

// The node that computes an input of `reader` for that reader alone, if the two could become one.
const Node* private_producer(const Editor& editor, const Node& reader, ValueId input) {
  const Node* node = input == kAbsent ? nullptr : editor.producer(input);
  const bool is_private = node != nullptr && editor.uses(input) == std::ranges::count(reader.inputs, input);
  return is_private && !node->is_pinned() && !reader.is_pinned() && node->share == reader.share &&
                 node->dtype == reader.dtype && node->parts.size() + reader.parts.size() < kMostParts
             ? node
             : nullptr;
}

// A value that is broadcast would be computed again for each element that reads it.
bool is_full(const Editor& editor, ValueId value, ValueId result) {
  return editor.edge(value).example == editor.edge(result).example &&
         editor.edge(value).dtype == editor.edge(result).dtype;
}

bool gather_one(Editor& editor) {
  const Node& node = editor.visited();
  return std::ranges::any_of(node.inputs, [&](ValueId input) {
    const Node* inner = private_producer(editor, node, input);
    if (inner == nullptr || !inner->is_program() || !is_full(editor, input, node.outputs[0]) ||
        node.example->programs.main.instructions.size() + inner->example->programs.main.instructions.size() >
            KERNELS_MAX_INSTRUCTIONS)
      return false;
    Builder builder(editor, kAbsent);
    builder.add(node, inner);
    const auto& [program, operands, unused] = builder.built;
    return !operands.empty() && operands.size() <= ops::kMostProgramOperands &&
           editor.edge(operands[0]).dtype == node.dtype &&
           editor.replace(ops::call_program(editor, program, operands, node.share),
                          "fused with its elementwise neighbours");
  });
}

// Of two layers that could take a program, the later one does, since the other's result is then ready anyway.
void attach_epilogue(Editor& editor, const Node& node) {
  const Node* layer = nullptr;
  for (const ValueId input : node.inputs) {
    const Node* producer = private_producer(editor, node, input);
    if (producer != nullptr && producer->op->graph.attach != nullptr && producer->parts.empty() &&
        is_full(editor, input, node.outputs[0]) && (layer == nullptr || producer->source > layer->source))
      layer = producer;
  }
  if (layer == nullptr) return;
  Builder builder(editor, layer->outputs[0]);
  builder.add(node);
  editor.replace(layer->op->graph.attach(*layer, builder.built, editor),
                 "fused into a layer and its epilogue");
}

void attach_prologue(Editor& editor, const Node& layer) {
  const Node* node = private_producer(editor, layer, layer.inputs[0]);
  if (node == nullptr || !node->is_program() || editor.uses(layer.inputs[0]) > 1) return;
  const auto passing = std::ranges::find_if(node->inputs, [&](ValueId input) {
    return input != kAbsent && !editor.edge(input).is_constant() && is_full(editor, input, node->outputs[0]);
  });
  if (passing == node->inputs.end()) return;
  Builder builder(editor, *passing);
  builder.add(*node);
  builder.built.input = *passing;
  editor.replace(layer.op->graph.attach(layer, builder.built, editor), "fused into a layer and its prologue");
}

}  // namespace

void fuse(Editor& editor) {
  editor.start_fusing();
  editor.sweep([&](const Node& node) {
    while (node.is_program() && gather_one(editor)) {
    }
  });
  editor.sweep([&](const Node& node) {
    if (node.is_program()) attach_epilogue(editor, node);
  });
  editor.sweep([&](const Node& node) {
    if (node.op->graph.attach != nullptr) attach_prologue(editor, node);
  });
}

}  // namespace kernels::graph
