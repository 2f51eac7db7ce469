// A model's constants: each on the devices that use it, and in the forms that their kernels have packed it
// in.
#pragma once

#include "core/graph/routine.hpp"

namespace kernels::graph {

// A constant on one device.
struct Resident {
  std::shared_ptr<const void> data;             // the original, or else its only packed copy
  std::unique_ptr<KernelsSharedFilter> filter;  // if kernels there are told that it is constant

  bool exists() const { return data != nullptr; }
  bool is_only_packed() const { return filter != nullptr && filter->sole_keeper != nullptr; }
};

class Constants {
 public:
  // The stage that packs. It takes the data out of the network's edges.
  Constants(Network& network, const Targets& targets);

  // Null for a value that is no constant. Otherwise it has an entry for each device.
  const std::vector<Resident>* find(ValueId value) const {
    return residents_[value].empty() ? nullptr : &residents_[value];
  }
  // Lets a node's routine use the packed copies of its constant filter, if it has one on that device.
  void offer_filter(const Node& node, size_t device, Routine::Settings& settings) const;
  // What a node's routines know of its filter, as text. Routines serve all nodes for which that is the same.
  std::string filter_signature(const Node& node) const;
  // Of the originals, and of the copies that were packed when compiling.
  size_t bytes() const { return bytes_; }

 private:
  // What a node's kernels did with its filter at the example size.
  struct Packing {
    const char* plugin = nullptr;  // theirs, if they all have the same
    bool serves_all_sizes = false;
  };

  // The node's filter, if that is a constant.
  ValueId filter_of(const Node& node) const;
  void bring(const Network& network, const Targets& targets, const Node& node);
  Packing pack(const Network& network, const Targets& targets, const Node& node, Resident& filter) const;
  void pack_all(const Network& network, const Targets& targets);

  std::vector<std::vector<Resident>> residents_;  // by value
  size_t bytes_ = 0;
};

}  // namespace kernels::graph
