#include "gemm/packed_weights.hpp"

#include <numeric>

namespace kernels::cpu {

PackedWeights::PackedWeights(const plugin::Problem& problem, const WeightPanels& panels, int threads)
    : PackedWeights(
          problem, panels, threads, panels.gemm().bytes(panels.panel_elements()), "",
          [&panels](const void* weights, int64_t group_block, int64_t panel, Range rows, std::byte* packed) {
            panels.pack(weights, group_block, panel, rows, panels.rows(),
                        packed + panels.gemm().bytes(rows.begin * panels.nr()));
          }) {}

PackedWeights::PackedWeights(const plugin::Problem& problem, const WeightPanels& panels, int threads,
                             int64_t panel_bytes, const std::string& transform, Pack pack)
    : count_(panels.count()),
      panel_bytes_(panel_bytes),
      bytes_(panels.group_blocks() * count_ * panel_bytes),
      rows_(panels.row_parts(threads / std::gcd<int64_t>(threads, panels.group_blocks() * count_))),
      loop_(threads, panels.group_blocks() * count_ * rows_.count(),
            tuning::kPackingCost * panel_bytes / rows_.count()),
      pack_(std::move(pack)),
      is_transformed_(!transform.empty()) {
  if (panels.constant() == nullptr) return;
  kept_ = plugin::share_filter(problem, panels.form() + transform, bytes_, [&](void* packed) {
    get(panels.constant(), static_cast<std::byte*>(packed));
  });
}

const std::byte* PackedWeights::get(const void* weights, std::byte* workspace) const {
  if (is_kept())
    return static_cast<const std::byte*>(is_transformed_ || weights == nullptr ? kept_ : weights);
  loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t item = begin; item < end; ++item) {
      int64_t panel = item;
      const Range rows = rows_.take(panel);
      pack_(weights, panel / count_, panel % count_, rows, workspace + panel * panel_bytes_);
    }
  });
  return workspace;
}

}  // namespace kernels::cpu
