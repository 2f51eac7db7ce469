#include "ops/network.hpp"

#include <algorithm>
#include <map>

#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {

bool Node::gives_only_first_output() const {
  return outputs[0] != kAbsent && std::ranges::count(outputs, kAbsent) + 1 == std::ssize(outputs);
}

bool Node::is_program() const { return is_program_or_sums() && gives_only_first_output(); }

bool Node::is_program_or_sums() const {
  return op->graph.is_program && !is_pinned() &&
         example->programs.main.inputs(KERNELS_INSTRUCTION_CHANNEL) == 0;
}

uint32_t Node::wanted() const {
  uint32_t set = 0;
  for (size_t i = 0; i < outputs.size(); ++i) set |= outputs[i] != kAbsent ? 1U << i : 0;
  return set;
}

std::optional<std::vector<double>> Rewriter::numbers(ValueId value) {
  if (value == kAbsent || !edge(value).is_constant() || !kFloats.contains(edge(value).dtype)) return {};
  if (size_of(edge(value).dtype) == 2)
    value = call(builtin_op("convert"), {value}, {{"out_dtype", "float32"}});
  const Edge& constant = edge(value);
  if (!constant.is_constant()) return {};
  const auto read = [&](const auto* first) {
    return std::vector<double>(first, first + checked_product(constant.extents));
  };
  return constant.dtype == DType::float32 ? read(static_cast<const float*>(constant.data.get()))
                                          : read(static_cast<const double*>(constant.data.get()));
}

const Op& builtin_op(std::string_view name) {
  // Never destroyed, like the ops.
  static const auto* const by_name = [] {
    auto* index = new std::map<std::string_view, const Op*>;
    for (const Op& op : builtin_ops()) (*index)[op.name] = &op;
    return index;
  }();
  return *by_name->at(name);
}

Attrs with_attr(Attrs attrs, Attr changed) {
  std::erase_if(attrs, [&](const Attr& attr) { return attr.name == changed.name; });
  attrs.push_back(std::move(changed));
  return attrs;
}

uint32_t outputs_of_sums(const Program& program, const Op& op) {
  return ((1U << program.sums.size()) - 1) << (op.outputs.size() - KERNELS_MAX_SUMS);
}

ValueId call_program(Rewriter& rewriter, const Program& program, const std::vector<ValueId>& operands,
                     int32_t share) {
  const Op& op = builtin_op("elementwise");
  return rewriter.call(op, operands,
                       {{"program", program_text(program, numbered_names("x", operands.size()), "")}}, share,
                       (program.result >= 0 ? 1 : 0) | outputs_of_sums(program, op));
}

void simplify(const Node& node, Rewriter& rewriter) {
  if (node.is_pinned() || !node.gives_only_first_output()) return;
  for (const auto rule : {fold_batch_norm, recognise_layer_norm, recognise_activation, fold_affine_program,
                          prelu_as_program, fold_upsampling, matmul_as_convolution}) {
    if (rule(node, rewriter)) return;
  }
}

}  // namespace kernels::ops
