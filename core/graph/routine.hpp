// The kernels of one call in a graph. Unlike a plan, it checks no tensors, and serves any buffers of its
// form.
#pragma once

#include "core/graph/targets.hpp"
#include "core/src/planner.hpp"

namespace kernels::graph {

using Slots = std::array<KernelsBuffer, core::kSlotCount>;

class Routine {
 public:
  struct Settings {
    size_t site;
    bool is_alone = false;    // it gets one thread, as the parts of a chain do
    bool is_in_task = false;  // it is prepared on a pool, and so cannot use one to pack
    // The input that is a constant filter, its data, and where its packed copies are.
    size_t filter_input = 0;
    const void* filter_data = nullptr;
    KernelsSharedFilter* filter = nullptr;
    bool is_copy = false;       // one that the graph makes for its own ends
    bool is_unaligned = false;  // the source of such a copy
    bool keeps_lines = false;
    const KernelsThreadPool* pool = nullptr;  // the caller's, while it is prepared
  };

  // Of the call's tensors only the forms count. Input i is in slot i, and the outputs follow
  // kFirstOutputSlot.
  void prepare(const Targets& targets, ops::Call call, const Settings& settings);
  // `slots` holds the tensors, and the workspace at its alignment.
  void run(Slots& slots, const std::vector<KernelsRunAttr>& attrs, void* stream,
           const KernelsThreadPool* pool) const;

  core::Draft draft;

 private:
  const ops::Op* op_ = nullptr;
  core::Context* context_ = nullptr;
};

}  // namespace kernels::graph
