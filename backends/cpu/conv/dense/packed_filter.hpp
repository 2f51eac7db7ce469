// All the panels of a filter: packed once for all plans if it is constant, and into the workspace on every
// run if not.
#pragma once

#include <functional>
#include <numeric>

#include "conv/dense/algorithms.hpp"

namespace kernels::cpu::dense {

class PackedFilter {
 public:
  // Writes some rows of the panel that starts at `packed`.
  using Pack = std::function<void(const void* filter, int64_t group_block, int64_t panel, Range rows,
                                  std::byte* packed)>;

  // `transform` names what `pack` does beyond the panels' own packing.
  PackedFilter(const Problem& problem, const Layer& layer, const WeightPanels& panels, int64_t panel_bytes,
               const std::string& transform, Pack pack)
      : count_(panels.count()),
        panel_bytes_(panel_bytes),
        bytes_(panels.group_blocks() * count_ * panel_bytes),
        rows_(panels.row_parts(layer.threads /
                               std::gcd<int64_t>(layer.threads, panels.group_blocks() * count_))),
        loop_(layer.threads, panels.group_blocks() * count_ * rows_.count(),
              tuning::kPackingCost * panel_bytes / rows_.count()),
        pack_(std::move(pack)) {
    if (layer.constant_filter == nullptr) return;
    kept_ = plugin::share_filter(problem, panels.form() + transform, bytes_, [&](void* packed) {
      pack_all(layer.constant_filter, static_cast<std::byte*>(packed));
    });
  }

  // The panels as they are. `panels` must outlive this.
  PackedFilter(const Problem& problem, const Layer& layer, const WeightPanels& panels)
      : PackedFilter(
            problem, layer, panels, gemm_config(layer.dtype).bytes(panels.panel_elements()), "",
            [&panels, row_bytes = gemm_config(layer.dtype).bytes(panels.width())](
                const void* filter, int64_t group_block, int64_t panel, Range rows, std::byte* packed) {
              panels.pack(filter, group_block, panel, rows, panels.rows(), packed + rows.begin * row_bytes);
            }) {}

  bool is_kept() const { return kept_ != nullptr; }
  int64_t workspace_bytes() const { return is_kept() ? 0 : bytes_; }

  const std::byte* get(const void* filter, std::byte* workspace) const {
    if (is_kept()) return static_cast<const std::byte*>(kept_);
    pack_all(filter, workspace);
    return workspace;
  }

  const std::byte* panel(const std::byte* packed, int64_t group_block, int64_t panel) const {
    return packed + (group_block * count_ + panel) * panel_bytes_;
  }

 private:
  void pack_all(const void* filter, std::byte* packed) const {
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        int64_t panel = item;
        const Range rows = rows_.take(panel);
        pack_(filter, panel / count_, panel % count_, rows, packed + panel * panel_bytes_);
      }
    });
  }

  int64_t count_;
  int64_t panel_bytes_;
  int64_t bytes_;
  Tiling rows_;
  ParallelLoop loop_;
  Pack pack_;
  const void* kept_ = nullptr;
};

}  // namespace kernels::cpu::dense
