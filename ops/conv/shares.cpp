// Splits the wide middle of a bottleneck by channels. A convolution that widens its input gives each share a
// part of its result channels, the nodes that keep channels apart follow, and a convolution that narrows them
// again gives a partial sum for each share. On small planes that beats bands of rows: no halo is computed
// twice, each thread reads only its own weights, and the wide values never pass between threads.
#include <algorithm>
#include <map>
#include <numeric>

#include "ops/axes.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

// Shares are cut at whole vectors of any instruction set.
constexpr int64_t kChannelGranule = 16;
constexpr int64_t kLeastShareChannels = 96;
constexpr int64_t kMostShares = 8;
// With more positions for each thread than this, bands of rows lose little to their halos.
constexpr int64_t kMostPositionsPerThread = 160;
// The middle is at least this many times as wide as both ends.
constexpr int64_t kLeastExpansion = 2;

enum class Part { none, widens, follows, narrows };

class Sharing {
 public:
  Sharing(Rewriter& rewriter, int32_t threads) : rewriter_(rewriter), threads_(threads) {}

  // Notes which values could be split, and how many of their uses could take them so.
  void survey(const Node& node) {
    const Part part = parts_[node.outputs[0]] = part_of(node);
    if (part == Part::none) return;
    const ValueId out = node.outputs[0];
    if (part != Part::narrows) wide_[out] = {out, node.example->output(0).shape[1], is_small(out)};
    for (const ValueId input : node.inputs) {
      if (part == Part::widens || !wide_.contains(input)) continue;
      ++wide_[input].split_uses;
      if (part == Part::follows) wide_[region_of(input)].region = region_of(out);
    }
  }

  // A region is split if none of its values is needed whole, and some plane in it is small. The mean of a
  // plane does not count, and nor does what a gate computes from it.
  void decide() {
    std::map<ValueId, std::pair<bool, bool>> regions;
    for (const auto& [value, wide] : wide_) {
      auto& [is_needed_whole, has_small_plane] = regions[region_of(value)];
      is_needed_whole |= wide.split_uses < rewriter_.uses(value);
      has_small_plane |= wide.is_small;
    }
    for (auto& [value, wide] : wide_) {
      const auto [is_needed_whole, has_small_plane] = regions[region_of(value)];
      if (!is_needed_whole && has_small_plane) wide.shares.resize(shares_of(wide.channels));
    }
  }

  void split(const Node& node) {
    const Part part = parts_[node.outputs[0]];
    if (part == Part::none || std::exchange(is_splitting_, true)) return;
    Wide& wide = wide_[part == Part::narrows ? node.inputs[0] : node.outputs[0]];
    std::vector<ValueId> results;
    results.reserve(wide.shares.size());
    for (size_t share = 0; share < wide.shares.size(); ++share)
      results.push_back(split(node, part, wide, share));
    if (part != Part::narrows) {
      wide.shares = std::move(results);
    } else if (!results.empty()) {
      rewriter_.replace(rewriter_.call(builtin_op("elementwise"), results,
                                       {{"program", join(numbered_names("x", results.size()), " + ")}}),
                        "split into shares of the channels");
    }
    is_splitting_ = false;
  }

 private:
  struct Wide {
    ValueId region;  // another value of its region, which leads to the one that stands for it
    int64_t channels;
    bool is_small;
    int32_t split_uses = 0;
    std::vector<ValueId> shares = {};
  };

  ValueId region_of(ValueId value) {
    while (wide_[value].region != value) value = wide_[value].region = wide_[wide_[value].region].region;
    return value;
  }

  // 0 if the channels are too few to split.
  int64_t shares_of(int64_t channels) const {
    int64_t shares = std::min(kMostShares, channels / kLeastShareChannels);
    while (shares > 1 && threads_ % shares != 0) --shares;
    return shares > 1 ? shares : 0;
  }

  // An unknown batch is taken to be one sample.
  bool is_small(ValueId value) const {
    const Edge& edge = rewriter_.edge(value);
    const int64_t plane = checked_product(std::span(edge.example).subspan(2));
    return plane > 1 && std::max<int64_t>(edge.extents[0], 1) <= kMostPositionsPerThread * threads_ / plane;
  }

  Part part_of(const Node& node) const {
    const Call& call = *node.example;
    if (!node.gives_only_first_output() || node.is_pinned() || (node.backends & 1U) == 0 ||
        call.channels_last || call.output(0).rank() < 4 || call.output(0).empty() ||
        size_of(call.dtype) < 4 || node.op->random_attr != nullptr)
      return Part::none;
    const int64_t channels = call.output(0).shape[1];
    const auto is_wide = [&](ValueId value) {
      return wide_.contains(value) && wide_.at(value).channels == channels;
    };
    const auto is_constant = [&](ValueId value) {
      return value == kAbsent || rewriter_.edge(value).is_constant();
    };
    if (is_plain_convolution(node)) {
      const Shape& filter = call.input(1).shape;
      if (node.op->graph.is_transposed || !is_constant(node.inputs[1]) || !is_constant(node.inputs[2]) ||
          rewriter_.uses(node.inputs[1]) > 1)
        return Part::none;
      if (call.attr("groups").integer > 1)
        return filter[1] == 1 && is_wide(node.inputs[0]) && call.input(0).shape[1] == channels ? Part::follows
                                                                                               : Part::none;
      if (wide_.contains(node.inputs[0]) && filter[1] >= kLeastExpansion * channels) return Part::narrows;
      return channels >= kLeastExpansion * filter[1] && shares_of(channels) > 0 ? Part::widens : Part::none;
    }
    const uint32_t aligned = axis_rules(call, call, 0)[1].aligned_inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent) continue;
      const bool is_split_alike = is_wide(input) && call.input(i).rank() == call.output(0).rank();
      if ((aligned >> i & 1U) == 0 || !(is_split_alike || is_constant(input))) return Part::none;
    }
    // A norm's groups count its channels.
    return call.has_attr("groups") || std::ranges::all_of(node.inputs, is_constant) ? Part::none
                                                                                    : Part::follows;
  }

  ValueId split(const Node& node, Part part, const Wide& wide, size_t share) {
    const auto start = [&](size_t index) {
      const auto count = static_cast<int64_t>(index);
      return index == wide.shares.size()
                 ? wide.channels
                 : wide.channels / kChannelGranule * count / std::ssize(wide.shares) * kChannelGranule;
    };
    const auto sliced = [&](ValueId constant, int64_t axis) {
      if (constant == kAbsent || axis < 0 || rewriter_.edge(constant).extents[axis] == 1) return constant;
      return rewriter_.call(builtin_op("strided_slice"), {constant},
                            {{"axes", axis}, {"starts", start(share)}, {"ends", start(share + 1)}});
    };
    std::vector<ValueId> inputs = node.inputs;
    Attrs attrs = node.attrs;
    if (!is_plain_convolution(node)) {
      const int64_t rank = std::ssize(node.example->output(0).shape);
      for (ValueId& input : inputs) {
        if (input == kAbsent) continue;
        input = wide_.contains(input) ? wide_[input].shares[share]
                                      : sliced(input, std::ssize(rewriter_.edge(input).extents) - rank + 1);
      }
    } else if (part == Part::narrows) {
      inputs = {wide.shares[share], sliced(inputs[1], 1), share == 0 ? inputs[2] : kAbsent};
    } else {
      inputs = {part == Part::widens ? inputs[0] : wide_[inputs[0]].shares[share], sliced(inputs[1], 0),
                sliced(inputs[2], 0)};
      if (part == Part::follows) attrs = with_attr(attrs, {"groups", start(share + 1) - start(share)});
    }
    return rewriter_.call(*node.op, inputs, attrs, static_cast<int32_t>(share + 1));
  }

  Rewriter& rewriter_;
  int32_t threads_;
  std::map<ValueId, Part> parts_;  // by a node's first output
  std::map<ValueId, Wide> wide_;
  bool is_splitting_ = false;  // it stays set if a share is refused, and then the rest is left whole
};

}  // namespace

void share_channels(Rewriter& rewriter, int32_t threads) {
  Sharing sharing(rewriter, threads);
  rewriter.sweep([&](const Node& node) { sharing.survey(node); });
  sharing.decide();
  rewriter.sweep([&](const Node& node) { sharing.split(node); });
}

}  // namespace kernels::ops
