// The stage that gathers neighbouring elementwise nodes into programs, and gives each program to the node
// before or after it if that accepts one. A fused node keeps its parts, for the sizes at which it is refused.
#include <algorithm>
#include <ranges>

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
    for (const KernelsSum& sum : own.sums) {
      if (node.outputs[sum.output] == kAbsent) continue;
      built.program.sums.push_back({numbers[sum.instruction]});
      sums.push_back(node.outputs[sum.output]);
    }
    return built.program.result = node.outputs[0] == kAbsent ? -1 : numbers[own.result];
  }

  // What the outputs of a new node stand for, if it ends with the program's sums. `others` are its first
  // ones.
  std::vector<ValueId> results(ValueId value, std::vector<ValueId> others) const {
    const Node* node = value == kAbsent ? nullptr : editor_.producer(value);
    if (node == nullptr || sums.empty()) return others;
    others.resize(node->outputs.size() - KERNELS_MAX_SUMS, kAbsent);
    return ops::concat(std::move(others), sums);
  }

  ops::Attachment built;
  std::vector<ValueId> sums;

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

// The node that computes an input of `reader`, if the two could become one.
const Node* joinable_producer(const Editor& editor, const Node& reader, ValueId input) {
  const Node* node = input == kAbsent ? nullptr : editor.producer(input);
  return node != nullptr && !node->is_pinned() && !reader.is_pinned() && node->share == reader.share &&
                 node->dtype == reader.dtype && node->parts.size() + reader.parts.size() < kMostParts
             ? node
             : nullptr;
}

bool is_private(const Editor& editor, const Node& reader, ValueId input) {
  return editor.uses(input) == std::ranges::count(reader.inputs, input);
}

// A value that is broadcast would be computed again for each element that reads it.
bool is_full(const Editor& editor, ValueId value, const Node& program) {
  return editor.edge(value).example == program.example->programs.main.shape &&
         editor.edge(value).dtype == program.dtype;
}

bool is_image_input(const Node& layer, size_t index) {
  return layer.inputs[index] != kAbsent && (layer.op->inputs[index].flags & ops::kImage) != 0;
}

// A program of nothing but sums also passes an operand on, so that it can join the node that computes that.
void give_sums_a_result(Editor& editor, const Node& node) {
  for (const ValueId input : node.inputs) {
    const Node* source = input == kAbsent ? nullptr : editor.producer(input);
    if (source == nullptr || source->is_pinned() || source->share != node.share || editor.is_read(input) ||
        !is_full(editor, input, node) || source->outputs[0] != input ||
        !(source->is_program() || source->op->graph.attaches_sums))
      continue;
    Builder builder(editor, kAbsent);
    builder.add(node);
    auto& [program, operands, unused, index] = builder.built;
    program.result =
        program.add({.kind = KERNELS_INSTRUCTION_INPUT,
                     .input = static_cast<int32_t>(std::ranges::find(operands, input) - operands.begin())});
    const ValueId value = ops::call_program(editor, program, operands, node.share);
    return editor.pass_through(value, input, builder.results(value, {value}));
  }
}

// Tells which programs are better repeated in each reader than stored.
class Repeats {
 public:
  explicit Repeats(Editor& editor) : editor_(editor) {
    editor.sweep([&](const Node& node) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kAbsent) continue;
        if (node.is_program_or_sums()) ++readers_[node.inputs[i]].programs;
        if (node.op->graph.attach != nullptr && is_image_input(node, i))
          readers_[node.inputs[i]].has_layer = true;
      }
    });
    std::erase_if(readers_, [&](const auto& entry) {
      return entry.second.programs + (entry.second.has_layer ? 1 : 0) < editor.uses(entry.first);
    });
  }

  // That is so for a few cheap steps on one tensor that is stored anyway, if all readers can take them in.
  bool includes(const Node& node) const {
    constexpr std::array<std::string_view, 8> kCheap{"add",     "subtract", "multiply", "maximum",
                                                     "minimum", "relu",     "relu6",    "leaky_relu"};
    constexpr int kMostSteps = 4;
    int steps = 0, tensors = 0;
    for (const KernelsInstruction& instruction : node.example->programs.main.instructions) {
      if (instruction.kind == KERNELS_INSTRUCTION_FUNCTION)
        steps += std::ranges::count(kCheap, instruction.function) > 0 ? 1 : kMostSteps + 1;
    }
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && is_full(editor_, input, node))
        tensors += editor_.producer(input) == nullptr || editor_.uses(input) > 1 ? 1 : 2;
    }
    return readers_.contains(node.outputs[0]) && steps <= kMostSteps && tensors == 1;
  }

 private:
  struct Readers {
    int32_t programs = 0;
    bool has_layer = false;
  };

  const Editor& editor_;
  std::map<ValueId, Readers> readers_;  // of the values that have no other use
};

bool gather_one(Editor& editor, const Repeats& repeats) {
  const Node& node = editor.visited();
  return std::ranges::any_of(node.inputs, [&](ValueId input) {
    const Node* inner = joinable_producer(editor, node, input);
    if (inner == nullptr || !inner->is_program() || !is_full(editor, input, node) ||
        node.example->programs.main.instructions.size() + inner->example->programs.main.instructions.size() >
            KERNELS_MAX_INSTRUCTIONS)
      return false;
    const bool is_shared = !is_private(editor, node, input);
    if (is_shared && !repeats.includes(*inner)) return false;
    Builder builder(editor, kAbsent);
    builder.add(node, inner);
    const auto& [program, operands, unused, index] = builder.built;
    if (operands.empty() || operands.size() > ops::kMostProgramOperands ||
        editor.edge(operands[0]).dtype != node.dtype)
      return false;
    const ValueId value = ops::call_program(editor, program, operands, node.share);
    return editor.replace_all(value, builder.results(value, {node.outputs[0]}),
                              "fused with its elementwise neighbours", is_shared ? inner : nullptr);
  });
}

// Of two layers that could take a program, the later one does, since the other's result is then ready anyway.
// The layer moves to the program's place, so no node before that may read another of its outputs.
void attach_epilogue(Editor& editor, const Node& node) {
  const Node* layer = nullptr;
  for (const ValueId input : node.inputs) {
    const Node* producer = joinable_producer(editor, node, input);
    const auto is_needed_sooner = [&](ValueId output) {
      return output != kAbsent && (editor.is_read(output) || std::ranges::count(node.inputs, output) > 0);
    };
    if (producer != nullptr && is_private(editor, node, input) && producer->op->graph.attach != nullptr &&
        producer->parts.empty() && producer->outputs[0] == input && is_full(editor, input, node) &&
        std::ranges::none_of(producer->outputs | std::views::drop(1), is_needed_sooner) &&
        (layer == nullptr || producer->source > layer->source))
      layer = producer;
  }
  if (layer == nullptr || (!node.gives_only_first_output() && !layer->op->graph.attaches_sums)) return;
  Builder builder(editor, layer->outputs[0]);
  builder.add(node);
  std::vector<ValueId> results = layer->outputs;
  results[0] = node.outputs[0];
  const ValueId value = layer->op->graph.attach(*layer, builder.built, editor);
  editor.replace_all(value, builder.results(value, results), "fused into a layer and its epilogue");
}

void attach_prologue(Editor& editor, size_t index) {
  const Node& layer = editor.visited();
  const Node* node = joinable_producer(editor, layer, layer.inputs[index]);
  if (node == nullptr || !node->is_program() || editor.uses(layer.inputs[index]) > 1) return;
  const auto passing = std::ranges::find_if(node->inputs, [&](ValueId input) {
    return input != kAbsent && !editor.edge(input).is_constant() && is_full(editor, input, *node);
  });
  if (passing == node->inputs.end()) return;
  Builder builder(editor, *passing);
  builder.add(*node);
  std::tie(builder.built.input, builder.built.index) = std::pair(*passing, index);
  editor.replace_all(layer.op->graph.attach(layer, builder.built, editor), layer.outputs,
                     "fused into a layer and its prologue");
}

}  // namespace

void fuse(Editor& editor) {
  editor.start_fusing();
  editor.sweep([&](const Node& node) {
    if (node.is_program_or_sums() && node.outputs[0] == kAbsent) give_sums_a_result(editor, node);
  });
  const Repeats repeats(editor);
  editor.sweep([&](const Node& node) {
    while (node.is_program_or_sums() && gather_one(editor, repeats)) {
    }
  });
  editor.sweep([&](const Node& node) {
    if (node.is_program_or_sums() && node.outputs[0] != kAbsent) attach_epilogue(editor, node);
  });
  editor.sweep([&](const Node& node) {
    for (size_t i = 0; node.op->graph.attach != nullptr && i < ops::kLayerInputs; ++i) {
      if (i < node.inputs.size() && is_image_input(node, i)) attach_prologue(editor, i);
    }
  });
}

}  // namespace kernels::graph
