// All the panels of B. Constant weights are packed once for all plans, and others into the workspace on every
// run.
#pragma once

#include <functional>
#include <kernels/plugin.hpp>

#include "gemm/weight_panels.hpp"

namespace kernels::cpu {

class PackedWeights {
 public:
  // Writes some rows of the panel that starts at `packed`.
  using Pack = std::function<void(const void* weights, int64_t group_block, int64_t panel, Range rows,
                                  std::byte* packed)>;

  // Packs the panels as they are. They must outlive this.
  PackedWeights(const plugin::Problem& problem, const WeightPanels& panels, int threads);
  // `transform` names what `pack` does beyond the panels' own packing.
  PackedWeights(const plugin::Problem& problem, const WeightPanels& panels, int threads, int64_t panel_bytes,
                const std::string& transform, Pack pack);

  bool is_kept() const { return kept_ != nullptr; }
  int64_t workspace_bytes() const { return is_kept() ? 0 : bytes_; }

  // Returns the packed form, which a run then passes to `panel`. Where that is kept and has no transform,
  // `weights` is null or packed already: see KERNELS_KEEPS_FILTER_FOR_ALL_SIZES.
  const std::byte* get(const void* weights, std::byte* workspace) const;
  const std::byte* panel(const std::byte* packed, int64_t group_block, int64_t panel) const {
    return packed + (group_block * count_ + panel) * panel_bytes_;
  }

 private:
  int64_t count_;  // the panels of a group block
  int64_t panel_bytes_;
  int64_t bytes_;
  Tiling rows_;
  ParallelLoop loop_;
  Pack pack_;
  bool is_transformed_;
  const void* kept_ = nullptr;
};

}  // namespace kernels::cpu
