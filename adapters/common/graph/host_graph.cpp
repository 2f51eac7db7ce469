#include "adapters/common/graph/host_graph.hpp"

#include <algorithm>

namespace kernels::adapters {

std::vector<ValueId> HostNode::operand(size_t index) const {
  const auto start = [&](size_t i) {
    return i < operand_starts.size() ? inputs.begin() + static_cast<int64_t>(operand_starts[i])
                                     : inputs.end();
  };
  return {start(index), start(index + 1)};
}

const Attr* HostNode::attr(std::string_view key) const {
  const auto found = std::ranges::find(attrs, key, &Attr::name);
  return found == attrs.end() ? nullptr : &*found;
}

int64_t HostNode::integer(std::string_view key, int64_t fallback) const {
  const Attr* found = attr(key);
  return found != nullptr ? found->integer : fallback;
}

double HostNode::real(std::string_view key, double fallback) const {
  const Attr* found = attr(key);
  return found != nullptr ? found->real : fallback;
}

std::string HostNode::text(std::string_view key, const char* fallback) const {
  const Attr* found = attr(key);
  return found != nullptr ? found->text : fallback;
}

Extents HostNode::integers(std::string_view key, const Extents& fallback) const {
  const Attr* found = attr(key);
  return found != nullptr && !found->ints.empty() ? found->ints : fallback;
}

void HostGraph::leave_quantised(std::string_view ending) {
  const auto is_quantised = [&](ValueId input) {
    return input != kNoValue && values[input].writer >= 0 && nodes[values[input].writer].op.ends_with(ending);
  };
  for (HostNode& node : nodes) {
    if (node.op.ends_with(ending) || std::ranges::any_of(node.inputs, is_quantised))
      node.objection = "a quantised layer, which may run in integers";
  }
}

void HostGraph::add(HostNode node) {
  for (const ValueId output : node.outputs) {
    if (output != kNoValue) values[output].writer = static_cast<int32_t>(nodes.size());
  }
  nodes.push_back(std::move(node));
}

}  // namespace kernels::adapters
