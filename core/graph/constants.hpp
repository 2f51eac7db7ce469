// A model's constants: each on the devices that use it, and in the forms that their kernels have packed it
// in.
#pragma once

#include "core/graph/routine.hpp"

namespace kernels::graph {

// A constant on one device.
struct Resident {
  std::shared_ptr<const void> data;             // null where only packed copies are left
  std::unique_ptr<KernelsSharedFilter> filter;  // if some node there takes it as its filter

  bool exists() const { return data != nullptr || filter != nullptr; }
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
  // Of the originals, and of the copies that were packed when compiling.
  size_t bytes() const { return bytes_; }

 private:
  void bring(const Network& network, const Targets& targets, const Node& node);
  // Returns the plugin that promises to serve all sizes from its packed copies, or null.
  const char* pack(const Network& network, const Targets& targets, const Node& node);

  std::vector<std::vector<Resident>> residents_;  // by value
  size_t bytes_ = 0;
};

}  // namespace kernels::graph
