// Lets a concatenation build on an earlier one that it starts with. In a densely connected network each then
// adds one part in place, and would otherwise copy all the others again.
#include <algorithm>
#include <map>

#include "ops/network.hpp"

namespace kernels::ops {

void nest_concatenations(Rewriter& rewriter) {
  using Parts = std::vector<ValueId>;
  // By axis: the value that joins some parts, and the parts of such a value. No part is itself a
  // concatenation.
  std::map<std::pair<int64_t, Parts>, ValueId> wholes;
  std::map<std::pair<int64_t, ValueId>, Parts> parts_of;
  const Op& op = builtin_op("concat");
  rewriter.sweep([&](const Node& node) {
    constexpr size_t kMostParts = 256;
    if (node.op != &op || node.is_pinned()) return;
    const int64_t axis = node.example->attr("axis").integer;
    const ValueId result = node.outputs[0];
    Parts parts;
    for (const ValueId input : node.inputs) {
      const auto nested = parts_of.find({axis, input});
      if (input != kAbsent)
        parts = concat(std::move(parts), nested != parts_of.end() ? nested->second : Parts{input});
    }
    if (parts.size() > kMostParts) return;
    for (auto end = parts.end() - 1; end - parts.begin() > 1 && parts.end() - end < KERNELS_MAX_TENSORS;
         --end) {
      const auto start = wholes.find({axis, {parts.begin(), end}});
      if (start == wholes.end() || rewriter.producer(start->second) == nullptr) continue;
      if (start->second != node.inputs[0])
        rewriter.replace(rewriter.call(op, concat(Parts{start->second}, Parts(end, parts.end())), node.attrs),
                         "built on an earlier concatenation");
      break;
    }
    wholes.try_emplace({axis, parts}, result);
    parts_of[{axis, result}] = std::move(parts);
  });
}

}  // namespace kernels::ops
