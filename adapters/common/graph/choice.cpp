#include "adapters/common/graph/choice.hpp"

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <sstream>

namespace kernels::adapters {
namespace {

// The terms of convolutions that a partition needs in order to pay for its call and its changes of layout,
// and then for each of its nodes. With unknown extents, each node may have to be planned again in each run,
// which takes as long as two million terms, and we save about a quarter of their time.
constexpr double kLeastTerms = 2e6;
constexpr double kTermsPerNode = 2e4;
constexpr double kTermsPerPlannedNode = 8e6;
// A partition that does not translate by itself is cut at the node that failed. This bounds the time of that.
constexpr int kMostRounds = 8;

class Chooser {
 public:
  Chooser(HostGraph& graph, const GraphSettings& settings)
      : graph_(graph), settings_(settings), reasons_(graph.nodes.size()), work_(graph.nodes.size()) {}

  Choice run() && {
    try_all_nodes();
    if (!settings_.takes_all)
      std::ranges::for_each(partitions(), [&](const Claim& claim) { leave_transformer(claim); });
    for (int round = 1;; ++round) {
      std::vector<Claim> claims = partitions();
      std::erase_if(claims, [&](const Claim& claim) { return !gains(claim); });
      const size_t count = claims.size();
      std::erase_if(claims, [&](const Claim& claim) { return !translates(claim, round == kMostRounds); });
      if (claims.size() == count || round == kMostRounds)
        return {std::move(claims), std::move(reasons_), order()};
    }
  }

 private:
  bool is_ours(int32_t node) const { return node >= 0 && reasons_[node].empty(); }
  int32_t writer(ValueId value) const { return value == kNoValue ? -1 : graph_.values[value].writer; }

  bool try_node(Builder& builder, int32_t index) {
    const HostNode& node = graph_.nodes[index];
    const Translator translator = node.objection.empty() ? settings_.translator_of(node) : nullptr;
    if (translator == nullptr) reasons_[index] = node.objection.empty() ? "we lack this op" : node.objection;
    try {
      if (translator != nullptr) work_[index] = builder.translate(node, translator);
    } catch (const Refused& refusal) {
      reasons_[index] = refusal.what();
    }
    return is_ours(index);
  }

  void try_all_nodes() {
    Builder builder(settings_.runtime, graph_);
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (!try_node(builder, index)) continue;
      for (const ValueId output : graph_.nodes[index].outputs) {
        if (output != kNoValue) static_cast<Facts&>(graph_.values[output]) = builder.facts(output);
      }
    }
  }

  // A node's level counts the times that a path to it leaves our nodes and comes back. No path between two of
  // our nodes of one level leaves it, so the connected nodes of a level are a partition.
  std::vector<Claim> partitions() {
    const auto count = static_cast<int32_t>(graph_.nodes.size());
    std::vector<int32_t> levels(count, -1), parents(count);
    std::iota(parents.begin(), parents.end(), 0);
    const auto root_of = [&](int32_t node) {
      while (parents[node] != node) node = parents[node] = parents[parents[node]];
      return node;
    };
    turns_.resize(count);
    for (int32_t node = 0, highest = -1, barrier = -1; node < count; ++node) {
      if (graph_.nodes[node].is_barrier) barrier = highest;
      levels[node] = barrier + (is_ours(node) ? 1 : 0);
      for (const ValueId input : graph_.nodes[node].inputs) {
        if (const int32_t source = writer(input); source >= 0)
          levels[node] = std::max(levels[node], levels[source] + (is_ours(node) && !is_ours(source) ? 1 : 0));
      }
      for (const ValueId input : graph_.nodes[node].inputs) {
        if (const int32_t source = writer(input);
            is_ours(node) && is_ours(source) && levels[source] == levels[node])
          parents[root_of(node)] = root_of(source);
      }
      highest = std::max(highest, levels[node]);
      turns_[node] = 2 * levels[node] + (is_ours(node) ? 0 : 1);
    }
    std::vector<bool> leaves(graph_.values.size());
    for (int32_t node = 0; node < count; ++node) {
      for (const ValueId input : graph_.nodes[node].inputs) {
        if (writer(input) >= 0 && root_of(writer(input)) != root_of(node)) leaves[input] = true;
      }
    }
    std::map<int32_t, Claim> by_root;
    for (int32_t node = 0; node < count; ++node) {
      if (!is_ours(node)) continue;
      Claim& claim = by_root[root_of(node)];
      claim.nodes.push_back(node);
      for (const ValueId output : graph_.nodes[node].outputs) {
        if (output != kNoValue && (leaves[output] || graph_.values[output].is_output))
          claim.outputs.push_back(output);
      }
    }
    std::vector<Claim> claims;
    claims.reserve(by_root.size());
    for (auto& [root, claim] : by_root) claims.push_back(std::move(claim));
    return claims;
  }

  std::vector<int32_t> order() const {
    std::vector<int32_t> nodes(turns_.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    std::ranges::stable_sort(nodes, {}, [&](int32_t node) { return turns_[node]; });
    return nodes;
  }

  double total(const Claim& claim, const auto& part) const {
    return std::accumulate(claim.nodes.begin(), claim.nodes.end(), 0.0,
                           [&](double sum, int32_t node) { return sum + std::invoke(part, work_[node]); });
  }

  // The hosts have fused kernels for attention, and their matrix products are as fast as ours.
  void leave_transformer(const Claim& claim) {
    const auto attends = [](const Work& work) {
      return work.multiplies_matrices && work.matrix_weights == 0;
    };
    if (total(claim, attends) == 0 ||
        total(claim, &Work::matrix_weights) < total(claim, &Work::filter_weights))
      return;
    for (const int32_t node : claim.nodes) {
      if (work_[node].multiplies_matrices) reasons_[node] = "a transformer, which would not gain";
    }
  }

  bool gains(const Claim& claim) {
    const double terms = total(claim, &Work::convolution_terms);
    const double cost = kLeastTerms + total(claim, [](const Work& work) {
                          return work.has_unknown_extents ? kTermsPerPlannedNode : kTermsPerNode;
                        });
    // The hosts lack many kernels for the other floats.
    const bool is_needed =
        terms > 0 && total(claim, &Work::is_float32) < static_cast<double>(claim.nodes.size());
    if (!claim.outputs.empty() && (settings_.takes_all || is_needed || terms >= cost)) return true;
    for (const int32_t node : claim.nodes)
      reasons_[node] = terms == 0 ? "no convolution is near, so it would not gain" : "too small to gain";
    return false;
  }

  // By itself a partition has other inputs, and so other examples for its unknown extents.
  bool translates(const Claim& claim, bool is_last_round) {
    if (claim.nodes.size() == graph_.nodes.size()) return true;
    Builder builder(settings_.runtime, graph_);
    const auto failed =
        std::ranges::count_if(claim.nodes, [&](int32_t node) { return !try_node(builder, node); });
    for (const int32_t node : claim.nodes) {
      if (failed > 0 && is_last_round && is_ours(node))
        reasons_[node] = "its neighbours cannot be translated";
    }
    return failed == 0;
  }

  HostGraph& graph_;
  const GraphSettings& settings_;
  std::vector<std::string> reasons_;
  std::vector<Work> work_;
  std::vector<int32_t> turns_;  // by node: at each level our nodes go first, and then the host's
};

}  // namespace

void GraphSettings::choose_backends(std::string names) {
  if (const char* variable = std::getenv("KERNELS_BACKENDS"); names.empty() && variable != nullptr)
    names = variable;
  std::ranges::replace(names, ',', ' ');
  backends.clear();
  bool has_available = false;
  std::istringstream list(names + ' ' + kLastBackend);
  for (std::string name; list >> name;) {
    const KernelsStatus status = kernels_probe(runtime, name.c_str(), nullptr);
    if (status != KERNELS_OK && status != KERNELS_UNAVAILABLE) throw Refused(kernels_last_error());
    if (status == KERNELS_OK && !std::exchange(has_available, true))
      takes_all |= strcasecmp(name.c_str(), kLastBackend) != 0;
    if (std::ranges::count(backends, name) == 0) backends.push_back(name);
  }
}

Choice choose(HostGraph& graph, const GraphSettings& settings) { return Chooser(graph, settings).run(); }

}  // namespace kernels::adapters
