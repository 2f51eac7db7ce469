#include "adapters/paddle/predictors.hpp"

#include <algorithm>

#include "adapters/common/graph/partition.hpp"
#include "adapters/paddle/program_ops.hpp"
#include "adapters/paddle/request.hpp"
#include "adapters/paddle/threads.hpp"

namespace kernels::paddle {
namespace {

DType dtype_of(Element element) {
  return element < Element::undefined ? kDTypes[static_cast<size_t>(element)] : DType::any;
}

Attr attr_of(const Program::Attribute& given) {
  switch (given.kind) {
    case Kind::flag:
      return {given.name, given.ints[0] != 0};
    case Kind::integer:
      return {given.name, given.ints[0]};
    case Kind::real:
      return {given.name, given.reals[0]};
    case Kind::ints:
      return {given.name, given.ints};
    case Kind::reals:
      return {given.name, given.reals};
    default:
      return {given.name, given.text};
  }
}

HostGraph read(const Program& program) {
  HostGraph graph;
  for (const Program::Value& value : program.values)
    graph.values.push_back({{dtype_of(value.element), value.shape}, "", value.data, value.data != nullptr});
  for (const Program::Node& given : program.nodes) {
    HostNode node{.op = given.op, .outputs = given.outputs, .is_barrier = given.is_barrier};
    for (const std::vector<int>& operand : given.operands) {
      node.operand_starts.push_back(node.inputs.size());
      node.inputs.insert(node.inputs.end(), operand.begin(), operand.end());
    }
    std::ranges::transform(given.attributes, std::back_inserter(node.attrs), attr_of);
    if (node.op == "batch_norm_" && !node.is_barrier) node.op.pop_back();
    if (node.is_barrier) node.objection = "it may change a value in place";
    graph.add(std::move(node));
  }
  graph.leave_quantised("quantize_linear");
  return graph;
}

}  // namespace

Division divide(const Program& program, GraphSettings settings) {
  settings.translator_of = [](const HostNode& node) {
    return find_translator({layers(), other_ops()}, node.op);
  };
  HostGraph graph = read(program);
  const Choice choice = choose(graph, settings);
  Division division{.order = choice.order};
  const Partition* last = nullptr;
  for (const Claim& claim : choice.claims) {
    const auto partition = std::make_shared<const Partition>(graph, claim, settings, tally(), last);
    last = partition.get();
    division.pieces.push_back({claim.nodes, partition->inputs(), claim.outputs, partition});
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const std::string& op = graph.nodes[i].op;
    if (!choice.reasons[i].empty() && op != "data" && op != "feed" && op != "fetch")
      tally().counter(op).declined(choice.reasons[i]).add(1, 0);
  }
  return division;
}

void run_piece(const PieceRun& run) {
  const auto& partition = *static_cast<const Partition*>(run.partition);
  std::vector<DLTensor> inputs;
  for (const Argument& input : std::span(run.inputs, partition.inputs().size())) {
    require(input.element < Element::undefined,
            "an input of libkernels has a dtype that the program does not declare");
    inputs.push_back({input.data, kHost, static_cast<int32_t>(input.count),
                      to_dlpack(dtype_of(input.element)), const_cast<int64_t*>(input.ints),
                      input.is_dense ? nullptr : const_cast<int64_t*>(input.strides)});
  }
  const auto allocate = [&](size_t output, DType dtype, std::span<const int64_t> shape) {
    const auto element = static_cast<Element>(std::ranges::find(kDTypes, dtype) - kDTypes.begin());
    return run.allocate(run.context, run.outputs[output], element, shape.data(), shape.size());
  };
  partition.run(inputs, allocate, &thread_pool());
}

Tally& tally() {
  static constinit Tally all;
  return all;
}

}  // namespace kernels::paddle
