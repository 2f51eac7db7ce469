#include "adapters/common/graph/host_graph.hpp"

#include <algorithm>

namespace kernels::adapters {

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

void HostGraph::add(HostNode node) {
  for (const ValueId output : node.outputs) {
    if (output != kNoValue) values[output].writer = static_cast<int32_t>(nodes.size());
  }
  nodes.push_back(std::move(node));
}

}  // namespace kernels::adapters
