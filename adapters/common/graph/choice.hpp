// Chooses which of a host's nodes we take, and in which partitions.
#pragma once

#include "adapters/common/graph/builder.hpp"

namespace kernels::adapters {

// How a host's graphs are taken and compiled.
struct GraphSettings {
  KernelsRuntime* runtime = nullptr;
  // Null for an op that we lack.
  Translator (*translator_of)(const HostNode&) = nullptr;
  std::vector<std::string> backends = {};
  KernelsOptions options = {sizeof(KernelsOptions)};
  bool takes_all = false;  // also what would not gain

  // Takes names that commas separate, or if there are none those in KERNELS_BACKENDS, and adds kLastBackend.
  // An unknown name is refused. Whoever asks for another backend before that one gets it for every node that
  // it can take.
  void choose_backends(std::string names);
};

// Some nodes that can run as one: no path between two of them leaves the set.
struct Claim {
  std::vector<int32_t> nodes;    // in order
  std::vector<ValueId> outputs;  // what others read of them
};

struct Choice {
  std::vector<Claim> claims;
  std::vector<std::string> reasons;  // by node: why it stays with the host, or nothing
  std::vector<int32_t> order;        // of all nodes, such that a claim can run where its first one is
};

// It also adds to the graph's values what translating has shown about them. Each claim translates with these
// facts.
Choice choose(HostGraph& graph, const GraphSettings& settings);

}  // namespace kernels::adapters
